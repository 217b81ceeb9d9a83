//! What follows a failover or a long outage concerns only the names that were written.

use std::collections::HashMap;

use cached_runtime::{Cache, Delivery, cache, invalidate, key};
use futures_util::FutureExt;
use futures_util::future::join_all;
use test_servers::{Cluster, Proxy, Server};

use crate::support::{Answer, Db, Down, Found, Row, builder, connect, ms, wait_until};

#[cache(key = "v1:kept:<ids[]>", ttl = 1h, batch, skip(db))]
async fn rows(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

#[cache(key = "v1:kept:<id>", ttl = 1h, skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:kept-page:<id>", ttl = 1h, skip(db))]
async fn page(db: &Db, id: u64) -> Answer {
    row(db, id).await
}

#[invalidate(key = "v1:kept:<ids[]>")]
async fn write(db: &Db, ids: &[u64]) {
    ids.iter().for_each(|id| db.write(*id));
}

#[invalidate(key = "v1:kept:<return>")]
async fn never_returns(db: &Db, id: u64) -> u64 {
    db.write(id);
    std::future::pending().await
}

async fn flush(cache: &Cache) {
    assert_eq!(cache.flush(ms(60_000)).await, Delivery::Delivered);
}

/// The versions that the cache has of the rows, or `None` where it has to load one.
async fn cached(cache: &Cache, ids: &[u64]) -> Vec<Option<u32>> {
    let get = async |id: &u64| cache.get::<Row>(key!("v1:kept:<id>")).await.map(|row| row.version);
    join_all(ids.iter().map(get)).await
}

async fn hits(cache: &Cache, db: &Db, id: u64, version: u32) {
    let is_hit = async || {
        let loads = db.loads();
        assert_eq!(cache.scope(page(db, id)).await.version(), version);
        db.loads() == loads
    };
    wait_until("it is a hit", is_hit).await;
}

#[tokio::test]
async fn more_writes_than_the_queue_holds_lose_no_untouched_entry() {
    let (mut server, db) = (Server::start(), Db::default());
    let cache = builder(&server.url()).timeout(ms(5000)).queue_limit(10_000).build().unwrap();
    let ids = Vec::from_iter(0..21_000);
    cache.scope(rows(&db, &ids)).await.unwrap();
    server.command::<()>(&["SAVE"]);
    // The first go into the history, and the others into the queue.
    cache.scope(write(&db, &ids[..10_000])).await;
    flush(&cache).await;
    server.kill();
    cache.scope(write(&db, &ids[10_000..20_000])).await;
    server.restart();
    for id in [0, 9999, 10_000, 19_999] {
        hits(&cache, &db, id, 1).await;
    }
    flush(&cache).await;
    let found = cached(&connect(&server.url()), &ids).await;
    assert!(!found[..20_000].contains(&Some(0)) && found[20_000..] == [Some(0); 1000]);
}

#[tokio::test]
async fn a_shards_replay_leaves_the_other_shards_alone() {
    let (mut cluster, db) = (Cluster::start(3, 0), Db::default());
    let (cache, ids) = (connect(&cluster.url()), Vec::from_iter(0..600));
    let is_spared: Vec<bool> =
        ids.iter().map(|id| cluster.owner_of(&format!("v1:kept:{id}")) != 0).collect();
    cache.scope(rows(&db, &ids)).await.unwrap();
    cluster.nodes()[0].command::<()>(&["SAVE"]);
    cache.scope(write(&db, &ids)).await;
    cache.scope(rows(&db, &ids)).await.unwrap();
    cluster.nodes_mut()[0].restart();
    let lost = is_spared.iter().position(|is_spared| !is_spared).unwrap();
    hits(&cache, &db, lost as u64, 1).await;
    flush(&cache).await;
    let expected = Vec::from_iter((0..600).map(|id| (is_spared[id] || id == lost).then_some(1)));
    assert_eq!(cached(&connect(&cluster.url()), &ids).await, expected);
}

#[cache(key = "v1:kept-total", ttl = 1h, skip(db))]
async fn total(db: &Db) -> u32 {
    rows(db, &Vec::from_iter(0..300)).await.unwrap().values().map(|row| row.version).sum()
}

#[tokio::test]
async fn a_shards_replay_has_the_groups_of_writes_to_other_shards() {
    let (mut cluster, db) = (Cluster::start(3, 0), Db::default());
    let cache = connect(&cluster.url());
    assert_eq!(cache.scope(total(&db)).await, 0);
    let has_group = |node: &Server| node.keys().iter().any(|key| key.starts_with("!group:"));
    let shard = cluster.nodes().iter().position(has_group).unwrap();
    let there = (0..).find(|id| cluster.owner_of(&format!("v1:kept:{id}")) == shard).unwrap();
    cluster.nodes()[shard].command::<()>(&["SAVE"]);
    // Its neighbouring versions are on other shards too.
    let is_apart = |id: &u64| {
        (0..3).all(|version| cluster.owner_of(&format!("v{version}:kept:{id}")) != shard)
    };
    let elsewhere = (0..).find(is_apart).unwrap();
    cache.scope(write(&db, &[elsewhere])).await;
    cluster.nodes_mut()[shard].restart();
    wait_until("the shard is back", async || cached(&cache, &[there]).await == [Some(0)]).await;
    flush(&cache).await;
    assert_eq!(connect(&cluster.url()).scope(total(&db)).await, 1);
}

#[tokio::test]
async fn a_dead_shards_overflow_does_not_stop_caching_on_the_others() {
    let (mut cluster, db) = (Cluster::start(3, 0), Db::default());
    let caches = [100, 10_000]
        .map(|limit| builder(&cluster.url()).timeout(ms(5000)).queue_limit(limit).build().unwrap());
    let is_on = |id: &u64| cluster.owner_of(&format!("v1:kept:{id}"));
    let spared = (100_000..).find(|id| is_on(id) != 0).unwrap();
    let lost = (0..).find(|id| is_on(id) == 0).unwrap();
    caches[0].scope(rows(&db, &[lost, spared])).await.unwrap();
    cluster.nodes()[0].command::<()>(&["SAVE"]);
    cluster.nodes_mut()[0].kill();
    for cache in &caches {
        for ids in Vec::from_iter(0..15_000).chunks(1000) {
            cache.scope(write(&db, ids)).await;
        }
        let is_hit = async || {
            let loads = db.loads();
            cache.scope(row(&db, spared)).await.version();
            db.loads() == loads
        };
        wait_until("the other shards are used", is_hit).await;
    }
    cluster.nodes_mut()[0].restart();
    flush(&caches[1]).await;
    assert_eq!(cached(&connect(&cluster.url()), &[lost]).await, [None]);
    flush(&caches[0]).await;
}

#[tokio::test]
async fn a_template_is_cached_while_its_sweep_waits() {
    let (server, db) = (Server::start(), Db::default());
    let cache = connect(&server.url());
    hits(&cache, &db, 1, 0).await;
    hits(&cache, &db, 2, 0).await;
    server.command::<()>(&["ACL", "SETUSER", "default", "-scan"]);
    // Each new sweep ends what was stored under the one before.
    for version in 1..=2 {
        assert_eq!(cache.scope(never_returns(&db, 1)).now_or_never(), None);
        hits(&cache, &db, 1, version).await;
    }
    assert_eq!(cache.stats().await.sweeps, 1);
    assert_eq!(server.command::<u32>(&["EXISTS", "v1:kept:2"]), 1);
    server.command::<()>(&["ACL", "SETUSER", "default", "+scan"]);
    flush(&cache).await;
    assert_eq!((cache.stats().await.sweeps, cached(&cache, &[2]).await), (0, vec![None]));
}

#[tokio::test]
async fn a_sweep_goes_on_where_it_was_cut_off() {
    let (server, db) = (Server::start(), Db::default());
    server.command::<()>(&[
        "EVAL",
        "for n = 1, 100000 do redis.call('SET', 'other:' .. n, 1) end",
        "0",
    ]);
    let proxy = Proxy::start(server.port());
    let cache = connect(&proxy.url());
    cache.scope(rows(&db, &Vec::from_iter(0..100))).await.unwrap();
    proxy.delay(ms(10));
    assert_eq!(cache.scope(never_returns(&db, 1)).now_or_never(), None);
    for pages in [10, 30] {
        wait_until("the scan goes on", async || server.calls("scan") >= pages).await;
        proxy.cut();
    }
    flush(&cache).await;
    // Two scans of 21 pages, those that were cut, and the probes of the new connections.
    assert!(server.calls("scan") <= 2 * 21 + 2 + 5, "{}", server.calls("scan"));
    assert_eq!(server.command::<u32>(&["EXISTS", "v1:kept:0", "v1:kept:1", "v1:kept:99"]), 0);
}

#[tokio::test]
async fn dropped_caches_share_one_connection_and_lose_nothing() {
    let (server, db) = (Server::start(), Db::default());
    let open = |id: u64| builder(&server.url()).namespace(format!("n{}", id % 20)).build().unwrap();
    for id in 0..40 {
        hits(&open(id), &db, id, 0).await;
    }
    server.command::<()>(&["ACL", "SETUSER", "default", "-eval"]);
    for id in 0..40 {
        open(id).scope(write(&db, &[id])).await;
    }
    // Each store that is left tries again four times a second.
    let connections = || server.info("total_connections_received").parse::<u64>().unwrap();
    let are_few = async || {
        let before = connections();
        tokio::time::sleep(ms(500)).await;
        connections() - before < 10
    };
    wait_until("one store is left", are_few).await;
    server.command::<()>(&["ACL", "SETUSER", "default", "+eval"]);
    let is_left = |key: &String| key.contains(":v1:kept:");
    wait_until("all is delivered", async || !server.keys().iter().any(is_left)).await;
}
