//! Decoded values in the process, in front of a server.

use std::time::Instant;

use cached_runtime::{Cache, cache, invalidate, key, refresh};
use test_servers::{Cluster, Proxy, Sentinel, Server};
use tokio::time::sleep;

use crate::support::{Answer, Db, Found, builder, connect, logs, ms, wait_until};

const KEY: &str = "v1:near:<id>";

#[cache(key = "v1:near:<id>", ttl = 1h, local = 1h, lock, tag = "near:<return.group>", skip(db))]
async fn near(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:second:<id>", ttl = 1h, local = 1s, skip(db))]
async fn second(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:brief:<id>", ttl = 600ms, local = 1h, xfetch = off, skip(db))]
async fn brief(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:around:<id>", ttl = 1h, skip(db))]
async fn around(db: &Db, id: u64) -> Answer {
    near(db, id).await
}

#[invalidate(key = "v1:near:<id>")]
async fn by_key(db: &Db, id: u64) {
    db.write(id);
}

#[invalidate(tag = "near:<id>")]
async fn by_tag(db: &Db, id: u64) {
    db.write(id);
}

async fn read(cache: &Cache, db: &Db, id: u64) -> u32 {
    cache.scope(near(db, id)).await.version()
}

/// Only the local tier answers without a wait.
fn is_local(cache: &Cache, db: &Db, id: u64) -> bool {
    futures_util::FutureExt::now_or_never(read(cache, db, id)).is_some()
}

async fn warm(cache: &Cache, db: &Db, id: u64) {
    wait_until("it is local", async || {
        read(cache, db, id).await;
        is_local(cache, db, id)
    })
    .await;
}

#[tokio::test]
async fn a_timeout_does_not_empty_the_tier() {
    let (server, db) = (Server::start(), Db::default());
    let cache = builder(&server.url()).connect_timeout(ms(20_000)).build().unwrap();
    warm(&cache, &db, 1).await;
    server.freeze();
    read(&cache, &db, 2).await;
    server.thaw();
    warm(&cache, &db, 3).await;
    assert!(is_local(&cache, &db, 1));
}

async fn stays_coherent(url: &str) {
    let (writer, reader, db) = (connect(url), connect(url), &Db::default());
    for version in 1..=9 {
        warm(&writer, db, 1).await;
        warm(&reader, db, 1).await;
        match version % 3 {
            0 => writer.scope(by_key(db, 1)).await,
            1 => writer.scope(by_tag(db, 1)).await,
            _ => {
                db.write(1);
                writer.scope(refresh(near(db, 1))).await.version();
            }
        }
        assert_eq!(read(&writer, db, 1).await, version);
        wait_until("the message arrives", async || read(&reader, db, 1).await == version).await;
    }
    warm(&reader, db, 1).await;
    db.write(1);
    writer.clear().await;
    wait_until("the clear arrives", async || read(&reader, db, 1).await == 10).await;
}

#[tokio::test]
async fn coherent_on_a_server() {
    stays_coherent(&Server::start().url()).await;
}

#[tokio::test]
async fn coherent_behind_a_sentinel() {
    stays_coherent(&Sentinel::start().url()).await;
}

#[tokio::test]
async fn coherent_on_a_cluster() {
    stays_coherent(&Cluster::start(3, 0).url()).await;
}

#[tokio::test]
async fn a_silent_partition_costs_one_heartbeat_at_most() {
    let (server, db) = (Server::start(), &Db::default());
    let proxy = Proxy::start(server.port());
    let (reader, writer) = (builder(&proxy.url()).build().unwrap(), connect(&server.url()));
    warm(&reader, db, 1).await;
    proxy.black_hole();
    writer.scope(by_key(db, 1)).await;
    sleep(ms(1000)).await;
    assert_eq!(read(&reader, db, 1).await, 1);
    proxy.heal();
    warm(&reader, db, 1).await;
    assert_eq!(read(&reader, db, 1).await, 1);
}

#[tokio::test]
async fn without_pub_sub_the_tier_stays_off_and_says_why_once() {
    let server =
        Server::with_args(&["--user", "app", "on", ">secret", "~*", "resetchannels", "+@all"]);
    let url = server.url().replace("://", "://app:secret@");
    let (reader, writer, db) = (connect(&url), builder(&url).build().unwrap(), &Db::default());
    for version in 0..30 {
        assert_eq!((read(&reader, db, 1).await, read(&reader, db, 1).await), (version, version));
        writer.scope(by_key(db, 1)).await;
        assert_eq!(writer.flush(ms(30_000)).await, cached_runtime::Delivery::Delivered);
        sleep(ms(20)).await;
    }
    let figures = reader.stats().await.template(KEY);
    assert_eq!((figures.local_hits, figures.store_hits), (0, 30));
    assert_eq!(
        logs::lines_with(&format!(":{}: the user is denied pub/sub", server.port())).len(),
        2,
        "once for each cache"
    );
}

on_stores! { [server]
    async fn a_hot_key_sends_under_one_read_in_a_hundred(backend, db) {
        warm(&Cache::current(), db, 1).await;
        let (before, started, mut reads) = (backend.servers()[0].calls("get"), Instant::now(), 0);
        while started.elapsed() < ms(2200) {
            for _ in 0..20 {
                second(db, 1).await.version();
                reads += 1;
            }
            sleep(ms(1)).await;
        }
        let sent = backend.servers()[0].calls("get") - before;
        assert!(sent >= 2 && sent * 100 < reads, "{sent} of {reads}");
    }

    async fn a_local_copy_never_outlives_its_entry(backend, db) {
        warm(&Cache::current(), db, 1).await;
        backend.process().scope(brief(db, 2)).await.version();
        sleep(ms(300)).await;
        brief(db, 2).await.version();
        db.write(2);
        sleep(ms(310)).await;
        assert_eq!(brief(db, 2).await.version(), 1);
    }

    async fn one_tag_leaves_the_other_values_local(_, db) {
        let cache = Cache::current();
        for id in 1..10 {
            warm(&cache, db, id).await;
        }
        cache.invalidate_tag(key!("near:5")).await;
        // One may share a stripe of the table of changes.
        assert!((1..10).filter(|id| *id != 5 && is_local(&cache, db, *id)).count() >= 7);
        assert!(!is_local(&cache, db, 5));
    }

    async fn a_cached_body_does_not_take_a_local_value(backend, db) {
        warm(&Cache::current(), db, 1).await;
        db.write(1);
        // No message is sent for this.
        backend.servers()[0].command::<()>(&["UNLINK", "v1:near:1"]);
        assert_eq!(around(db, 1).await.version(), 1);
    }
}
