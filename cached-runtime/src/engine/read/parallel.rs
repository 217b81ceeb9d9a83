//! Does the parts of some work on the caller's thread and on the runtime's idle workers.
//!
//! The caller waits for no worker to start: on a busy runtime it does every part itself.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

const MAX_HELPERS: usize = 4;

/// The caller's runtime, if it has other workers.
pub(crate) fn runtime() -> Option<Handle> {
    crate::clock::polling_runtime().filter(|runtime| runtime.metrics().num_workers() > 1)
}

/// Gives `take` the result of `work` for each of the numbers below `parts`, in no particular order.
/// A panic in `work` is the caller's.
pub(crate) async fn for_each_part<T: Send + 'static>(
    runtime: &Handle,
    parts: usize,
    work: impl Fn(usize) -> T + Send + Sync + 'static,
    mut take: impl FnMut(T),
) {
    let (started, span) = (AtomicUsize::new(0), tracing::Span::current());
    let next = Arc::new(move || {
        let part = Some(started.fetch_add(1, Relaxed)).filter(|part| *part < parts)?;
        Some(span.in_scope(|| catch_unwind(AssertUnwindSafe(|| work(part)))))
    });
    let (sender, mut receiver) = mpsc::unbounded_channel();
    // As many as there are workers, since tokio leaves the last one to this thread.
    for _ in 0..runtime.metrics().num_workers().min(MAX_HELPERS) {
        let (next, sender) = (next.clone(), sender.clone());
        runtime.spawn(async move {
            std::iter::from_fn(&*next).try_for_each(|done| sender.send(done).ok())
        });
    }
    for _ in 0..parts {
        let done = match receiver.try_recv().ok().or_else(&*next) {
            Some(done) => done,
            None => receiver.recv().await.expect("a sender is still here"),
        };
        take(done.unwrap_or_else(|panic| resume_unwind(panic)));
    }
}
