//! Redis Cluster, through resharding and failover.

use futures_util::future::join_all;
use test_servers::Cluster;

use crate::support::rows::{App, KEY};
use crate::support::{Db, builder, connect, wait_until};

#[tokio::test]
async fn keys_locks_and_tags_follow_a_migrating_slot() {
    let cluster = Cluster::start(3, 0);
    // One seed is enough to find the others.
    let app = App::new(
        connect(&cluster.nodes()[0].url().replace("redis", "redis+cluster")),
        &Db::default(),
    );
    for name in ["v1:served:1", "!tag:{served-group:1}", "!log:0"] {
        let (slot, to) = (cluster.slot_of(name), (cluster.owner_of(name) + 1) % 3);
        app.warm(1).await;
        cluster.begin_migration(slot, to);
        app.exercise(1).await;
        app.warm(1).await;
        cluster.migrate_keys(slot);
        assert!(app.is_hit(1).await);
        app.exercise(1).await;
        app.warm(1).await;
        cluster.finish_migration(slot);
        assert!(app.is_hit(1).await);
        app.exercise(1).await;
    }
    assert_eq!(app.cache.stats().await.template(KEY).store_errors, 0);
    assert!(
        cluster
            .nodes()
            .iter()
            .all(|node| !node.command::<String>(&["INFO", "errorstats"]).contains("CROSSSLOT"))
    );
}

#[tokio::test]
async fn a_clear_waits_for_a_migration_to_end() {
    let cluster = Cluster::start(3, 0);
    let app = App::new(connect(&cluster.url()), &Db::default());
    app.warm(1).await;
    let slot = cluster.slot_of("v1:served:1");
    cluster.begin_migration(slot, (cluster.owner_of("v1:served:1") + 1) % 3);
    app.db.write(1);
    assert_eq!(app.cache.clear().await, cached_runtime::Delivery::Queued);
    assert_eq!(app.read(1).await, 1);
    cluster.finish_migration(slot);
    app.flush().await;
    assert_eq!(App::new(connect(&cluster.url()), &app.db).read(1).await, 1);
}

#[tokio::test]
async fn one_dead_shard_does_not_stop_the_others() {
    let (mut cluster, db) = (Cluster::start(3, 0), Db::default());
    let app = App::new(builder(&cluster.url()).build().unwrap(), &db);
    let names = |id| {
        [
            format!("v1:served:{id}"),
            format!("!tag:{{served:{id}}}"),
            format!("!tag:{{served-group:{}}}", id % 10),
        ]
    };
    let (spared, hit): (Vec<u64>, Vec<u64>) =
        (0..60).partition(|&id| names(id).iter().all(|name| cluster.owner_of(name) != 0));
    for id in 0..60 {
        app.warm(id).await;
    }
    cluster.nodes()[0].command::<()>(&["SAVE"]);
    cluster.nodes_mut()[0].kill();

    join_all(hit.iter().map(|&id| app.write_by_key(id))).await;
    assert!(join_all(hit.iter().map(|&id| app.read(id))).await.iter().all(|version| *version == 1));
    assert!(!spared.is_empty());
    for &id in &spared {
        app.warm(id).await;
    }

    cluster.nodes_mut()[0].restart();
    app.flush().await;
    let other = App::new(connect(&cluster.url()), &db);
    assert!(
        join_all(hit.iter().map(|&id| other.read(id))).await.iter().all(|version| *version == 1)
    );
}

#[tokio::test]
async fn a_shards_failover_replays_the_deletes_that_its_replica_missed() {
    let (mut cluster, db) = (Cluster::start(3, 1), Db::default());
    let app = App::new(builder(&cluster.url()).build().unwrap(), &db);
    app.warm(1).await;
    let primary = cluster.owner_of("v1:served:1");
    let replica = cluster.replica_of(primary);
    let has_entry =
        |cluster: &Cluster| cluster.nodes()[replica].keys().contains(&"v1:served:1".into());
    wait_until("the replica has the entry", async || has_entry(&cluster)).await;
    let mut connection = cluster.nodes()[primary].connection();
    test_servers::redis::cmd("SET").arg("{v1:served:1}:last").arg(1).exec(&mut connection).unwrap();
    test_servers::redis::cmd("WAIT").arg(1).arg(10_000).exec(&mut connection).unwrap();

    // With a wrong password the replica cannot connect again.
    cluster.nodes()[replica].command::<()>(&["CONFIG", "SET", "masterauth", "wrong"]);
    cluster.nodes()[replica].command::<()>(&["CLIENT", "KILL", "TYPE", "MASTER"]);
    app.write_by_key(1).await;
    app.flush().await;
    assert!(has_entry(&cluster));
    cluster.nodes_mut()[primary].kill();
    cluster.promote(replica);

    wait_until("it uses the new primary", async || {
        assert_eq!(app.read(1).await, 1);
        app.is_hit(1).await
    })
    .await;
    assert_eq!(App::new(connect(&cluster.url()), &db).read(1).await, 1);
}

#[tokio::test]
async fn a_planned_failover_keeps_caching() {
    let cluster = Cluster::start(3, 1);
    let app = App::new(builder(&cluster.url()).build().unwrap(), &Db::default());
    app.exercise(1).await;
    cluster.promote(cluster.replica_of(cluster.owner_of("v1:served:1")));
    app.exercise(1).await;
}
