//! `transaction`, `bypass`, `refresh`, `propagate`, `scope` and `partition`.

use std::cell::Cell;
use std::fmt;
use std::panic::AssertUnwindSafe;

use cached_runtime::{Cache, Delivery, bypass, cache, invalidate, key, refresh, transaction};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use crate::support::{Answer, Db, Down, Found, ms, spawn, wait_until};

#[cache(key = "v1:context:<id>", ttl = 1h, tag = "context", skip(db))]
async fn row(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:wrapper:<id>", ttl = 200ms, stale = 1h, xfetch = off, skip(db))]
async fn wrapper(db: Db, id: u64) -> Answer {
    row(db, id).await
}

#[invalidate(key = "v1:context:<id>")]
async fn announce(id: u64) {}

async fn read(db: &Db) -> u32 {
    row(db.clone(), 1).await.version()
}

on_both_stores! {
    async fn a_transaction_holds_invalidations_until_the_outermost_ends(backend, db) {
        let other = backend.process();
        transaction(async {
            transaction(spawn(announce(1))).await.unwrap();
            assert_eq!(Cache::current().invalidate_tag(key!("none")).await, Delivery::Held);
            // A reader outside caches the row as it is before the commit.
            assert_eq!(tokio::spawn(other.scope(row(db.clone(), 1))).await.unwrap().version(), 0);
            db.write(1);
        })
        .await;
        assert_eq!(other.scope(read(db)).await, 1);
    }

    async fn a_transaction_neither_reads_nor_fills(_, db) {
        read(db).await;
        db.write(1);
        transaction(async { assert_eq!((read(db).await, row(db.clone(), 2).await.version()), (1, 0)) }).await;
        assert_eq!((read(db).await, Cache::current().inspect("v1:context:2").await), (0, Ok(None)));
    }

    async fn a_transaction_that_panics_or_is_dropped_still_invalidates(_, db) {
        let write = async |db: Db| {
            announce(1).await;
            db.write(1);
        };
        read(db).await;
        let owned = db.clone();
        assert!(spawn(transaction(async move { write(owned).await; panic!("after the commit") })).await.is_err());
        assert_eq!(read(db).await, 1);
        assert!(timeout(ms(10), transaction(async { write(db.clone()).await; std::future::pending::<()>().await })).await.is_err());
        assert_eq!(read(db).await, 2);
    }

    async fn bypass_skips_the_cache_and_only_propagate_crosses_a_spawn(_, db) {
        read(db).await;
        db.write(1);
        let cache = Cache::current();
        bypass(async {
            assert_eq!((read(db).await, spawn(row(db.clone(), 1)).await.unwrap().version()), (1, 1));
            assert_eq!(cache.scope(read(db)).await, 0);
        })
        .await;
        assert_eq!(read(db).await, 0);
    }

    async fn refresh_stores_the_new_value_and_voids_earlier_loads(backend, db) {
        let mut hold = db.hold_next();
        let slow = spawn(row(db.clone(), 1));
        hold.reached().await;
        db.write(1);
        assert_eq!(refresh(read(db)).await, 1);
        drop(hold);
        assert_eq!(slow.await.unwrap().version(), 0);
        assert_eq!((backend.process().scope(read(db)).await, db.loads()), (1, 2));
    }

    async fn a_refresh_that_fails_deletes_the_key(backend, db) {
        read(db).await;
        db.write(1);
        db.set_down(true);
        assert_eq!(refresh(row(db.clone(), 1)).await, Err(Down));
        db.set_down(false);
        assert_eq!(backend.process().scope(read(db)).await, 1);
    }

    async fn partitions_never_meet(_, _) {
        let root = Cache::current();
        let [(left, left_db), (right, right_db)] = ["a", "a:b"].map(|tenant| (root.partition(tenant), Db::default()));
        right_db.write(1);
        let both = async || (left.scope(read(&left_db)).await, right.scope(read(&right_db)).await);
        assert_eq!(both().await, (0, 1));
        left.invalidate_tag(key!("context")).await;
        left.scope(announce(1)).await;
        left.clear().await;
        assert_eq!((both().await, left_db.loads(), right_db.loads()), ((0, 1), 2, 1));

        // The inner call of a background load stays in its partition.
        right.scope(wrapper(right_db.clone(), 1)).await.version();
        sleep(ms(250)).await;
        right_db.write(1);
        right.scope(announce(1)).await;
        wait_until("it is refreshed", async || right.scope(wrapper(right_db.clone(), 1)).await.version() == 2).await;
        assert_eq!((both().await, right_db.loads()), ((0, 2), 2));
        assert_eq!(root.inspect("v1:context:1").await, Ok(None));
    }
}

/// Notes, when it is dropped, how much the current cache has been used.
struct Witness<'a>(&'a Cell<Option<usize>>);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.0.set(Some(Cache::current().hot_keys().len()));
    }
}

#[tokio::test]
async fn a_scope_covers_the_drop_of_its_future_and_ends_with_a_panic() {
    let (outer, inner, seen) = (Cache::for_test(), Cache::for_test(), Cell::new(None));
    inner.scope(read(&Db::default())).await;
    let test = async {
        let unfinished = inner.scope(async {
            let _witness = Witness(&seen);
            std::future::pending::<()>().await;
        });
        assert_eq!((unfinished.now_or_never(), seen.take()), (None, Some(1)));

        let panic = AssertUnwindSafe(inner.scope(async { panic!("inside") })).catch_unwind();
        assert!(panic.await.is_err());
        drop(Witness(&seen));
        assert_eq!(seen.get(), Some(0));
    };
    outer.scope(test).await;
}

/// Its text comes from a cached function.
struct Looked<'a>(&'a Cache);

impl fmt::Display for Looked<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        futures_executor::block_on(self.0.scope(read(&Db::default()))).fmt(f)
    }
}

#[cache(key = "v1:looked:<%looked>", ttl = 1h)]
async fn by_looked(looked: Looked<'_>) -> u8 {
    7
}

#[tokio::test]
async fn a_keys_own_code_may_enter_another_scope() {
    let (outer, inner) = (Cache::embedded(), Cache::embedded());
    assert_eq!(outer.scope(by_looked(Looked(&inner))).await, 7);
    assert!(outer.inspect("v1:looked:0").await.unwrap().is_some());
}
