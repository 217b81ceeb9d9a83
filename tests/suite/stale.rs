//! Background refreshes: `stale` and `refresh_ahead`.

use cached_runtime::{Cache, cache, key};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::{Answer, Db, Found, TestBackend, builder, get_template_stats, ms, wait_until};

const STALE: &str = "v1:stale:<id>";

#[cache(key = "v1:stale:<id>", ttl = 200ms, stale = 1h, xfetch = off, tag = "stale:<id>", skip(db))]
async fn stale(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:ahead:<name>", ttl = 1500ms, refresh_ahead = 60%, skip(db))]
async fn ahead(db: &Db, name: &str) -> Answer {
    db.read(name.len() as u64).await
}

#[cache(key = "v1:panicky", ttl = 200ms, stale = 1h, xfetch = off, skip(db))]
async fn panicky(db: &Db) -> u32 {
    db.read(1).await.version()
}

/// Four processes call `read` until there have been `loads` loads. Returns them.
async fn traffic(backend: &TestBackend, db: &Db, loads: usize, read: impl AsyncFn()) -> Vec<Cache> {
    read().await;
    db.set_latency(ms(50));
    let processes: Vec<Cache> = (0..4).map(|_| backend.process()).collect();
    let caller = async || {
        while db.loads() < loads {
            read().await;
            sleep(ms(5)).await;
        }
    };
    join_all(processes.iter().cycle().take(12).map(|process| process.scope(caller()))).await;
    processes
}

async fn is_unlocked(key: &str) -> bool {
    Cache::current().inspect(key).await.unwrap().unwrap().lock.is_none()
}

on_both_stores! {
    async fn nobody_waits_and_each_expiry_makes_one_load(backend, db) {
        let started = Instant::now();
        for process in traffic(backend, db, 21, async || _ = stale(db, 1).await.version()).await {
            let figures = process.stats().await.template(STALE);
            assert_eq!((figures.misses, figures.shared_loads, figures.lock_waits), (0, 0, 0));
            assert!(figures.stale_hits > 0);
        }
        assert_eq!(db.get_max_concurrency(), 1);
        assert!(started.elapsed() >= ms(20 * 200 + 19 * 45), "more loads than expiries");
    }

    async fn refresh_ahead_leaves_no_miss_and_no_expired_value(backend, db) {
        for process in traffic(backend, db, 6, async || _ = ahead(db, "name").await.version()).await {
            let figures = process.stats().await.template("v1:ahead:<name>");
            assert_eq!((figures.misses, figures.stale_hits), (0, 0));
        }
        assert_eq!(db.get_max_concurrency(), 1);
    }

    async fn an_invalidation_ends_stale_serving_and_voids_the_refresh(_, db) {
        stale(db, 1).await.version();
        sleep(ms(250)).await;
        let mut hold = db.hold_next();
        assert_eq!(stale(db, 1).await.version(), 0);
        hold.reached().await;
        db.write(1);
        Cache::current().invalidate_tag(key!("stale:1")).await;
        drop(hold);
        assert_eq!(stale(db, 1).await.version(), 1);
        wait_until("the refresh is refused", async || get_template_stats(STALE).await.refused_fills == 1).await;
        assert_eq!(stale(db, 1).await.version(), 1);
    }

    async fn a_refresh_that_fails_or_panics_keeps_the_value_and_backs_off(_, db) {
        let read = async || assert_eq!((stale(db, 1).await.version(), panicky(db).await), (0, 0));
        read().await;
        sleep(ms(250)).await;
        db.set_down(true);
        let failed_at = Instant::now();
        read().await;
        wait_until("both have failed", async || db.loads() == 4 && is_unlocked("v1:stale:1").await && is_unlocked("v1:panicky").await).await;
        db.set_down(false);
        wait_until("one tries again", async || {
            read().await;
            db.loads() > 4
        })
        .await;
        assert!(failed_at.elapsed() >= ms(990));
    }

    async fn a_hung_refresh_ends_at_its_deadline(backend, db) {
        let cache = builder(&backend.url()).refresh_timeout(ms(300)).timeout(ms(20_000)).build().unwrap();
        if backend.is_embedded() {
            tokio::time::resume();
        }
        cache.scope(async {
            stale(db, 1).await.version();
            sleep(ms(250)).await;
            let mut hold = db.hold_next();
            stale(db, 1).await.version();
            hold.reached().await;
            db.write(1);
            wait_until("a later refresh has landed", async || stale(db, 1).await.version() == 1).await;
        })
        .await;
    }
}

#[cache(key = "v1:conditional:<id>", ttl = 200ms, stale = 1h, xfetch = off, skip(db, present, absent))]
async fn conditional(
    db: &Db,
    #[cfg(test)] present: &str,
    #[cfg(not(test))] absent: &Missing,
    id: u64,
) -> Answer {
    db.read(id + present.len() as u64).await
}

#[cache(key = "v1:allowed", ttl = 50ms, stale_if_error = 1h, transient = |status| *status >= 500, skip(answer))]
async fn allowed(answer: Result<bool, u16>) -> Result<bool, u16> {
    answer
}

on_both_stores! {
    async fn a_parameter_may_have_a_cfg(_, db) {
        assert_eq!(conditional(db, "", 1).await.version(), 0);
        db.write(1);
        wait_until("it is refreshed", async || conditional(db, "", 1).await.version() == 1).await;
    }

    async fn a_refusal_ends_the_old_value(_, _) {
        assert_eq!(allowed(Ok(true)).await, Ok(true));
        sleep(ms(100)).await;
        assert_eq!(allowed(Err(503)).await, Ok(true));
        wait_until("the source is asked again", async || allowed(Err(403)).await == Err(403)).await;
        assert_eq!(allowed(Err(503)).await, Err(503));
    }
}
