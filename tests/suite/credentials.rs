//! Passwords that expire.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cached_runtime::{Builder, Credentials};
use test_servers::{Cluster, Proxy, Server, Service, Tokens};

use crate::support::rows::App;
use crate::support::{Db, builder, logs, ms, wait_until};

fn service() -> (Server, Proxy, Tokens) {
    let (server, tokens) = (Server::start(), Tokens::default());
    let proxy = Proxy::standing_in(server.port(), Service::ExpiringTokens(tokens.clone()));
    (server, proxy, tokens)
}

fn renewing(proxy: &Proxy, tokens: &Tokens, said: Duration) -> Builder {
    let tokens = tokens.clone();
    builder(&proxy.url())
        .timeout(ms(20_000))
        .credentials(async move || Ok(Credentials::new(tokens.issue(said * 2), said)))
}

#[tokio::test]
async fn open_connections_outlive_their_first_tokens() {
    let (_server, proxy, tokens) = service();
    let app = App::new(renewing(&proxy, &tokens, ms(900)).build().unwrap(), &Db::default());
    app.warm(1).await;
    app.warm_local(1).await;
    wait_until("the first tokens have expired", async || tokens.issued() > 5).await;
    assert!(app.is_hit(1).await);
    assert_eq!(logs::lines_with(&format!(":{}:", proxy.port())), [""; 0]);
    proxy.cut();
    app.warm(2).await;
}

#[tokio::test]
async fn a_refused_token_is_replaced_before_its_time() {
    let (_server, proxy, tokens) = service();
    let app = App::new(renewing(&proxy, &tokens, ms(3_600_000)).build().unwrap(), &Db::default());
    app.warm(1).await;
    let version = app.read(1).await;
    assert_eq!(tokens.issued(), 1);
    tokens.revoke();
    app.write_by_key(1).await;
    app.flush().await;
    app.warm(1).await;
    assert_eq!(app.read(1).await, version + 1);
    assert_eq!(logs::lines_with("hunter2"), [""; 0]);
}

#[test]
fn a_provider_may_fail_panic_and_use_tokio_in_a_program_without_it() {
    let ((_server, proxy, tokens), asked) = (service(), Arc::new(AtomicUsize::new(0)));
    let provider = async move || {
        tokio::time::sleep(ms(1)).await;
        match asked.fetch_add(1, SeqCst) {
            0 => Err("the identity service is away".into()),
            1 => panic!("the provider has a bug"),
            _ => Ok(Credentials::new(tokens.issue(ms(60_000)), ms(60_000))),
        }
    };
    let app =
        App::new(builder(&proxy.url()).credentials(provider).build().unwrap(), &Db::default());
    test_servers::wait_until("the row is cached", || futures_executor::block_on(app.is_hit(1)));
    assert_eq!(logs::lines_with("the identity service is away").len(), 1);
}

#[tokio::test]
async fn on_a_cluster_with_the_providers_user() {
    let cluster = Cluster::start(3, 0);
    for node in cluster.nodes() {
        node.command::<()>(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"]);
        node.command::<()>(&["ACL", "SETUSER", "default", "off"]);
    }
    let provider = async || Ok(Credentials::new("secret", ms(300)).username("app"));
    let app = App::new(
        builder(&cluster.nodes()[0].url()).credentials(provider).build().unwrap(),
        &Db::default(),
    );
    for id in 0..10 {
        app.exercise(id).await;
    }
}
