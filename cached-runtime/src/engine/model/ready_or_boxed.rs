//! A step of the engine, as generated code awaits it.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

/// Boxed, so that a cached function's future stays small. Its polling and its drop are single
/// calls, since every cached function would otherwise be compiled with a copy of them.
pub struct ReadyOrBoxed<T>(ManuallyDrop<Option<Stage<T>>>);

enum Stage<T> {
    Ready(T),
    Later(BoxFuture<'static, T>),
}

impl<T> ReadyOrBoxed<T> {
    pub(crate) fn ready(value: T) -> Self {
        Self(ManuallyDrop::new(Some(Stage::Ready(value))))
    }

    pub(crate) fn later(future: BoxFuture<'static, T>) -> Self {
        Self(ManuallyDrop::new(Some(Stage::Later(future))))
    }
}

impl<T: Unpin> Future for ReadyOrBoxed<T> {
    type Output = T;

    #[inline(never)]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<T> {
        if let Some(Stage::Later(future)) = &mut *self.0 {
            return future.as_mut().poll(task);
        }
        let Some(Stage::Ready(value)) = self.0.take() else { panic!("polled after its end") };
        Poll::Ready(value)
    }
}

impl<T> Drop for ReadyOrBoxed<T> {
    #[inline(never)]
    fn drop(&mut self) {
        *self.0 = None;
    }
}
