//! Callers do not take turns at a load that brings them nothing.

use std::collections::HashMap;
use std::io;

use cached_runtime::{Cache, Options, cache, key};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::{
    Answer, Db, Down, Found, Row, TestBackend, get_template_stats, ms, spawn, wait_until,
};

const LOAD: u64 = 200;

fn unshareable(_: Down) -> io::Error {
    io::Error::other("down")
}

#[cache(key = "v1:failing:<id>", ttl = 1h, lock, skip(db))]
async fn failing(db: &Db, id: u64) -> io::Result<Option<Row>> {
    db.read(id).await.map_err(unshareable)
}

#[cache(key = "v1:failing-few:<id>", ttl = 1h, max_loads = 5, skip(db))]
async fn failing_few(db: &Db, id: u64) -> io::Result<Option<Row>> {
    db.read(id).await.map_err(unshareable)
}

#[cache(key = "v1:failing-batch:<ids[]>", ttl = 1h, lock, batch, skip(db))]
async fn failing_batch(db: &Db, ids: &[u64]) -> io::Result<HashMap<u64, Row>> {
    db.read_many(ids).await.map_err(unshareable)
}

async fn failing_by_hand(db: &Db, id: u64) -> Answer {
    let options = Options::ttl(ms(3_600_000)).lock();
    Cache::current().get_or_load(key!("v1:failing-by-hand:<id>"), options, || db.read(id)).await
}

#[cache(key = "v1:failing-alike:<id>", ttl = 1h, lock, skip(db))]
async fn failing_alike(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:panicking", ttl = 1h, lock, skip(db))]
async fn panicking(db: Db) -> u32 {
    db.read(1).await.version()
}

#[cache(key = "v1:unkept:<id>", ttl = 1h, lock, keep = |_| false, skip(db))]
async fn unkept(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

/// Makes five calls at once in each process, and returns the database that they have used.
async fn crowd<T>(
    backend: &TestBackend,
    processes: usize,
    is_down: bool,
    call: impl AsyncFn(&Db) -> T,
) -> Db {
    let (db, caches) = (Db::default(), Vec::from_iter((0..processes).map(|_| backend.process())));
    join_all(caches.iter().map(Cache::stats)).await;
    db.set_latency(ms(LOAD));
    db.set_down(is_down);
    let started = Instant::now();
    join_all(caches.iter().flat_map(|cache| [(); 5].map(|()| cache.scope(call(&db))))).await;
    backend.assert_took_at_most(started, ms(3 * LOAD + 20));
    db
}

on_both_stores! {
    async fn after_two_failures_all_go_at_once(backend, _) {
        for processes in [1, 6] {
            let id = processes as u64;
            let databases = [
                crowd(backend, processes, true, async |db| failing(db, id).await).await,
                crowd(backend, processes, true, async |db| failing_batch(db, &[id, id + 1]).await).await,
                crowd(backend, processes, true, async |db| failing_by_hand(db, id).await).await,
                crowd(backend, processes, true, async |db| spawn(panicking(db.clone())).await).await,
            ];
            assert_eq!(databases.map(|db| db.get_max_concurrency()), [5 * processes - 2; 4]);
        }
    }

    async fn processes_do_not_take_turns_at_what_each_can_share(backend, _) {
        let errors = crowd(backend, 6, true, async |db| failing_alike(db, 1).await).await;
        let values = crowd(backend, 6, false, async |db| unkept(db, 1).await).await;
        assert_eq!([errors, values].map(|db| (db.loads(), db.get_max_concurrency())), [(6, 4); 2]);
    }

    async fn one_passing_failure_costs_one_more_load(backend, db) {
        let (mut hold, caches) = (db.hold_next(), [(); 4].map(|()| backend.process()));
        db.set_down(true);
        let callers = join_all(caches.iter().flat_map(|cache| [(); 5].map(|()| cache.scope(failing(db, 1)))));
        let recovery = async move {
            hold.reached().await;
            db.set_down(false);
            sleep(ms(50)).await;
        };
        let failures = tokio::join!(callers, recovery).0.iter().filter(|answer| answer.is_err()).count();
        assert_eq!((failures, db.loads()), (1, 2));
    }

    async fn those_who_go_at_once_keep_to_max_loads(_, db) {
        db.set_latency(ms(50));
        db.set_down(true);
        join_all((0..20).map(|_| failing_few(db, 1))).await;
        assert_eq!((db.loads(), db.get_max_concurrency()), (20, 5));
    }

    async fn callers_that_hang_up_are_no_failures(_, db) {
        let call = |db: Db| spawn(async move { failing(&db, 1).await.is_ok() });
        let mut hold = db.hold_next();
        let callers = Vec::from_iter((0..10).map(|_| call(db.clone())));
        wait_until("all wait", async || get_template_stats("v1:failing:<id>").await.misses == 10).await;
        for (loads, caller) in (1..5).zip(&callers) {
            hold.reached().await;
            assert_eq!(db.loads(), loads);
            let next = db.hold_next();
            caller.abort();
            wait_until("it has gone", async || caller.is_finished()).await;
            hold = next;
        }
    }
}

#[cache(key = "v1:failing-tagged", ttl = 1h, lock, tag = "failing", skip(db))]
async fn failing_tagged(db: Db) -> io::Result<Option<Row>> {
    db.read(1).await.map_err(unshareable)
}

on_stores! { [embedded]
    async fn a_fill_after_a_failure_is_no_failure(backend, db) {
        db.set_down(true);
        assert!(failing_tagged(db.clone()).await.is_err());
        db.set_down(false);
        let (mut hold, other) = (db.hold_next(), backend.process());
        spawn(failing_tagged(db.clone()));
        hold.reached().await;
        let waiters = join_all((0..10).map(|_| tokio::spawn(other.scope(failing_tagged(db.clone())))));
        sleep(ms(10)).await;
        Cache::current().invalidate_tag(key!("failing")).await;
        db.set_latency(ms(10));
        drop(hold);
        waiters.await;
        assert_eq!(db.loads(), 3);
    }

    async fn processes_do_not_take_turns_at_a_key_that_is_always_being_written(backend, db) {
        db.set_latency(ms(LOAD));
        let (caches, started) = ([(); 10].map(|()| backend.process()), Instant::now());
        let writer = async {
            loop {
                sleep(ms(LOAD - 10)).await;
                Cache::current().invalidate(key!("v1:failing:1")).await;
            }
        };
        tokio::select! {
            _ = join_all(caches.iter().map(|cache| cache.scope(failing(db, 1)))) => {}
            () = writer => {}
        }
        backend.assert_took_at_most(started, ms(3 * LOAD + 20));
        assert!(db.get_max_concurrency() >= 4, "at most {} loads ran at once", db.get_max_concurrency());
    }
}
