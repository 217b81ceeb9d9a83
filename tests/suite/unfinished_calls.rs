//! Cached bodies that return before the cached calls inside them have.

use std::collections::HashMap;

use cached_runtime::{Cache, Options, cache, key, untracked};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::support::{Answer, Db, Down, Found, Row, get_template_stats, ms, spawn};

#[cache(key = "v1:unfinished-inner", ttl = 1h, tag = "unfinished", skip(db))]
async fn get_inner(db: Db) -> Answer {
    db.read(1).await
}

#[cache(key = "v1:unfinished-stale", ttl = 1h, stale = 1h, tag = "unfinished-group:<return.group>", skip(db))]
async fn get_inner_in_background(db: Db) -> Answer {
    db.read(1).await
}

#[cache(key = "v1:unfinished-batch:<ids[]>", ttl = 1h, batch, tag = "unfinished", skip(db))]
async fn get_inner_batch(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

async fn call_inner(db: Db, kind: u8) -> Answer {
    match kind {
        0 => get_inner(db).await,
        1 => get_inner_in_background(db).await,
        2 => Ok(get_inner_batch(&db, &[1]).await?.remove(&1)),
        3 => spawn(get_inner(db)).await.unwrap(),
        _ => {
            let options = Options::ttl(ms(3_600_000)).tag(key!("unfinished"));
            Cache::current().get_or_load(key!("v1:unfinished-manual"), options, || db.read(1)).await
        }
    }
}

/// Returns zero if `timeout` ends before the inner call.
#[cache(key = "v1:unfinished-outer:<kind>", ttl = 1h, skip(db, timeout))]
async fn get_outer(db: &Db, kind: u8, timeout: impl Future<Output = ()>) -> u32 {
    tokio::select! {
        row = call_inner(db.clone(), kind) => row.version(),
        () = timeout => 0,
    }
}

type SharedVersion = Shared<BoxFuture<'static, u32>>;

#[cache(key = "v1:unfinished-future", ttl = 1h, codec = none, skip(db))]
#[expect(clippy::async_yields_async, reason = "the cached value is the future")]
async fn get_future(db: &Db) -> SharedVersion {
    spawn(get_inner(db.clone())).map(|row| row.unwrap().version()).boxed().shared()
}

#[cache(key = "v1:unfinished-shared-future", ttl = 1h, codec = none, shared, skip(db))]
#[expect(clippy::async_yields_async, reason = "the cached value is the future")]
async fn get_shared_future(db: &Db) -> SharedVersion {
    spawn(get_inner(db.clone())).map(|row| row.unwrap().version()).boxed().shared()
}

#[cache(key = "v1:unfinished-prefetch", ttl = 1h, codec = none, skip(db))]
async fn get_with_prefetch(db: &Db) -> u32 {
    untracked(async { drop(spawn(get_inner(db.clone()))) }).await;
    1
}

on_both_stores! {
    async fn a_fallback_for_a_cancelled_call_does_not_outlive_a_write(_, db) {
        let cache = Cache::current();
        for kind in 0..5 {
            let mut hold = db.hold_next();
            assert_eq!(get_outer(db, kind, hold.reached().boxed()).await, 0);
            drop(hold);
            db.write(1);
            cache.invalidate_tag(key!("unfinished")).await;
            cache.invalidate_tag(key!("unfinished-group:1")).await;
            let expected = u32::from(kind) + 1;
            assert_eq!(get_outer(db, kind, std::future::pending().boxed()).await, expected);
            assert_eq!(get_outer(db, kind, async {}.boxed()).await, expected, "it is stored");
            cache.invalidate_tag(key!("unfinished")).await;
        }
    }

    async fn a_value_that_holds_a_running_task_does_not_outlive_a_write(_, db) {
        assert_eq!(get_future(db).await.await, 0);
        db.write(1);
        Cache::current().invalidate(key!("v1:unfinished-inner")).await;
        assert_eq!(get_future(db).await.await, 1);
    }

    async fn a_value_that_holds_a_tenants_task_is_not_shared(_, _) {
        for tenant in [1, 2] {
            let db = Db::default();
            (0..tenant).for_each(|_| db.write(1));
            let scope = Cache::current().partition(tenant);
            assert_eq!(scope.scope(get_shared_future(&db)).await.await, tenant);
        }
    }

    async fn an_untracked_task_does_not_prevent_caching(_, db) {
        assert_eq!([get_with_prefetch(db).await, get_with_prefetch(db).await], [1, 1]);
        assert_eq!(get_template_stats("v1:unfinished-prefetch").await.loads, 1);
    }
}
