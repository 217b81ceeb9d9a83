//! Holds the current context while a future is polled or dropped.
//!
//! Unlike tokio's task-local it has no destructor, so it works in the destructor of another
//! thread-local. It is empty whenever no scope is on the stack, so nothing leaks.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use super::context::Context;

thread_local! {
    static CURRENT: RefCell<ManuallyDrop<Option<Current>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

pub(crate) enum Current {
    Made(Arc<Context>),
    Lazy(Arc<dyn LazyContext>),
}

/// Stands for a context that is made only if anyone asks for it.
pub(crate) trait LazyContext: Send + Sync {
    fn context(&self) -> &Arc<Context>;
}

#[inline]
pub(crate) fn is_set() -> bool {
    CURRENT.with_borrow(|current| current.is_some())
}

#[inline]
pub(crate) fn get() -> Option<Arc<Context>> {
    CURRENT.with_borrow(|current| match current.as_ref()? {
        Current::Made(context) => Some(context.clone()),
        Current::Lazy(lazy) => Some(lazy.context().clone()),
    })
}

/// Makes `context` the current one while `step` runs.
#[inline]
pub(crate) fn enter<T>(context: &mut Option<Current>, step: impl FnOnce() -> T) -> T {
    struct Guard<'a>(&'a mut Option<Current>);

    impl Guard<'_> {
        #[inline]
        fn swap(&mut self) {
            CURRENT.with_borrow_mut(|current| std::mem::swap(&mut **current, self.0));
        }
    }

    impl Drop for Guard<'_> {
        #[inline]
        fn drop(&mut self) {
            self.swap();
        }
    }

    let mut guard = Guard(context);
    guard.swap();
    step()
}

pin_project_lite::pin_project! {
    /// A future that is polled and dropped in a context.
    pub(crate) struct Scoped<F> {
        context: Option<Current>,
        #[pin]
        future: Option<F>,
    }

    impl<F> PinnedDrop for Scoped<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.future.is_some() {
                enter(this.context, || this.future.set(None));
            }
        }
    }
}

impl<F> Scoped<F> {
    pub fn new(context: Context, future: F) -> Self {
        Self { context: Some(Current::Made(Arc::new(context))), future: Some(future) }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        enter(this.context, || {
            let future = this.future.as_mut().as_pin_mut().expect("it is not polled after its end");
            let output = future.poll(task);
            if output.is_ready() {
                this.future.set(None);
            }
            output
        })
    }
}
