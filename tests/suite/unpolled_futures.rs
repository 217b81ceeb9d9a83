//! Calls whose futures are no longer polled, or are dropped, hold up nobody.

use std::pin::pin;
use std::sync::mpsc;
use std::thread;

use cached_runtime::{Cache, cache};
use futures_executor::block_on;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Answer, Db, Found, Row, get_template_stats, ms, spawn, wait_until};

#[cache(key = "v1:narrow:<id>", ttl = 1h, max_loads = 2, skip(db))]
async fn narrow(db: &Db, id: u64) -> Answer {
    let row = db.read(id).await;
    sleep(ms(10 * id)).await;
    row
}

#[cache(key = "v1:neglected:<id>", ttl = 1h, lock, skip(db))]
async fn locked(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:outlives:<id>", ttl = 1h, stale = 1h, skip(db))]
async fn outlives(db: &Db, id: u64) -> Result<Option<Row>, std::rc::Rc<()>> {
    db.read(id).await.map_err(|_| ().into())
}

#[cache(key = "v1:outlives-softly:<id>", ttl = 1h, stale_if_error = 1h, soft_timeout = 1s, skip(db))]
async fn outlives_softly(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:threaded", ttl = 1ms, stale = 1h, skip(names))]
async fn threaded(names: mpsc::Sender<Option<String>>) -> u8 {
    _ = names.send(thread::current().name().map(String::from));
    0
}

/// Far longer than a takeover, and shorter than a lease or `wait`.
async fn promptly<T>(call: impl Future<Output = T>) -> T {
    timeout(ms(2500), call).await.expect("it does not wait for the call that is not polled")
}

on_both_stores! {
    async fn a_buffered_stream_keeps_no_permit_and_no_key(backend, db) {
        let mut rows = stream::iter(1..50).map(|id| narrow(db, id)).buffered(40);
        rows.next().await.unwrap().version();
        let started = Instant::now();
        promptly(narrow(db, 0)).await.version();
        promptly(narrow(db, 2)).await.version();
        backend.assert_took_at_most(started, ms(1000));
        assert_eq!(rows.take(3).map(|row| row.unwrap().unwrap().id).collect::<Vec<_>>().await, [2, 3, 4]);
    }

    async fn another_process_takes_over_the_lock(backend, db) {
        let (mut hold, mut left) = (db.hold_next(), pin!(locked(db, 1)));
        tokio::select! {
            _ = &mut left => panic!("the load is held"),
            () = hold.reached() => {}
        }
        let started = Instant::now();
        promptly(backend.process().scope(locked(db, 1))).await.version();
        backend.assert_took_at_most(started, ms(1000));
        drop(hold);
        assert_eq!((left.await.version(), db.loads()), (0, 2));
    }

    async fn a_slow_load_that_is_polled_keeps_all_that_it_has(backend, db) {
        db.set_latency(ms(1500));
        // Each has a task of its own, which nothing else wakes.
        let call = |cache: Cache, id, db: Db| {
            tokio::spawn(cache.scope(async move { if id == 0 { locked(&db, 0).await } else { narrow(&db, id).await } }))
        };
        let own = [0, 0, 1, 2, 3].map(|id| call(Cache::current(), id, db.clone()));
        join_all(own.into_iter().chain([call(backend.process(), 0, db.clone())])).await;
        assert_eq!((db.loads(), db.get_max_concurrency()), (4, 3));
    }

    async fn a_background_option_finishes_the_load_of_a_caller_that_gives_up(_, db) {
        let mut hold = db.hold_next();
        tokio::select! {
            _ = outlives(db, 1) => panic!("the load is held"),
            () = hold.reached() => {}
        }
        let mut second_hold = db.hold_next();
        let caller = spawn({
            let db = db.clone();
            async move { outlives_softly(&db, 1).await }
        });
        second_hold.reached().await;
        caller.abort();
        assert!(caller.await.is_err());
        drop((hold, second_hold));
        for template in ["v1:outlives:<id>", "v1:outlives-softly:<id>"] {
            wait_until("it is stored", async || get_template_stats(template).await.fills == 1).await;
        }
        assert!(outlives(db, 1).await.is_ok() && db.loads() == 2);
    }
}

on_stores! { [embedded]
    async fn a_load_without_a_caller_ends_at_the_deadline(_, db) {
        let _hold = db.hold_next();
        assert!(outlives(db, 1).now_or_never().is_none());
        sleep(ms(31_000)).await;
        assert!(timeout(ms(1), outlives(db, 1)).await.is_ok());
    }
}

#[test]
fn outside_tokio_a_refresh_does_not_run_on_the_librarys_own_thread() {
    let (cache, (sender, names)) = (Cache::embedded(), mpsc::channel());
    let own = thread::current().name().map(String::from);
    let refresher = loop {
        block_on(cache.scope(threaded(sender.clone())));
        if let Some(name) = names.try_iter().find(|name| *name != own) {
            break name;
        }
    };
    assert_eq!(refresher.as_deref(), Some("cached-refresh"));
}
