//! The tasks in which loads run without their callers.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tracing::Instrument;

use crate::clock::spawn_apart;
use crate::engine::call::state::Call;

/// Runs a user's code on `runtime`, or without one on a thread of its own.
pub(crate) fn spawn(call: &Call, runtime: Option<Handle>, task: BoxFuture<'static, ()>) {
    let span = tracing::debug_span!("cache.refresh", template = call.origin.template.text);
    let task = task.instrument(span);
    match runtime {
        Some(runtime) => drop(runtime.spawn(task)),
        None => drop(spawn_apart(|| task)),
    }
}

pub(crate) fn spawn_until_deadline(
    call: &Call,
    runtime: Option<Handle>,
    load: BoxFuture<'static, ()>,
) {
    let deadline = deadline(call);
    let task = async move {
        tokio::select! {
            // The panic hook has reported it, and dropping the load has freed the lock.
            _ = AssertUnwindSafe(load).catch_unwind() => {}
            () = deadline => {}
        }
    };
    spawn(call, runtime, Box::pin(task));
}

/// Ends when a load that starts now has had its `refresh_timeout`.
pub(crate) fn deadline(call: &Call) -> impl Future<Output = ()> + Send + use<> {
    let (function, limit) = (call.origin.function, call.engine().settings.refresh_timeout);
    call.engine().clock.sleep(limit).map(move |()| {
        tracing::warn!(function, ?limit, "a background refresh was ended at its deadline");
    })
}
