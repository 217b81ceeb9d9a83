//! Nested calls that wait for each other, on data that has no cycle.

use std::collections::HashMap;
use std::sync::Arc;

use cached_runtime::{Cache, cache};
use futures_util::future::join_all;
use tokio::sync::Barrier;
use tokio::time::{Instant, timeout};

use crate::support::{Db, Found, TestBackend, ms};

/// Each id from 10 up has its last digit for a parent. The bodies that have some meet first.
#[cache(key = "v1:depths:<ids[]>", ttl = 1h, lock, batch, skip(meeting))]
async fn depths(meeting: &Barrier, ids: &[u64]) -> HashMap<u64, u64> {
    let parents = Vec::from_iter(ids.iter().filter(|id| **id >= 10).map(|id| id % 10));
    if !parents.is_empty() {
        meeting.wait().await;
        assert_eq!(Box::pin(depths(meeting, &parents)).await.len(), parents.len());
    }
    ids.iter().map(|&id| (id, u64::from(id >= 10))).collect()
}

#[cache(key = "v1:author:<id>", ttl = 1h, max_loads = 1, skip(meeting))]
async fn author(meeting: Option<Arc<Barrier>>, id: u64) -> u64 {
    let Some(meeting) = meeting else { return id };
    meeting.wait().await;
    Box::pin(book(None, id + 1)).await
}

#[cache(key = "v1:book:<id>", ttl = 1h, max_loads = 1, skip(meeting))]
async fn book(meeting: Option<Arc<Barrier>>, id: u64) -> u64 {
    let Some(meeting) = meeting else { return id };
    meeting.wait().await;
    Box::pin(author(None, id + 1)).await
}

#[cache(key = "v1:level:<level>:<id>", ttl = 1h, lock, skip(db))]
async fn level(db: &Db, level: u64, id: u64) -> u32 {
    match level {
        0 => db.read(0).await.version(),
        _ => Box::pin(self::level(db, level - 1, id / 2)).await + db.read(level).await.version(),
    }
}

#[cache(key = "v1:scarce:<id>", ttl = 1h, max_loads = 2, skip(db))]
async fn scarce(db: &Db, id: u64) -> u32 {
    db.read(id).await.version()
}

#[cache(key = "v1:plenty:<id>", ttl = 1h, max_loads = 10, skip(db))]
async fn plenty(db: &Db, id: u64) -> u32 {
    scarce(db, id).await
}

async fn promptly<T>(backend: &TestBackend, calls: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let output = timeout(ms(10_000), calls).await.expect("they do not wait for each other");
    backend.assert_took_at_most(started, ms(100));
    output
}

/// Each caller holds an id that the one before it needs.
async fn ring(backend: &TestBackend, caches: &[Cache]) {
    let (count, meeting) = (caches.len() as u64, &Barrier::new(caches.len()));
    let call = async |(id, cache): (u64, &Cache)| {
        cache.scope(depths(meeting, &[id, 10 + (id + 1) % count])).await
    };
    for found in promptly(backend, join_all((0..).zip(caches).map(call))).await {
        assert_eq!(found.values().sum::<u64>(), 1);
    }
    caches[0].clear().await;
}

on_every_store! {
    async fn batches_that_need_each_others_ids(backend, _) {
        let [one, two, three] = [(); 3].map(|()| backend.process());
        ring(backend, &[one.clone(), one.clone()]).await;
        ring(backend, &[one.clone(), two.clone()]).await;
        ring(backend, &[one.clone(), one, two, three]).await;
    }
}

on_both_stores! {
    async fn a_caller_between_two_batches_that_cross(backend, _) {
        let (meeting, other) = (Barrier::new(3), backend.process());
        // The nested call for 1 follows this one, which waits for the other process's lock.
        let between = async {
            let has_locks = async || crate::support::get_template_stats("v1:depths:<ids[]>").await.misses == 2
                && other.stats().await.template("v1:depths:<ids[]>").misses == 2;
            crate::support::wait_until("both are loading", has_locks).await;
            tokio::join!(biased; depths(&meeting, &[1]), other.scope(depths(&meeting, &[2])), meeting.wait())
        };
        let all = async { tokio::join!(depths(&meeting, &[11, 2]), other.scope(depths(&meeting, &[12, 1])), between) };
        assert_eq!(promptly(backend, all).await.2.0, HashMap::from([(1, 0)]));
    }

    async fn functions_that_need_each_others_permits(backend, _) {
        let meeting = Some(Arc::new(Barrier::new(2)));
        let both = async { tokio::join!(author(meeting.clone(), 10), book(meeting.clone(), 20)) };
        assert_eq!(promptly(backend, both).await, (11, 21));
    }

    async fn calls_that_do_not_cross_share_every_load(backend, db) {
        db.set_latency(ms(100));
        let caches = [(); 3].map(|()| backend.process());
        join_all((0..24).map(|call| caches[call % 3].scope(level(db, 3, call as u64 % 8)))).await;
        assert_eq!(db.loads(), 8 + 4 + 2 + 1);
    }

    async fn calls_that_do_not_cross_keep_to_max_loads(_, db) {
        db.set_latency(ms(10));
        join_all((0..30).map(|id| plenty(db, id))).await;
        assert_eq!((db.loads(), db.get_max_concurrency()), (30, 2));
    }
}
