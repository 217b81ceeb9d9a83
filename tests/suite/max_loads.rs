//! The guard for a cold start.

use cached_runtime::cache;
use futures_util::future::join_all;

use crate::support::{Answer, Db, Found, get_template_stats, ms};

#[cache(key = "v1:limited:<id>", ttl = 1h, max_loads = 4, skip(db))]
async fn limited(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:depth:<n>", ttl = 1h, max_loads = 1, lock, skip(db))]
async fn depth(db: &Db, n: u64) -> u64 {
    db.read(n).await.version();
    if n == 0 { 0 } else { Box::pin(depth(db, n - 1)).await + 1 }
}

on_both_stores! {
    async fn a_cold_cache_loads_a_few_keys_at_a_time(_, db) {
        db.set_latency(ms(10));
        join_all((0..300).map(|call| limited(db, call % 100))).await;
        assert_eq!((db.loads(), db.get_max_concurrency()), (100, 4));
    }

    async fn hits_need_no_permit(_, db) {
        limited(db, 0).await.version();
        db.set_latency(ms(3_600_000));
        let hit = async {
            crate::support::wait_until("the permits are taken", async || db.loads() == 5).await;
            limited(db, 0).await.version()
        };
        tokio::select! {
            _ = join_all((1..10).map(|id| limited(db, id))) => panic!("the loads have ended"),
            version = hit => assert_eq!(version, 0),
        }
    }

    async fn recursion_does_not_deadlock(_, db) {
        db.set_latency(ms(2));
        assert_eq!(join_all([5, 9, 2, 7].map(|n| depth(db, n))).await, [5, 9, 2, 7]);
        assert_eq!((db.loads(), get_template_stats("v1:depth:<n>").await.wait_timeouts), (10, 0));
    }
}
