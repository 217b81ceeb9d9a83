//! A load on the embedded store that puts its claim off.
//!
//! A body that takes a microsecond would spend ten times that in the protocol. So while a function's
//! loads are quick, the count of changes stands in for the fence, and a plain value goes straight
//! into the tier. If anything else happens, such as a wait, an error or a cached call in the body,
//! the load makes its claim then, and goes on like any other.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;

use super::running::{LoadParts, Running, note_load};
use crate::clock::{COARSE_LAG, Tick, millis, span_of};
use crate::engine::call::active_load::ActiveLoad;
use crate::engine::call::context::Context;
use crate::engine::call::state::Call;
use crate::engine::call::task_local::LazyContext;
use crate::engine::call::watchdog::Watched;
use crate::engine::claim::claims::{Claims, Urgency};
use crate::engine::fill::entry_draft::{Ending, Lifetime};
use crate::engine::fill::loaded::Loaded;
use crate::engine::model::policy::Ttls;
use crate::engine::read::local_copy::LocalCopy;
use crate::engine::read::misses::{Miss, Misses};
use crate::engine::singleflight::wait_graph::Owner;
use crate::entry::Life;
use crate::local::ChangeCount;
use crate::random;
use crate::stats::Count;

pub(crate) struct QuickLoad {
    pub call: Arc<Call>,
    pub ttls: Ttls,
    owner: Owner,
    /// From before the store was found to have nothing about the key.
    seen: ChangeCount,
    began: Tick,
    /// What the function's last timed load took.
    usual_time: Duration,
    /// Made once the body asks for it.
    context: OnceLock<Arc<Context>>,
}

impl QuickLoad {
    /// Gives the call back unless it is for one key that nothing but a write to it can end, and
    /// that nobody has or is loading.
    pub fn begin(call: Arc<Call>) -> Result<Self, Arc<Call>> {
        let (engine, policy) = (call.engine(), &call.policy);
        let (Some(usual_time), [key]) = (call.counters.quick_load_time(), &call.keys[..]) else {
            return Err(call);
        };
        let is_plain = key.tags.is_empty()
            && policy.result_tags.is_empty()
            && policy.max_loads.is_none()
            && policy.stale_if_error.is_zero()
            && !policy.loads_in_background
            && call.types.decode_error.is_none()
            && call.filter.is_none()
            && call.is_plain();
        let (before, owner) = (call.backlog().snapshot(), random::nonce());
        if !is_plain
            || before.had_queue
            || !engine.flights.lead_quickly(&key.name, owner, before.changes)
        {
            return Err(call);
        }
        // Asked as the leader, so that no other load can have filled it since.
        if !engine.store.is_vacant(&key.name) {
            engine.flights.end_quickly(owner);
            return Err(call);
        }
        call.count(0, Count::Misses);
        let (seen, began) = (before.changes, engine.clock.tick());
        Ok(Self {
            call,
            ttls: Ttls::default(),
            owner,
            seen,
            began,
            usual_time,
            context: OnceLock::new(),
        })
    }

    /// Reading the precise clock twice would take a fifth of the time.
    fn took(&self, now: Tick) -> Duration {
        let passed = span_of(now.saturating_sub(self.began));
        if !passed.is_zero() {
            self.call.counters.time_next_load();
        }
        if passed > COARSE_LAG { passed } else { self.usual_time }
    }

    /// Stores the value if it is plain and no write has raced it. Only then is the load over.
    pub fn try_finish(&self, loaded: &mut Loaded) -> bool {
        let (call, engine) = (&*self.call, self.call.engine());
        if self.context.get().is_some() || !loaded.keep || loaded.deadline.is_some() {
            return false;
        }
        let (tick, now) = engine.clock.tick_and_recent();
        let ending =
            Ending { ttls: self.ttls, took: self.took(tick), is_private: false, now, tick };
        let Some(kept) = loaded.plain_value(call) else { return false };
        let (Lifetime { fresh_for, .. }, size) =
            (Lifetime::new(call, loaded, &ending, None), kept.size);
        let life =
            Life { loaded_at: millis(now), fresh_for, grace: 0, load_micros: ending.load_micros() };
        let recheck_in = call.policy.recheck_in(&life, life.loaded_at, false);
        let copy =
            LocalCopy { versions: &[], changes: self.seen, tick, age: 0, fresh_for, recheck_in };
        if fresh_for == 0 || !copy.insert_entry(call, kept, &life) {
            return false;
        }
        // Any callers that wait read again, and find it.
        engine.flights.end_quickly(self.owner);
        note_load(call, ending.took, true);
        call.counters.stored(size);
        true
    }

    /// Makes the claim. Its fence covers the load so far only if the key has not changed.
    pub fn claim(&self) -> Box<Running> {
        let (call, engine) = (&self.call, self.call.engine());
        let is_unchanged = || engine.tier.changes.unchanged(self.seen, call.keys[0].names());
        let leader = engine.flights.slow_down(self.owner);
        let mut misses = Misses::new(call.clone(), vec![Miss { leader, ..Miss::unread(0, true) }]);
        let mut claims = Claims::new(call.clone(), Watched::with_owner(self.owner, call.clone()));
        claims.held_resources.note_flight();
        if is_unchanged() {
            // The embedded store answers at once. Without an answer, the load has no fence.
            _ = claims.claim(&mut misses, Urgency::Normal).now_or_never();
        }
        claims.add_unfenced(misses.list);
        if !is_unchanged() {
            claims.give_up_fences();
        }
        let (context, took) = (self.context.get(), self.took(engine.clock.tick()));
        let active = context.and_then(|context| context.load.clone());
        let parts = LoadParts { outcomes: misses.outcomes, active, took, ..LoadParts::default() };
        let mut running = Running::start(claims, parts);
        running.ttls = self.ttls;
        running
    }
}

impl LazyContext for QuickLoad {
    fn context(&self) -> &Arc<Context> {
        self.context.get_or_init(|| {
            let (call, keys) = (&*self.call, vec![self.call.keys[0].name.clone()]);
            let load = ActiveLoad { keys, has_lock: call.policy.lock, ..call.new_load(self.owner) };
            call.context_of_body(Some(Arc::new(load)))
        })
    }
}
