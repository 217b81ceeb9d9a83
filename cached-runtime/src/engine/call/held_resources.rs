//! What a call holds that others may wait for: flights, locks, and a permit or a place in line.
//!
//! It lies outside the call's future, so that it can be taken from one that is no longer polled.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, ready};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::state::Call;
use crate::engine::singleflight::permits::{Permit, Permits};
use crate::engine::singleflight::wait_graph::Owner;
use crate::store::Op;

pub(crate) struct HeldResources {
    pub owner: Owner,
    pub call: Arc<Call>,
    is_holding: AtomicBool,
    has_asked_for_lock: AtomicBool,
    permit: Mutex<PermitState>,
}

#[derive(Default)]
enum PermitState {
    #[default]
    None,
    /// The semaphore gives a permit to the first in line, whether that one is polled or not.
    InLine(BoxFuture<'static, Permit>),
    Held(#[expect(dead_code, reason = "it is only dropped")] Permit),
}

impl HeldResources {
    pub fn new(owner: Owner, call: Arc<Call>) -> Self {
        Self {
            owner,
            call,
            is_holding: false.into(),
            has_asked_for_lock: false.into(),
            permit: Mutex::default(),
        }
    }

    /// Whether it has held anything so far.
    pub fn is_holding(&self) -> bool {
        self.is_holding.load(SeqCst)
    }

    pub fn note_flight(&self) {
        self.is_holding.store(true, SeqCst);
    }

    pub fn note_lock(&self) {
        self.is_holding.store(true, SeqCst);
        self.has_asked_for_lock.store(true, SeqCst);
    }

    pub fn has_asked_for_lock(&self) -> bool {
        self.has_asked_for_lock.load(SeqCst)
    }

    /// The permits that it still needs one of. A function's calls to itself run on the permit of
    /// the outermost.
    pub fn missing_permit(&self) -> Option<Permits> {
        let (call, engine) = (&*self.call, self.call.engine());
        let (limit, function) = (call.policy.max_loads?, call.origin.function);
        if self.has_permit() || call.enclosing_loads().any(|load| load.function == Some(function)) {
            return None;
        }
        let permits = engine.permits.get_permits(function, limit, &engine.wait_graph);
        self.is_holding.store(true, SeqCst);
        let Some(permit) = permits.try_take(self.owner) else { return Some(permits) };
        *self.permit.lock() = PermitState::Held(permit);
        None
    }

    fn has_permit(&self) -> bool {
        matches!(*self.permit.lock(), PermitState::Held(_))
    }

    /// Ends once it has a permit, or has lost its place. After a wait that is given up, call
    /// [`Self::give_up_permit`].
    pub async fn acquire_permit(&self, permits: Permits) {
        *self.permit.lock() = PermitState::InLine(Box::pin(permits.take(self.owner)));
        poll_fn(|task| {
            let mut state = self.permit.lock();
            if let PermitState::InLine(permit) = &mut *state {
                *state = PermitState::Held(ready!(permit.as_mut().poll(task)));
            }
            Poll::Ready(())
        })
        .await;
    }

    pub fn give_up_permit(&self) {
        if self.call.policy.max_loads.is_some() {
            let state = std::mem::take(&mut *self.permit.lock());
            drop(state);
        }
    }

    /// Lets others take over. The call keeps its fences, so it can still fill if it goes on.
    pub fn forfeit(&self) {
        let (engine, names) = (self.call.engine(), self.call.keys.iter().map(|key| &key.name));
        if self.has_asked_for_lock() {
            let release = Op::Release { owner: self.owner, back_off: 0, has_failed: false };
            engine.unlocker.release_unawaited(
                names.clone().map(|name| (name.clone(), release.clone())).collect(),
            );
        }
        engine.flights.abandon(self.owner, names);
        self.give_up_permit();
    }
}
