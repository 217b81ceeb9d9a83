//! What a writer's body reads, and what its end leaves behind.

use std::collections::HashMap;
use std::future::pending;

use cached_runtime::{Cache, Delivery, Options, blocking, cache, invalidate, key};
use futures_util::FutureExt;
use futures_util::future::join;
use tokio::time::sleep;

use crate::support::{Answer, Db, Down, Found, Row, get_template_stats, ms, spawn, wait_until};

#[cache(key = "v1:own:<id>", ttl = 1h, local = 1h, tag = "own:<id>", tag = "own-group:<return.group>", skip(db))]
async fn get_row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:own-page:<id>", ttl = 1h, stale = 1h, lock, skip(db))]
async fn get_page(db: &Db, id: u64) -> Answer {
    get_row(db, id).await
}

#[cache(key = "v1:own-unencoded:<id>", ttl = 1h, codec = none, skip(db))]
async fn get_unencoded(db: &Db, id: u64) -> Answer {
    get_row(db, id).await
}

#[cache(key = "v1:own-batch:<ids[]>", ttl = 1h, batch, tag = "own:<ids[]>", skip(db))]
async fn get_rows(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

#[cache(key = "v1:own-shared:<id>", ttl = 1h, shared, tag = "own:<id>", skip(db))]
async fn get_shared(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

/// The version of the row, through each interface that is built from `get_row`.
async fn read_versions(db: &Db, id: u64) -> [u32; 4] {
    let (cache, options) = (Cache::current(), Options::ttl(ms(3_600_000)));
    let manual = cache.get_or_load(key!("v1:own-manual:<id>"), options, || get_row(db, id));
    [manual.await, get_page(db, id).await, get_unencoded(db, id).await, get_row(db, id).await]
        .map(Found::version)
}

#[invalidate(key = "v1:own:<id>")]
async fn write_by_key<T>(id: u64, body: impl Future<Output = T>) -> T {
    body.await
}

#[invalidate(key = "v2:own:<id>")]
async fn write_by_next_version<T>(id: u64, body: impl Future<Output = T>) -> T {
    body.await
}

#[invalidate(tag = "own:<id>")]
async fn write_by_tag<T>(id: u64, body: impl Future<Output = T>) -> T {
    body.await
}

#[invalidate(tag = "own-group:<id>")]
async fn write_by_result_tag<T>(id: u64, body: impl Future<Output = T>) -> T {
    body.await
}

#[invalidate(key = "v1:own:<return>")]
async fn write_by_returned_key(id: u64, body: impl Future<Output = ()>) -> u64 {
    body.await;
    id
}

#[invalidate(tag = "own-group:<return>")]
async fn write_by_returned_tag(id: u64, body: impl Future<Output = ()>) -> u64 {
    body.await;
    id
}

#[cache(key = "v1:own-blocking", ttl = 1h, skip(value))]
fn get_blocking(value: u32) -> u32 {
    value
}

#[invalidate(key = "v1:own-blocking")]
fn write_blocking(value: u32) -> u32 {
    get_blocking(value)
}

on_both_stores! {
    async fn a_writer_reads_its_own_write(_, db) {
        let write_twice_and_read = async || {
            for _ in 0..2 {
                let expected = read_versions(db, 1).await[0] + 1;
                db.write(1);
                assert_eq!(read_versions(db, 1).await, [expected; 4]);
            }
        };
        for kind in 0..7 {
            read_versions(db, 1).await;
            read_versions(db, 1).await;
            match kind {
                0 => write_by_key(1, write_twice_and_read()).await,
                1 => write_by_next_version(1, write_twice_and_read()).await,
                2 => write_by_tag(1, write_twice_and_read()).await,
                3 => write_by_result_tag(1, write_twice_and_read()).await,
                4 => _ = write_by_returned_key(1, write_twice_and_read()).await,
                5 => _ = write_by_returned_tag(1, write_twice_and_read()).await,
                _ => write_by_key(1, write_by_key(2, write_twice_and_read())).await,
            }
        }
    }

    async fn a_writer_stores_nothing_that_it_invalidates(backend, db) {
        let check = async || {
            read_versions(db, 1).await;
            for key in ["v1:own:1", "v1:own-page:1", "v1:own-manual:1"] {
                let entry = backend.process().inspect(key).await.unwrap();
                assert!(entry.is_none_or(|entry| entry.content == "empty"), "{key} is stored");
            }
        };
        write_by_key(1, check()).await;
        write_by_result_tag(1, check()).await;
    }

    async fn other_calls_inside_a_writer_are_cached(_, db) {
        get_rows(db, &[1, 2]).await.unwrap();
        write_by_tag(1, async {
            db.write(1);
            for _ in 0..2 {
                assert_eq!(get_rows(db, &[1, 2, 3]).await.unwrap()[&1].version, 1);
                read_versions(db, 4).await;
            }
            assert_eq!(Cache::current().get::<Row>(key!("v1:own-batch:1")).await, None);
        })
        .await;
        assert_eq!(db.queries(), [vec![1, 2], vec![1, 3], vec![4], vec![1]]);
    }

    async fn a_writer_takes_no_result_from_a_load_that_began_before_its_write(_, db) {
        let mut hold = db.hold_next();
        let early_read = spawn({ let db = db.clone(); async move { get_page(&db, 1).await } });
        hold.reached().await;
        let body = async {
            db.write(1);
            let release = async { sleep(ms(50)).await; drop(hold) };
            join(get_page(db, 1), release).await.0
        };
        assert_eq!(write_by_result_tag(1, body).await.version(), 1);
        assert_eq!(early_read.await.unwrap().version(), 0);
    }

    async fn a_writer_reads_its_own_write_across_partitions(_, db) {
        let tenant = Cache::current().partition(1);
        let read = async || [get_shared(db, 1).await, get_page(db, 1).await].map(Found::version);
        assert_eq!(tenant.scope(read()).await, [0, 0]);
        let outside = write_by_tag(1, async { db.write(1); tenant.scope(read()).await });
        assert_eq!(outside.await, [1, 1]);
        assert_eq!(tenant.scope(read()).await, [1, 1]);
        let inside = tenant.scope(write_by_tag(1, async { db.write(1); read().await }));
        assert_eq!(inside.await, [2, 2]);
    }

    async fn a_task_that_outlives_its_writer_is_cached_again(_, db) {
        let (start, started) = tokio::sync::oneshot::channel::<()>();
        let task_db = db.clone();
        let task = async move {
            _ = started.await;
            (get_row(&task_db, 1).await, get_row(&task_db, 1).await)
        };
        let tasks = write_by_key(1, async { vec![spawn(task)] }).await;
        drop(start);
        futures_util::future::try_join_all(tasks).await.unwrap();
        assert_eq!(db.loads(), 1);
    }
}

#[test]
fn a_blocking_writer_reads_its_own_write() {
    blocking::scope(&Cache::embedded(), || {
        assert_eq!([get_blocking(1), get_blocking(2), write_blocking(3)], [1, 1, 3]);
    });
}

#[cache(key = "v1:org:<slug>:plan", ttl = 1h, skip(db))]
async fn get_plan(db: &Db, slug: &str) -> Answer {
    db.read(1).await
}

#[cache(key = "v1:org-seats:<slug>", ttl = 1h, tag = "<slug>:seats", skip(db))]
async fn get_seats(db: &Db, slug: &str) -> Answer {
    db.read(1).await
}

#[invalidate(key = "v1:org:<return>:plan")]
async fn write_plan_without_returning() -> String {
    pending().await
}

#[invalidate(tag = "<return>:seats")]
async fn write_seats_without_returning() -> String {
    pending().await
}

/// Commits once the dropped writer's clear has ended and the old row is cached again.
async fn assert_late_commit_is_seen(db: &Db, read: impl AsyncFn(&str) -> Answer) {
    assert_eq!(Cache::current().flush(ms(30_000)).await, Delivery::Delivered);
    for slug in ["acme", "7", "initech"] {
        let before = read(slug).await.version();
        db.write(1);
        wait_until("the commit is seen", async || read(slug).await.version() > before).await;
    }
}

on_both_stores! {
    async fn a_dropped_writer_covers_text_in_the_middle_of_its_key(_, db) {
        assert_eq!(write_plan_without_returning().now_or_never(), None);
        assert_late_commit_is_seen(db, async |slug| get_plan(db, slug).await).await;
    }

    async fn a_dropped_writer_covers_text_at_the_start_of_its_tag(_, db) {
        assert_eq!(write_seats_without_returning().now_or_never(), None);
        assert_late_commit_is_seen(db, async |slug| get_seats(db, slug).await).await;
    }
}

#[invalidate(tag = "own:<id>", committed)]
async fn fail_after_commit(id: u64) -> Result<(), Down> {
    Err(Down)
}

#[invalidate(key = "v1:own:<id>", tag = "own-group:<return>", rejected = |error| *error == rejected_status)]
async fn fail_with_status(id: u64, status: u16, rejected_status: u16) -> Result<u64, u16> {
    Err(status)
}

async fn get_remaining_seconds(key: &str) -> u64 {
    Cache::current().inspect(key).await.unwrap().map_or(0, |entry| entry.ttl.as_secs())
}

/// Its name tells `#[invalidate]` that a transaction may be open.
struct Connection;

#[invalidate(key = "v1:own:<id>")]
async fn insert_row(_db: &mut Connection, id: u64) {}

on_both_stores! {
    async fn the_error_of_a_committed_writer_costs_one_load(_, db) {
        get_row(db, 1).await.version();
        db.write(1);
        assert_eq!(fail_after_commit(1).await, Err(Down));
        assert_eq!(get_row(db, 1).await.version(), 1);
        assert!(get_remaining_seconds("v1:own:1").await > 3000);
    }

    async fn a_rejected_write_invalidates_nothing(_, db) {
        get_row(db, 1).await.version();
        assert_eq!(fail_with_status(1, 422, 422).await, Err(422));
        assert_eq!(cached_runtime::transaction(fail_with_status(1, 422, 422)).await, Err(422));
        assert_eq!((get_row(db, 1).await.version(), db.loads()), (0, 1));
        assert_eq!(fail_with_status(1, 500, 422).await, Err(500));
        assert_eq!((get_row(db, 1).await.version(), db.loads()), (0, 2));
        assert!(get_remaining_seconds("v1:own:1").await < 600, "the commit may be pending");
    }

    async fn the_records_of_many_pending_commits_are_bounded(backend, db) {
        const INSERT_COUNT: u64 = 30_000;
        let get_used_memory = || -> i64 {
            backend.servers().iter().map(|server| server.info("used_memory").parse::<i64>().unwrap()).sum()
        };
        let initial_memory = get_used_memory();
        for first_id in (0..INSERT_COUNT).step_by(100) {
            let insert = async |id| insert_row(&mut Connection, id).await;
            futures_util::future::join_all((first_id..first_id + 100).map(insert)).await;
        }
        let growth = get_used_memory() - initial_memory;
        assert!(growth < 3 << 20, "the server grew by {growth} bytes");

        // The marker of the last id expires during this time, and that of the first does not.
        sleep(ms(1500)).await;
        for id in [0, INSERT_COUNT - 1] {
            get_row(db, id).await.version();
            db.write(id);
            wait_until("the commit is seen", async || get_row(db, id).await.version() == 1).await;
        }
        get_rows(db, &[1]).await.unwrap();
        assert!(get_remaining_seconds("v1:own-batch:1").await > 3000);
        assert_eq!(get_template_stats("v1:own:<id>").await.store_errors, 0);
    }
}
