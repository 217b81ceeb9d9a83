//! The messages that a write sends to the local tiers.

use test_servers::{Cluster, Server, Service};

use crate::support::rows::App;
use crate::support::{Db, TestBackend, connect, logs, wait_until};

fn calls(cluster: &Cluster, command: &str) -> u64 {
    cluster.nodes().iter().map(|node| node.calls(command)).sum()
}

async fn hears(writer: &App, reader: &App, id: u64) {
    reader.warm_local(id).await;
    let version = reader.read_local(id).await;
    writer.write_local(id).await;
    wait_until("the message arrives", async || reader.read_local(id).await == version + 1).await;
}

fn shard_channels(node: &Server) -> Vec<String> {
    node.command(&["PUBSUB", "SHARDCHANNELS"])
}

#[tokio::test]
async fn on_a_cluster_they_stay_on_their_shard_and_need_a_listener() {
    let (cluster, db) = (Cluster::start(3, 0), Db::default());
    let [writer, reader] = [(); 2].map(|()| App::new(connect(&cluster.url()), &db));
    for app in [&writer, &reader] {
        app.cache.stats().await;
    }
    // At first a listener may have yet to learn of a primary, so the messages go to every node.
    let mut rounds = 0;
    wait_until("the primaries are known to all", async || {
        let published = calls(&cluster, "publish");
        writer.write_local(0).await;
        rounds += 1;
        calls(&cluster, "publish") == published
    })
    .await;
    assert!(rounds > 1);
    let published = calls(&cluster, "publish");
    for id in 0..20 {
        writer.write_local(id).await;
    }
    assert_eq!((calls(&cluster, "publish"), calls(&cluster, "spublish")), (published, 0));

    reader.warm_local(0).await;
    let (published, on_shards) = (calls(&cluster, "publish"), calls(&cluster, "spublish"));
    for id in 0..20 {
        hears(&writer, &reader, id).await;
    }
    let sent = (calls(&cluster, "publish") - published, calls(&cluster, "spublish") - on_shards);
    // A key has two neighbouring versions.
    if cluster.nodes()[0].info("redis_version").starts_with("6.") {
        return assert_eq!(sent, (60, 0));
    }
    assert_eq!(sent, (0, 60));

    // The first node's channel is in this slot.
    let old = shard_channels(&cluster.nodes()[0]);
    cluster.move_slot(0, 1);
    for id in 20..40 {
        hears(&writer, &reader, id).await;
    }
    wait_until("it has a new channel", async || {
        reader.read_local(0).await;
        shard_channels(&cluster.nodes()[0]).iter().any(|channel| !old.contains(channel))
    })
    .await;
}

on_stores! { [one_endpoint serverless expiring_tokens]
    async fn they_arrive(backend, db) {
        let [writer, reader] = [(); 2].map(|()| App::new(backend.process(), db));
        for id in 0..5 {
            hears(&writer, &reader, id).await;
        }
    }
}

#[tokio::test]
async fn the_tier_stays_off_where_a_scripts_messages_do_not_arrive() {
    let backend = TestBackend::hosted(Service::MuteScripts);
    let app = App::new(backend.process(), &Db::default());
    let index =
        format!("{}: what its scripts publish", backend.url().trim_start_matches("redis://"));
    wait_until("it says so", async || {
        app.read_local(1).await;
        !logs::lines_with(&index).is_empty()
    })
    .await;
    assert_eq!(app.local_hits().await, 0);
    app.exercise(1).await;
}
