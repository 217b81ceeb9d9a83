//! A load that runs in its caller's task, and goes on in one of its own if the caller gives up.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::runtime;

use super::detached::spawn_until_deadline;
use crate::engine::call::state::Call;

/// The load of a function with a background option, on owned arguments.
pub struct Adoptable<F: Future + Send + 'static> {
    load: Option<Pin<Box<F>>>,
    call: Arc<Call>,
    runtime: Option<runtime::Handle>,
}

impl<F: Future + Send + 'static> Adoptable<F> {
    pub(crate) fn new(load: F, call: Arc<Call>) -> Self {
        Self { load: Some(Box::pin(load)), call, runtime: crate::clock::polling_runtime() }
    }
}

impl<F: Future + Send + 'static> Future for Adoptable<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out, so that a load that panics is not adopted.
        let mut load = self.load.take().expect("it is not polled after its end");
        let output = load.as_mut().poll(task);
        self.load = output.is_pending().then_some(load);
        output
    }
}

impl<F: Future + Send + 'static> Drop for Adoptable<F> {
    fn drop(&mut self) {
        if let Some(load) = self.load.take() {
            spawn_until_deadline(&self.call, self.runtime.take(), Box::pin(load.map(drop)));
        }
    }
}
