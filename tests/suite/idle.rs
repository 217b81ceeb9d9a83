//! What a process sends while it makes no calls, and its first call after that.

use std::time::Duration;

use test_servers::{Cluster, Sentinel, Server};
use tokio::time::sleep;

use crate::support::rows::App;
use crate::support::{Db, builder, connect, wait_until};

/// Longer than any pause of a process that is in use.
const SILENCE: Duration = Duration::from_secs(6);

/// Of heartbeats and surveys. The servers' own traffic has none of these.
fn chatter(servers: &[&Server]) -> u64 {
    servers
        .iter()
        .flat_map(|server| ["time", "hello", "cluster", "sentinel"].map(|name| server.calls(name)))
        .sum()
}

pub async fn falls_silent(servers: &[&Server]) {
    wait_until("it is silent", async || {
        let before = chatter(servers);
        sleep(SILENCE).await;
        chatter(servers) == before
    })
    .await;
}

#[tokio::test]
async fn only_the_local_tier_needs_a_heartbeat() {
    let (server, cluster, heard) = (Server::start(), Cluster::start(3, 0), Server::start());
    let apps = [server.url(), cluster.url(), heard.url()]
        .map(|url| App::new(connect(&url), &Db::default()));
    for app in &apps {
        app.warm(1).await;
    }
    apps[2].warm_local(1).await;
    falls_silent(&[vec![&server], cluster.primaries()].concat()).await;
    for app in &apps {
        assert!(app.is_hit(1).await);
    }
    let hits = apps[2].local_hits().await;
    apps[2].read_local(1).await;
    assert_eq!(apps[2].local_hits().await, hits + 1);
}

#[tokio::test]
async fn the_first_call_learns_what_happened_meanwhile() {
    let (mut sentinel, frozen, cut, db) =
        (Sentinel::start(), Server::start(), Server::start(), Db::default());
    let (app, reconnecting) =
        (App::new(connect(&sentinel.url()), &db), App::new(connect(&cut.url()), &db));
    let stalled = App::new(builder(&frozen.url()).build().unwrap(), &db);
    for app in [&app, &stalled, &reconnecting] {
        app.warm(1).await;
    }
    let version = app.read(1).await;
    falls_silent(&[sentinel.primary(), sentinel.sentinel(), &frozen]).await;

    cut.command::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    assert!(reconnecting.is_hit(1).await);

    frozen.freeze();
    assert!(!stalled.is_hit(1).await);
    frozen.thaw();
    stalled.warm(1).await;

    sentinel.failover();
    App::new(connect(&sentinel.url()), &db).write_by_key(1).await;
    assert_eq!(app.read(1).await, version + 1);
}

#[tokio::test]
async fn a_writer_watches_its_server_for_a_while() {
    let server = Server::start();
    let app = App::new(connect(&server.url()), &Db::default());
    app.write_by_key(1).await;
    let before = server.calls("time");
    wait_until("it has outlasted a reader", async || server.calls("time") > before + 8).await;
}
