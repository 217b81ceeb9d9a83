//! The duty to run a body, as generated code sees it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;

use super::quick::QuickLoad;
use super::running::{Failure, Running};
use crate::codec::{Boxed, Codec, Encoded};
use crate::engine::call::context::Context;
use crate::engine::call::state::Call;
use crate::engine::fill::large_values::LARGE_VALUE;
use crate::engine::fill::loaded::Loaded;
use crate::engine::model::outcome::Outcomes;
use crate::engine::model::policy::Ttls;
use crate::engine::model::ready_or_boxed::ReadyOrBoxed;

/// A body that has less stack than this left continues on a new segment.
const MIN_FREE_STACK: usize = 128 << 10;
const STACK_SEGMENT_SIZE: usize = 2 << 20;

/// Dropping it frees the lock and hands the load to a waiter.
pub struct Load(Option<Stage>);

enum Stage {
    Quick(Arc<QuickLoad>),
    Claimed(Box<Running>),
}

impl From<Box<Running>> for Load {
    fn from(running: Box<Running>) -> Self {
        Self(Some(Stage::Claimed(running)))
    }
}

impl From<QuickLoad> for Load {
    fn from(quick: QuickLoad) -> Self {
        Self(Some(Stage::Quick(Arc::new(quick))))
    }
}

impl Load {
    fn stage(&self) -> &Stage {
        self.0.as_ref().expect("only the end of a load takes it")
    }

    fn into_running(mut self) -> Box<Running> {
        match self.0.take().expect("only the end of a load takes it") {
            Stage::Quick(quick) => quick.claim(),
            Stage::Claimed(running) => running,
        }
    }

    /// The options that are evaluated only for a load.
    pub fn ttls(&mut self) -> &mut Ttls {
        match self.0.as_mut().expect("only the end of a load takes it") {
            Stage::Quick(quick) => &mut Arc::get_mut(quick).expect("the body is not running").ttls,
            Stage::Claimed(running) => &mut running.ttls,
        }
    }

    fn call(&self) -> &Arc<Call> {
        match self.stage() {
            Stage::Quick(quick) => &quick.call,
            Stage::Claimed(running) => running.call(),
        }
    }

    pub(crate) fn codec(&self) -> Codec {
        self.call().policy.codec
    }

    /// The indices of the keys that the body has to load, in order.
    pub(crate) fn indices(&self) -> Vec<usize> {
        match self.stage() {
            Stage::Quick(_) => vec![0],
            Stage::Claimed(running) => running.indices(),
        }
    }

    /// Wraps the body, so that the cached calls inside it know what is being loaded.
    pub fn run<F: Future>(&mut self, body: F) -> Body<'_, F> {
        Body { future: Some(body), load: self }
    }

    /// Runs `poll`, which says whether the body has to wait, in the body's context.
    fn poll_body(&mut self, waker: &task::Waker, poll: &mut dyn FnMut() -> bool) {
        // A cached call takes many times the stack of a plain one, and the body may recurse.
        let poll = &mut || stacker::maybe_grow(MIN_FREE_STACK, STACK_SEGMENT_SIZE, &mut *poll);
        match self.stage() {
            Stage::Claimed(running) => running.poll_body(waker, poll),
            Stage::Quick(quick) => {
                if Context::enter_lazily(quick.clone(), poll) {
                    let running = quick.claim();
                    running.poll_body(waker, &mut || true);
                    self.0 = Some(Stage::Claimed(running));
                }
            }
        }
    }

    /// Drops a body that has not returned, in its context.
    fn drop_body(&self, drop: &mut dyn FnMut()) {
        let drop = &mut || stacker::maybe_grow(MIN_FREE_STACK, STACK_SEGMENT_SIZE, &mut *drop);
        match self.stage() {
            Stage::Claimed(running) => running.in_context(drop),
            Stage::Quick(quick) => Context::enter_lazily(quick.clone(), drop),
        }
    }

    /// Notes that the body has returned, and gives an empty description of one of its values.
    pub(crate) fn loaded(&mut self) -> Loaded {
        if let Some(Stage::Claimed(running)) = &mut self.0 {
            running.note_return();
        }
        Loaded::new(self.call())
    }

    /// Takes a value, and encodes it now if that is called for and does not take long.
    pub(crate) fn add_value(
        &self,
        loaded: &mut Loaded,
        value: Boxed,
        encode: impl Fn(&Boxed, Codec) -> Encoded + Send + Sync + 'static,
    ) {
        let (call, codec) = (self.call(), self.codec());
        if !self.must_encode(loaded) {
            return loaded.set_value(value, None);
        }
        // A clock that follows tokio's would run on while another thread encodes.
        let may_be_large = call.counters.has_large_values() && !call.engine().clock.follows_tokio();
        if may_be_large && (call.types.value.write)(&value, codec, LARGE_VALUE).is_none() {
            loaded.encode_later = Some(Box::new(move |value| encode(value, codec)));
            return loaded.set_value(value, None);
        }
        let encoded = encode(&value, codec);
        if encoded.outcome.as_ref().is_ok_and(|copy| copy.unpacked_size > LARGE_VALUE) {
            call.counters.note_large_value();
        }
        loaded.set_value(value, Some(encoded));
    }

    fn must_encode(&self, loaded: &Loaded) -> bool {
        let engine = self.call().engine();
        let is_fenced = || !matches!(self.stage(), Stage::Claimed(running) if !running.is_fenced());
        loaded.keep
            && (!engine.properties.is_embedded || engine.settings.checks_codecs)
            && is_fenced()
    }

    /// For a batch that returned ids which it was not asked for: it may have respelled the others.
    pub(crate) fn discard_absences(&self, loaded: &mut [Loaded]) {
        Running::discard_absences(self.call(), loaded);
    }

    /// Ends a load whose error cannot be held across an await. Gives the old values if it was an
    /// early refresh, and they are still fresh.
    pub fn fail_now(self, shared: Option<Boxed>) -> Option<Outcomes> {
        self.into_running().fail_now(shared)
    }

    /// Ends a load under `stale_if_error` or `error_ttl`. Gives the old values, if they may be
    /// served and a new read shows that nothing has invalidated them.
    pub fn fail(self, failure: Failure) -> BoxFuture<'static, Option<Outcomes>> {
        self.into_running().fail(failure)
    }

    /// Stores the value of a `set`, and says whether the store took it.
    pub(crate) async fn write(self, loaded: Loaded) -> bool {
        self.into_running().write(loaded).await
    }

    /// Stores what was loaded: one description for each of [`Self::indices`].
    pub(crate) fn finish(self, loaded: Vec<Loaded>) -> ReadyOrBoxed<Outcomes> {
        let mut running = self.into_running();
        // A quick load has only now got its timer.
        running.note_return();
        ReadyOrBoxed::later(running.finish(loaded))
    }

    /// Like [`Self::finish`], for a call with one key.
    pub(crate) fn finish_one(mut self, mut loaded: Loaded) -> ReadyOrBoxed<Outcomes> {
        if !matches!(self.stage(), Stage::Quick(quick) if quick.try_finish(&mut loaded)) {
            return self.finish(vec![loaded]);
        }
        self.0 = None;
        ReadyOrBoxed::ready([loaded.outcome.expect("only an error has none")].into())
    }
}

/// Those who wait for a quick load learn of its end as they would of any other's.
impl Drop for Load {
    fn drop(&mut self) {
        if let Some(Stage::Quick(quick)) = &self.0 {
            drop(quick.claim());
        }
    }
}

pin_project_lite::pin_project! {
    /// What [`Load::run`] returns.
    pub struct Body<'a, F> {
        #[pin]
        future: Option<F>,
        load: &'a mut Load,
    }

    impl<F> PinnedDrop for Body<'_, F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.future.is_some() {
                this.load.drop_body(&mut || this.future.set(None));
            }
        }
    }
}

impl<F: Future> Future for Body<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<F::Output> {
        let (mut this, mut output, waker) = (self.project(), Poll::Pending, task.waker());
        this.load.poll_body(waker, &mut || {
            output = this.future.as_mut().as_pin_mut().expect("it has not ended").poll(task);
            if output.is_ready() {
                this.future.set(None);
            }
            output.is_pending()
        });
        output
    }
}
