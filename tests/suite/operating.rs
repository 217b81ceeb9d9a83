//! What the person on call sees and can do.

use cached_runtime::{Cache, Delivery, Options, cache, invalidate, key};
use test_servers::Server;
use tracing::instrument::WithSubscriber;

use crate::support::logs::Buffer;
use crate::support::{ABSENT, Answer, Db, Found, builder, get_template_stats, ms, spawn};

const KEY: &str = "v1:watched:<id>";

#[cache(key = "v1:watched:<id>", ttl = 1h, lock, tag = "watched", skip(db))]
async fn watched(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:bystander:<id>", ttl = 1h, skip(db))]
async fn bystander(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[invalidate(key = "v1:watched:<id>")]
async fn write(db: &Db, id: u64) {
    db.write(id);
}

on_both_stores! {
    async fn the_figures_count_what_happened(backend, db) {
        db.set_latency(ms(10));
        for id in [1, 1, 1, ABSENT, ABSENT] {
            watched(db.clone(), id).await.unwrap();
        }
        let row = get_template_stats(KEY).await;
        assert_eq!((row.hits(), row.misses, row.negative_hits, row.loads, row.fills), (3, 2, 1, 2, 2));
        assert_eq!((row.hit_ratio(), row.local_hits), (Some(0.6), if backend.is_embedded() { 3 } else { 0 }));
        assert!(row.load_micros >= 20_000 && row.largest_value > 50 && row.stored_bytes > row.largest_value);
    }

    async fn inspect_shows_an_entry_and_its_lock(_, db) {
        let cache = Cache::current();
        let mut hold = db.hold_next();
        let loading = spawn(watched(db.clone(), 12));
        hold.reached().await;
        let entry = cache.inspect("v1:watched:12").await.unwrap().unwrap();
        assert!(entry.content == "empty" && entry.lock.is_some(), "{entry}");
        drop(hold);
        loading.await.unwrap().version();

        let entry = cache.inspect(" v1:watched:12 ").await.unwrap().unwrap();
        assert_eq!(entry.json.as_deref(), Some(r#"{"id":12,"group":2,"version":0}"#));
        assert_eq!((entry.age + entry.ttl, entry.lock, entry.tags), (ms(3_600_000), None, vec![("watched".into(), true)]));
    }

    async fn a_template_that_is_off_still_invalidates(_, db) {
        let cache = Cache::current();
        let read = async || watched(db.clone(), 1).await.version();
        read().await;
        cache.switch_off(KEY).unwrap();
        assert_eq!((read().await, read().await, db.loads()), (0, 0, 3));
        write(db, 1).await;
        cache.switch_on(KEY).unwrap();
        assert_eq!((read().await, read().await, db.loads()), (1, 1, 4));
        assert!(cache.switch_off("v1:watchd:<id>").unwrap_err().to_string().contains(KEY));
    }

    async fn clearing_a_template_leaves_the_others(_, db) {
        let read = async || (watched(db.clone(), 1).await.version(), bystander(db, 1).await.version());
        read().await;
        db.write(1);
        assert_eq!(Cache::current().clear_template(KEY).await, Ok(Delivery::Delivered));
        assert_eq!(read().await, (1, 0));
    }

    async fn traces_have_the_outcome_and_the_age_and_no_key(_, db) {
        let buffer = Buffer::default();
        let writer = buffer.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_ansi(false).without_time();
        let calls = async {
            watched(db.clone(), 987_654_321).await.version();
            watched(db.clone(), 987_654_321).await.version();
            write(db, 987_654_321).await;
        };
        calls.with_subscriber(subscriber.with_writer(move || writer.clone()).finish()).await;
        let lines = buffer.lines_with(KEY);
        assert!(lines[0].contains("outcome=\"loaded\"") && lines[1].contains("hit\" age_ms="), "{lines:?}");
        assert_eq!((buffer.lines_with("outcome=Delivered").len(), buffer.lines_with("987654321").len()), (1, 0));
    }
}

#[tokio::test]
async fn the_table_points_out_what_needs_attention() {
    let (server, db) = (Server::start(), Db::default());
    let cache = builder(&server.url()).timeout(ms(20_000)).max_unpacked_size(1000).build().unwrap();
    for id in 0..100 {
        cache.scope(bystander(&db, id)).await.version();
    }
    cache.set(key!("v1:huge"), "x".repeat(2000), Options::ttl(ms(1000))).await;
    let table = cache.stats().await.to_string();
    for point in ["v1:bystander:<id>: the hit ratio is 0.0%", "v1:huge: 1 oversized", "noeviction"]
    {
        assert!(table.contains(point), "{table}");
    }
    server.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    server.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let table = cache.stats().await.to_string();
    assert!(table.contains("keys were evicted") && !table.contains("noeviction"), "{table}");
}
