//! What `#[invalidate]` does around its body.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Once};

use futures_util::{FutureExt, Stream};

use super::probe::Probe;
use crate::cache::{Cache, InvalidateOnExit, resolve_writer};
use crate::database::HandleState;
use crate::engine::Context;
use crate::invalidation::{ActiveWriter, Delivery, Sweep, get_pending_commit_after};
use crate::key::Kind;
use crate::registry::Use;
use crate::store::layout::PendingCommit;

/// One call of a writer.
pub struct Writer {
    /// Takes the keys and tags.
    pub guard: InvalidateOnExit,
    /// Declared after the guard, so that it outlives the queueing of a dropped writer's targets.
    active: Option<Arc<ActiveWriter>>,
}

impl Writer {
    /// On the given cache, or the current one.
    pub fn new(cache: Option<&Cache>) -> Self {
        let guard = Context::with(|context| InvalidateOnExit::new(&resolve_writer(cache, context)));
        Self { guard, active: None }
    }

    /// Notes whether the commit may come after the writer has returned.
    pub fn note_handle_state(&mut self, state: HandleState, function: &str, warning: &Once) {
        let pending = &mut self.guard.pending;
        pending.pending_commit_unless_deferred = match state {
            HandleState::InTransaction => PendingCommit::OPEN_TRANSACTION,
            HandleState::Opaque | HandleState::Locked | HandleState::Unchecked(_) => {
                PendingCommit::LATE_COMMIT
            }
            HandleState::Idle => PendingCommit::NONE,
        };
        if state == HandleState::InTransaction && !pending.is_deferred() {
            warning.call_once(|| {
                tracing::warn!(
                    function,
                    "this writer is given a database transaction, whose commit the cache cannot see, so its values are cached only briefly for ten minutes after each call: put everything from begin to commit inside `cached_runtime::transaction(async {{ … }}).await`, or add `committed` to `#[invalidate]` if the function itself commits"
                );
            });
        }
    }

    /// Has the whole template of a name with `return` invalidated, should there be no result.
    pub fn unless_it_returns(&mut self, name: &Use, is_tag: bool) {
        let kind = if is_tag { Kind::Tag } else { Kind::Entry };
        self.guard.pending.sweeps.extend(Sweep::of_template(
            &self.guard.space,
            kind,
            name.template(),
        ));
    }

    /// Runs the body, whose cached calls are not served what this writer is going to invalidate.
    /// It catches a panic, so that the invalidations are delivered before that goes on.
    pub fn run<F: Future>(
        &mut self,
        body: F,
    ) -> impl Future<Output = std::thread::Result<F::Output>> + use<F> {
        AssertUnwindSafe(self.create_context().run(body)).catch_unwind()
    }

    fn create_context(&mut self) -> Context {
        let mut context = Context::current();
        context.add_writer(self.active.insert(Arc::new(ActiveWriter::new(&self.guard.pending))));
        context
    }

    /// Invalidates nothing if `is_rejected`, which says that the body's error wrote nothing.
    pub fn reject_if(&mut self, is_rejected: bool) {
        if is_rejected {
            self.guard.pending.targets.clear();
        }
    }

    /// Invalidates, now that the body has ended. With `is_committed`, no commit follows a return.
    pub fn finish<T>(
        mut self,
        ending: &std::thread::Result<T>,
        is_committed: bool,
    ) -> impl Future<Output = Delivery> + use<T> {
        if ending.is_ok() {
            self.guard.pending.sweeps.clear();
        }
        if ending.is_err() || !is_committed {
            self.guard.pending.pending_commit = get_pending_commit_after(ending);
        }
        // Tasks that the body has spawned still need it until the store has the invalidation.
        let active = self.active;
        self.guard.finish().inspect(|_| drop(active))
    }
}

/// Resumes a panic that [`Writer::run`] has caught.
pub fn resume_panic<T>(result: std::thread::Result<T>) -> T {
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// A writer's result that does its work when it is polled.
pub struct FutureOrStream;

/// Any other result.
pub struct PlainValue;

/// Selects whether a writer's result has yet to run.
pub trait IsLazy<Laziness> {
    /// `FutureOrStream` or `PlainValue`.
    fn cached_laziness(self) -> Laziness;
}

impl<T: IntoFuture> IsLazy<FutureOrStream> for &&&Probe<T> {
    fn cached_laziness(self) -> FutureOrStream {
        FutureOrStream
    }
}

impl<T: Stream> IsLazy<FutureOrStream> for &&Probe<T> {
    fn cached_laziness(self) -> FutureOrStream {
        FutureOrStream
    }
}

impl<T> IsLazy<PlainValue> for &Probe<T> {
    fn cached_laziness(self) -> PlainValue {
        PlainValue
    }
}

#[diagnostic::on_unimplemented(
    message = "`#[invalidate]` cannot see when a returned future or stream runs",
    label = "its write would come after the invalidation",
    note = "write an `async fn` that awaits it; if such a function has already committed its write, add `committed`"
)]
pub trait CompletedWork {}

#[diagnostic::do_not_recommend]
impl CompletedWork for PlainValue {}

/// Checks a writer's return type.
pub fn needs_completed_work(_: impl CompletedWork) {}
