//! Which certificates are trusted, and the messages when one is not.

use cached_runtime::Cache;
use cached_runtime::testing::set_host;
use test_servers::{Certificates, Cluster, Sentinel, Server};

use crate::connecting::{fails, works};
use crate::support::child::{self, Child};
use crate::support::rows::App;
use crate::support::{Db, builder};

#[tokio::test]
async fn with_a_private_authority_and_a_client_certificate() {
    let (server, stranger) = (Server::with_tls(true), Server::with_tls(false));
    let pem = server.certificates().clone();
    let trusting = || builder(&server.url()).root_certificates(pem.ca.clone());
    works(trusting().client_certificate(pem.client_certificate.clone(), pem.client_key.clone()))
        .await;
    fails(trusting(), &server, "TLS").await;
    fails(builder(&stranger.url()).root_certificates(pem.ca.clone()), &stranger, "certificate")
        .await;
    fails(builder(&stranger.url().replace("rediss", "redis")), &stranger, "TLS").await;
    let error = builder(&server.url()).root_certificates("/etc/ca.pem").build().unwrap_err();
    assert!(error.to_string().contains("not its path"), "{error}");
}

#[tokio::test]
async fn with_the_systems_roots() {
    if child::is_child() {
        App::new(Cache::current(), &Db::default()).exercise(1).await;
        return child::send_message("cached");
    }
    let server = Server::with_tls(false);
    let roots = server.socket_path().with_file_name("roots.pem");
    std::fs::write(&roots, &server.certificates().ca).unwrap();
    let variables = [("CACHE_URL", &*server.url()), ("SSL_CERT_FILE", roots.to_str().unwrap())];
    assert_eq!(Child::start("tls::with_the_systems_roots", &variables).read_message(), "cached");
}

#[tokio::test]
async fn on_a_cluster_and_behind_a_sentinel() {
    let (cluster, sentinel) = (Cluster::with_tls(3), Sentinel::with_tls());
    works(builder(&cluster.url()).root_certificates(cluster.certificates().ca.clone())).await;
    works(builder(&sentinel.url()).root_certificates(sentinel.certificates().ca.clone())).await;
}

#[tokio::test]
async fn nodes_that_are_announced_by_address_have_the_name_in_the_url() {
    let pem = Certificates::naming(&["localhost"]);
    let (cluster, sentinel) =
        (Cluster::with_certificates(3, pem.clone()), Sentinel::with_certificates(pem.clone()));
    let trusting = |url: String| {
        builder(&url.replace("127.0.0.1", "localhost")).root_certificates(pem.ca.clone())
    };
    works(trusting(cluster.nodes()[0].url())).await;
    works(trusting(sentinel.url())).await;

    let node = &cluster.nodes()[1];
    set_host("other.test", ([127, 0, 0, 1], node.port()).into());
    let other = format!("rediss://other.test:{}", node.port());
    fails(trusting(other.clone()), node, "not valid for name").await;
    works(trusting(format!("{other}?tls_server_name=localhost")).namespace("a")).await;
    works(
        builder(&node.url())
            .root_certificates(pem.ca.clone())
            .tls_server_name(" LocalHost ")
            .namespace("b"),
    )
    .await;
}

#[tokio::test]
async fn a_pinned_certificate_needs_no_authority() {
    let (server, stranger) = (Server::with_tls(false), Server::with_tls(false));
    let pin = &server.certificates().fingerprint;
    works(builder(&format!("{}?tls_fingerprint={pin}", server.url()))).await;
    let several = format!("{}, sha256 Fingerprint={pin}\n", "0".repeat(64));
    works(builder(&server.url()).tls_fingerprint(several).namespace("a")).await;
    // The pin is all that counts.
    let trusting = builder(&stranger.url()).root_certificates(stranger.certificates().ca.clone());
    fails(trusting.tls_fingerprint(pin), &stranger, "pinned fingerprint").await;

    for (query, cause) in
        [("tls_fingerprint=AB:CD", "64 hexadecimal digits"), ("tls_server_name=a:1", "port")]
    {
        let error = builder(&format!("{}?{query}", server.url())).build().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
