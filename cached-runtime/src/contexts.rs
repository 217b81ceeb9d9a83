//! Wrappers that change what the cached calls inside a future do.

use std::future::Future;
use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;

use crate::engine::{Context, Mode};
use crate::invalidation::{DeferringScope, get_pending_commit_after};
use crate::store::layout::PendingCommit;

/// Holds the invalidations made inside `future` until it ends, however it ends. Cached calls inside
/// it run their bodies, and neither read nor fill the cache, unless they are `external`.
///
/// Wrap it around begin … commit, and the invalidations come exactly after the commit. Nested ones
/// are delivered by the outermost. If `future` returns `Err`, panics or is dropped, the commit may
/// still be on its way, so for ten minutes those values live no longer than the time since the
/// write.
///
/// ```
/// # use cached_runtime::{invalidate, transaction};
/// #[invalidate(key = "v1:balance:<id>")]
/// async fn add(id: u64, amount: i64) { /* UPDATE … */ }
///
/// # #[tokio::main] async fn main() {
/// transaction(async {
///     // BEGIN
///     add(1, -10).await;
///     add(2, 10).await;
///     // COMMIT
/// })
/// .await;
/// # }
/// ```
pub async fn transaction<F: Future>(future: F) -> F::Output {
    let mut context = Context::current();
    let scope = DeferringScope::new();
    if context.open_transaction().is_none() {
        context.transaction = Some(scope.0.clone());
    }
    run_and_release(context, scope, future, get_pending_commit_after).await
}

/// Makes the cached calls inside `future` run their bodies, and neither read nor fill the cache.
/// Invalidations go on as usual.
pub async fn bypass<F: Future>(future: F) -> F::Output {
    let mut context = Context::current();
    context.mode = Mode::Bypass;
    context.run(future).await
}

/// Makes the cached calls inside `future`, nested ones too, reload and store their values.
///
/// It is the tool of a warmer, and the safe write-through: write to the database, then call the
/// reader inside `refresh`. Loads that began earlier are void. Other callers get the old value
/// until the new one is stored; if it cannot be, the key is deleted. The other values that were
/// built from a reloaded one end with it.
pub async fn refresh<F: Future>(future: F) -> F::Output {
    let mut context = Context::current();
    let scope = DeferringScope::new();
    context.mode = Mode::Refresh(scope.0.clone());
    run_and_release(context, scope, future, |_| PendingCommit::NONE).await
}

/// Leaves the cached calls inside `future` out of the dependencies of the cached body around it.
///
/// That body's value then lives for its own TTL, whatever happens to theirs. It suits a report that
/// reads many values which change all the time.
///
/// ```
/// # use cached_runtime::{cache, untracked};
/// # #[cache(key = "v1:stock:<id>", ttl = 1h)]
/// # async fn stock(id: u64) -> u32 { 3 }
/// #[cache(key = "v1:stock-report", ttl = 5m)]
/// async fn report() -> u32 {
///     untracked(async { stock(1).await + stock(2).await }).await
/// }
/// ```
pub async fn untracked<F: Future>(future: F) -> F::Output {
    let mut context = Context::current();
    context.is_untracked = true;
    context.run(future).await
}

/// Carries the current scope, partition, transaction, `bypass` or `refresh` into a spawned task.
/// Inside a cached body, it also makes the task's cached calls count as dependencies.
///
/// ```
/// # #[tokio::main] async fn main() {
/// tokio::spawn(cached_runtime::propagate(async { /* cached calls */ }));
/// # }
/// ```
pub fn propagate<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let (context, guard) = Context::propagate();
    context.run(future).inspect(|_| drop(guard))
}

async fn run_and_release<F: Future>(
    context: Context,
    scope: DeferringScope,
    future: F,
    get_pending_commit_after: fn(&std::thread::Result<F::Output>) -> PendingCommit,
) -> F::Output {
    let result = AssertUnwindSafe(context.run(future)).catch_unwind().await;
    Box::pin(scope.release(get_pending_commit_after(&result))).await;
    result.unwrap_or_else(|panic| resume_unwind(panic))
}
