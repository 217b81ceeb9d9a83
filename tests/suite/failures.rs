//! A source that is down or slow: `stale_if_error`, `soft_timeout`, `error_ttl` and `transient`.

use cached_runtime::{Cache, cache, key};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::{Answer, Db, Down, Found, ms, spawn, wait_until};

#[cache(key = "v1:reserve:<id>", ttl = 200ms, stale_if_error = 1h, xfetch = off, tag = "reserve", skip(db))]
async fn reserve(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:soft:<id>", ttl = 200ms, stale_if_error = 1h, soft_timeout = 50ms, xfetch = off, skip(db))]
async fn soft(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:coded:<code>", ttl = 1h, error_ttl = 1s, transient = |code| *code >= 500, skip(db))]
async fn coded(db: &Db, code: u16) -> Result<u32, u16> {
    db.read(1).await.map(|_| 0).map_err(|Down| code)
}

#[cache(key = "v1:choosy:<code>", ttl = 200ms, stale_if_error = 600ms, transient = |code| *code >= 500, xfetch = off, skip(db))]
async fn choosy(db: &Db, code: u16) -> Result<u32, u16> {
    db.read(1).await.map(|_| 0).map_err(|Down| code)
}

async fn expire(db: &Db) {
    reserve(db.clone(), 1).await.version();
    sleep(ms(250)).await;
    db.set_down(true);
}

on_both_stores! {
    async fn every_call_is_answered_and_retries_are_spaced(backend, db) {
        expire(db).await;
        db.set_latency(ms(20));
        let (started, processes) = (Instant::now(), [backend.process(), backend.process()]);
        reserve(db.clone(), 1).await.version();
        let caller = async || {
            while started.elapsed() < ms(2500) {
                assert_eq!(reserve(db.clone(), 1).await.version(), 0);
                sleep(ms(10)).await;
            }
        };
        join_all(processes.iter().cycle().take(20).map(|process| process.scope(caller()))).await;
        assert_eq!(db.loads(), 3, "the first load, a failure, and a retry after a second");
        db.set_down(false);
        db.write(1);
        wait_until("it recovers", async || reserve(db.clone(), 1).await.version() == 1).await;
    }

    async fn a_value_invalidated_before_or_during_the_load_is_no_reserve(backend, db) {
        expire(db).await;
        backend.process().invalidate_tag(key!("reserve")).await;
        assert_eq!(reserve(db.clone(), 1).await, Err(Down));

        db.set_down(false);
        expire(db).await;
        let mut hold = db.hold_next();
        let failing = spawn(reserve(db.clone(), 1));
        hold.reached().await;
        backend.process().invalidate(key!("v1:reserve:1")).await;
        drop(hold);
        assert_eq!(failing.await.unwrap(), Err(Down));
    }

    async fn a_slow_load_gives_the_old_value_and_goes_on(_, db) {
        db.set_latency(ms(100));
        assert_eq!(soft(db, 1).await.version(), 0, "with no old value it waits");
        sleep(ms(250)).await;
        db.write(1);
        let hold = db.hold_next();
        assert!(join_all((0..10).map(|_| soft(db, 1))).await.into_iter().all(|answer| answer.version() == 0));
        drop(hold);
        let json = async || Cache::current().inspect("v1:soft:1").await.unwrap().unwrap().json.unwrap();
        wait_until("the load is stored", async || json().await.contains("\"version\":1")).await;
        assert_eq!(db.loads(), 2);
    }

    async fn only_transient_errors_are_cached(backend, db) {
        db.set_down(true);
        assert_eq!((coded(db, 503).await, coded(db, 404).await), (Err(503), Err(404)));
        db.set_down(false);
        assert_eq!((backend.process().scope(coded(db, 503)).await, coded(db, 404).await), (Err(503), Ok(0)));
        sleep(ms(1050)).await;
        assert_eq!(coded(db, 503).await, Ok(0));
    }

    async fn only_transient_errors_give_the_old_value_and_only_for_a_while(_, db) {
        let read = async || (choosy(db, 503).await, choosy(db, 404).await);
        assert_eq!(read().await, (Ok(0), Ok(0)));
        sleep(ms(210)).await;
        db.set_down(true);
        assert_eq!(read().await, (Ok(0), Err(404)));
        sleep(ms(600)).await;
        assert_eq!(read().await, (Err(503), Err(404)));
    }
}
