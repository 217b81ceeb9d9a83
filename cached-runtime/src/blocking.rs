//! For functions that are not async: the contexts in closure form, and a way to await the rest.
//!
//! They work with no runtime, under rayon, and on a tokio worker, which they block.
//!
//! ```
//! use cached_runtime::{Cache, blocking, cache, invalidate, key};
//!
//! #[cache(key = "v1:rate:<currency>", ttl = 10m)]
//! fn rate(currency: &str) -> u32 {
//!     108 // SELECT …
//! }
//!
//! #[invalidate(key = "v1:rate:<currency>")]
//! fn set_rate(currency: &str, rate: u32) { /* UPDATE … */ }
//!
//! blocking::transaction(|| set_rate("EUR", 109));
//! let tenant = Cache::current().partition("acme");
//! blocking::scope(&tenant, || {
//!     std::thread::spawn(blocking::propagate(|| rate("EUR"))).join().unwrap();
//!     blocking::wait(tenant.invalidate(key!("v1:rate:EUR")));
//! });
//! ```

use crate::cache::Cache;
use crate::clock::{block_on, unblocked};
use crate::contexts;
use crate::engine::Context;

/// Waits for a future of this crate, such as a method of [`Cache`]. It is no runtime: a body that
/// needs tokio's I/O or timers has to be given to a runtime's own `block_on`.
pub fn wait<F: Future>(future: F) -> F::Output {
    block_on(future)
}

/// As [`Cache::scope`].
pub fn scope<T>(cache: &Cache, body: impl FnOnce() -> T) -> T {
    block_on(cache.scope(async { unblocked(body) }))
}

/// As [`transaction`](crate::transaction).
pub fn transaction<T>(body: impl FnOnce() -> T) -> T {
    block_on(contexts::transaction(async { unblocked(body) }))
}

/// As [`bypass`](crate::bypass).
pub fn bypass<T>(body: impl FnOnce() -> T) -> T {
    block_on(contexts::bypass(async { unblocked(body) }))
}

/// As [`refresh`](crate::refresh).
pub fn refresh<T>(body: impl FnOnce() -> T) -> T {
    block_on(contexts::refresh(async { unblocked(body) }))
}

/// As [`untracked`](crate::untracked).
pub fn untracked<T>(body: impl FnOnce() -> T) -> T {
    block_on(contexts::untracked(async { unblocked(body) }))
}

/// As [`propagate`](crate::propagate), for a job that another thread runs.
pub fn propagate<T>(job: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let (context, guard) = Context::propagate();
    move || {
        let _guard = guard;
        context.enter(job)
    }
}

/// As [`propagate`], for the closure of a parallel iterator.
///
/// A rayon worker that waits takes up other jobs, and one that is not wrapped would run in the
/// context of the job that waits. So wrap every job that makes cached calls.
pub fn propagate_each<I, T>(job: impl Fn(I) -> T) -> impl Fn(I) -> T {
    let (context, guard) = Context::propagate();
    move |item| {
        let _guard = &guard;
        context.clone().enter(|| job(item))
    }
}
