//! The Bloom filter refuses most ids that do not exist, and never one that does.

use std::collections::HashMap;
use std::convert::Infallible;

use cached_runtime::{BloomFilter, Cache, Delivery, RebuildError, cache, transaction};
use futures_util::{StreamExt, stream};
use test_servers::redis::Commands;
use test_servers::{Proxy, Server};

use crate::support::{ABSENT, Answer, Db, Down, Found, Row, builder, connect, ms};

static MILLION: BloomFilter = BloomFilter::new("million", 1_000_000, 0.01);
static SMALL: BloomFilter = BloomFilter::new("small", 100, 0.0001);
const SMALL_KEY: &str = "!bloom:{small:1}";

#[cache(key = "v1:scanned:<ids[]>", ttl = 1h, batch, bloom = MILLION, skip(db))]
async fn scanned(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

#[cache(key = "v1:guarded:<id>", ttl = 1h, lock, bloom = SMALL, tag = "guarded:<id>", skip(db))]
async fn guarded(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:around-guarded:<id>", ttl = 1h, skip(db))]
async fn around_guarded(db: &Db, id: u64) -> Answer {
    guarded(db, id).await
}

async fn rebuild(filter: &BloomFilter, ids: impl IntoIterator<Item = u64>) {
    filter.rebuild(async || stream::iter(ids).map(Ok::<_, Infallible>)).await.unwrap();
}

on_both_stores! {
    async fn a_scan_of_absent_ids_loads_few(_, db) {
        rebuild(&MILLION, 0..1_000_000).await;
        assert_eq!(scanned(db, &Vec::from_iter(ABSENT..ABSENT + 100_000)).await, Ok(HashMap::new()));
        let loaded = db.queries().concat().len();
        assert!((500..=1500).contains(&loaded), "{loaded}");
        assert_eq!(scanned(db, &Vec::from_iter((0..1_000_000).step_by(100))).await.unwrap().len(), 10_000);
    }

    async fn an_insert_outside_reaches_the_filters_of_tenants(backend, db) {
        let (one, two) = (Cache::current().partition(1), Cache::current().partition(2));
        let page = async || one.scope(around_guarded(db, 7)).await;
        one.scope(rebuild(&SMALL, [1])).await;
        two.scope(async { SMALL.insert(7_u64).await }).await;
        assert_eq!((page().await, db.loads()), (Ok(None), 0));

        backend.process().scope(async { SMALL.insert(7_u64).await }).await;
        // Another tenant's rebuild makes the version anew.
        two.scope(rebuild(&SMALL, [1])).await;
        assert_eq!(page().await.version(), 0);
        assert!(!two.scope(async { SMALL.contains(8_u64).await }).await);
    }

    async fn a_failed_or_overtaken_rebuild_leaves_maybe(_, _) {
        rebuild(&SMALL, [1]).await;
        let failed = SMALL.rebuild(async || stream::iter([Ok(1_u64), Err(std::fmt::Error)])).await;
        assert!(matches!(failed, Err(RebuildError::Source(_))) && SMALL.contains(2_u64).await);
        let overtaken = SMALL.rebuild(async || {
            rebuild(&SMALL, [1, 2]).await;
            stream::iter([Ok::<_, Infallible>(1_u64)])
        });
        assert!(matches!(overtaken.await, Err(RebuildError::Interrupted)) && SMALL.contains(2_u64).await);
    }

    async fn an_old_filter_says_maybe(_, _) {
        rebuild(&SMALL.max_age(ms(1000)), [1]).await;
        assert!(!SMALL.contains(2).await);
        tokio::time::sleep(ms(1010)).await;
        assert!(SMALL.contains(2).await);
    }

    async fn a_transaction_inserts_again_at_its_end(backend, _) {
        let other = backend.process();
        transaction(async {
            SMALL.insert(2).await;
            // This rebuild does not see the uncommitted row.
            tokio::spawn(other.scope(rebuild(&SMALL, [1]))).await.unwrap();
        })
        .await;
        assert!(SMALL.contains(2).await && !SMALL.contains(3).await);
    }
}

on_every_store! {
    async fn no_id_is_refused_before_or_during_a_rebuild(_, db) {
        assert_eq!(guarded(db, 50).await.version(), 0);
        let ids = async || {
            SMALL.insert(60_u64).await;
            assert_eq!(guarded(db, 51).await.version(), 0);
            stream::iter([1_u64, 50, 51]).map(Ok::<_, Infallible>)
        };
        assert_eq!(SMALL.rebuild(ids).await.unwrap(), 3);
        assert_eq!((guarded(db, 1).await.version(), guarded(db, 60).await.version(), guarded(db, 61).await), (0, 0, Ok(None)));
        SMALL.insert(61_u32).await;
        assert_eq!(guarded(db, 61).await.version(), 0);
    }
}

on_stores! { [server]
    async fn a_refusal_writes_nothing(backend, db) {
        let server = backend.servers()[0];
        rebuild(&SMALL, 0..10).await;
        let changes = server.info("rdb_changes_since_last_save");
        for id in 100..200 {
            assert_eq!(guarded(db, id).await, Ok(None));
        }
        assert_eq!((server.info("rdb_changes_since_last_save"), db.loads()), (changes, 0));
    }

    async fn an_evicted_or_damaged_filter_says_maybe(backend, _) {
        let mut connection = backend.servers()[0].connection();
        rebuild(&SMALL, [1]).await;
        let whole: Vec<u8> = connection.get(SMALL_KEY).unwrap();
        let () = connection.set(SMALL_KEY, &whole[..30]).unwrap();
        assert!(SMALL.contains(2).await);
        let () = connection.unlink(SMALL_KEY).unwrap();
        SMALL.insert(3).await;
        assert!(SMALL.contains(2).await && backend.servers()[0].keys().is_empty());
    }

    async fn the_hash_and_the_layout_are_fixed(backend, _) {
        let filter = BloomFilter::new("fixed", 8, 0.01);
        rebuild(&filter, [1, 2]).await;
        filter.insert("three").await;
        let stored: Vec<u8> = backend.servers()[0].connection().get("!bloom:{fixed:1}").unwrap();
        assert_eq!((stored[0], &stored[17..25]), (1, &[1, 7, 0, 0, 0, 0, 0, 77][..]));
        assert_eq!(stored[25..], [3, 32, 6, 0, 132, 16, 14, 128, 72, 8]);
    }
}

#[tokio::test]
async fn an_insert_during_an_outage_deletes_the_filter() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let (writer, reader): (Cache, _) =
        (builder(&proxy.url()).build().unwrap(), connect(&server.url()));
    reader.scope(rebuild(&SMALL, [1])).await;
    proxy.black_hole();
    assert_eq!(writer.scope(SMALL.insert(2)).await, Delivery::Queued);
    proxy.heal();
    assert!(writer.scope(SMALL.contains(2)).await);
    assert_eq!(writer.flush(ms(30_000)).await, Delivery::Delivered);
    assert!(reader.scope(SMALL.contains(2)).await);
}
