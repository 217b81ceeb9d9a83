//! Servers that differ from one plain Redis, and those that are refused.

use cached_runtime::{Cache, Delivery};
use test_servers::{Cluster, Proxy, Server, Service};

use crate::support::rows::App;
use crate::support::{Db, TestBackend, builder, connect, logs, ms, wait_until};

async fn outage(cache: &Cache) -> String {
    wait_until("there is an outage", async || cache.stats().await.outage.is_some()).await;
    cache.stats().await.outage.unwrap_or_default()
}

#[tokio::test]
async fn servers_that_cannot_keep_the_first_promise_are_not_filled() {
    for (service, cause) in [
        (Service::Announcing("upstash_version:1.19.8"), "it is Upstash"),
        (Service::Announcing("garnet_version:1.0.50"), "it is Garnet"),
        (Service::LaggingReads, "a read did not show the write before it"),
        (Service::CustomHashing, "hashing policy"),
        (Service::Slave, "it is a replica"),
    ] {
        let backend = TestBackend::hosted(service);
        let app = App::new(backend.process(), &Db::default());
        assert!(!app.is_hit(1).await && !app.is_hit(1).await, "{cause}");
        let outage = outage(&app.cache).await;
        assert!(outage.contains(cause) && logs::lines_with(&outage).len() == 1, "{outage}");
        assert!(!backend.servers()[0].keys().iter().any(|key| key.contains("served")), "{cause}");
    }
}

#[tokio::test]
async fn a_refused_delete_is_an_outage() {
    let server = Server::start();
    let breakages = [
        (
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
            "too few replicas",
        ),
        ("ACL SETUSER default -unlink", "ACL SETUSER default +unlink", "denied"),
        ("ACL SETUSER default -getrange", "ACL SETUSER default +getrange", "denied"),
    ];
    let run = |line: &str| server.command::<()>(&line.split(' ').collect::<Vec<_>>());
    // Redis 6.2 lets a script write however few replicas it has, so the delete is not refused.
    let first = usize::from(server.info("redis_version").starts_with("6."));
    for (id, (breakage, repair, cause)) in (1..).zip(&breakages[first..]) {
        let db = Db::default();
        let [writer, reader] = [(); 2].map(|()| App::new(connect(&server.url()), &db));
        writer.warm(id).await;
        run(breakage);
        writer.write_by_key(id).await;
        let outage = outage(&writer.cache).await;
        assert!(outage.contains(cause) && !logs::lines_with(&outage).is_empty(), "{outage}");
        assert!(!writer.is_hit(id + 10).await && !writer.is_hit(id + 10).await);
        assert!(!server.keys().contains(&format!("v1:served:{}", id + 10)));
        run(repair);
        writer.flush().await;
        reader.warm(id).await;
        assert_eq!(reader.read(id).await, writer.read(id).await);
        assert_eq!(writer.cache.stats().await.outage, None);
    }
}

#[tokio::test]
async fn a_server_that_is_sharded_while_it_is_in_use() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::start(server.port());
    let [writer, reader] = [(); 2].map(|()| App::new(connect(&proxy.url()), &db));
    writer.exercise(1).await;
    reader.warm(1).await;
    let version = reader.read(1).await;
    proxy.stand_in(Service::OneEndpoint);
    writer.write_by_tag(1).await;
    writer.flush().await;
    assert_eq!(reader.read(1).await, version + 1);
    writer.exercise(2).await;
}

#[tokio::test]
async fn a_clusters_node_behind_a_plain_url() {
    let (cluster, db) = (Cluster::start(3, 1), Db::default());
    let known = App::new(connect(&cluster.url()), &db);
    // A primary, and a replica.
    for (node, ids) in [(0, 0..20), (4, 20..40)] {
        for id in ids {
            known.warm(id).await;
            let version = known.read(id).await;
            // Its first delivery begins before it knows what the server is.
            let plain = App::new(connect(&cluster.nodes()[node].url()), &db);
            plain.write_by_tag(id).await;
            assert_eq!(known.read(id).await, version + 1);
            plain.exercise(id).await;
            assert_eq!(plain.cache.clear().await, Delivery::Delivered);
        }
        assert_eq!(logs::lines_with(&format!(":{}:", cluster.nodes()[node].port())), [""; 0]);
    }
}

#[tokio::test]
async fn a_url_that_comes_to_lead_to_a_cluster_and_back() {
    let (server, cluster) = (Server::start(), Cluster::start(1, 0));
    let proxy = Proxy::start(server.port());
    let app = App::new(builder(&proxy.url()).build().unwrap(), &Db::default());
    app.exercise(1).await;
    proxy.retarget(cluster.nodes()[0].port());
    proxy.cut();
    app.warm(2).await;
    app.exercise(2).await;
    assert!(cluster.nodes()[0].keys().contains(&"v1:served:2".to_owned()));
    proxy.retarget(server.port());
    proxy.cut();
    drop(cluster);
    app.warm(3).await;
    assert!(server.keys().contains(&"v1:served:3".to_owned()));
}

#[tokio::test]
async fn a_full_server_is_no_outage_for_a_new_process() {
    let (server, db) = (Server::start(), Db::default());
    App::new(connect(&server.url()), &db).warm(1).await;
    server.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let app = App::new(builder(&server.url()).timeout(ms(20_000)).build().unwrap(), &db);
    assert!(app.is_hit(1).await);
    app.write_by_key(1).await;
    let stats = app.cache.stats().await;
    assert_eq!((stats.outage, stats.queued_invalidations), (None, 0));
    assert!(!server.keys().contains(&"v1:served:1".to_owned()));
}
