//! Lets the local tier serve a value that was read or loaded.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::clock::{Tick, millis, ticks};
use crate::engine::call::state::Call;
use crate::engine::model::outcome::Outcome;
use crate::entry::{Life, Millis};
use crate::key::Name;
use crate::local::{ChangeCount, Loading, LocalValue, Validity};

/// The conditions under which the tier gets a value.
pub(crate) struct LocalCopy<'a> {
    /// The names of its tags and dependencies.
    pub versions: &'a [Name],
    /// From before the store was asked.
    pub changes: ChangeCount,
    /// The moment at which the three times below were true.
    pub tick: Tick,
    pub age: Millis,
    pub fresh_for: Millis,
    /// How long until the store should be asked again, so that no early refresh is missed.
    pub recheck_in: Duration,
}

impl LocalCopy<'_> {
    pub fn is_needed_by(call: &Call) -> bool {
        (call.engine().properties.is_embedded || !call.policy.local.is_zero())
            && !call.counters.switched_off.load(SeqCst)
    }

    /// `payload` is that of the entry, and `drops_fence` says that nobody needs its fence any more.
    pub fn insert(
        &self,
        call: &Call,
        index: usize,
        outcome: &Outcome,
        payload: &[u8],
        drops_fence: bool,
    ) {
        let (engine, name) = (call.engine(), &call.keys[index].name);
        let mut kept = call.kept(None, 0);
        match outcome {
            Outcome::Error(_) => return,
            // The tier has the value already.
            _ if engine.properties.is_embedded => {
                return engine.tier.mark_validated(
                    name,
                    payload,
                    &kept,
                    self.validity(call),
                    drops_fence,
                );
            }
            Outcome::Absent => {}
            Outcome::Value(value) => {
                let Ok(footprint) = call.measure(value) else { return };
                (kept.value, kept.size) =
                    (Some((call.types.value.share)(value)), footprint.bytes());
            }
        }
        let now = millis(engine.clock.recent());
        let expires = now + self.fresh_for.min(millis(call.policy.local));
        let loading = Loading { ended_at: now.saturating_sub(self.age), expires, micros: 0 };
        engine.start_cleanup_task();
        engine.tier.insert(name, kept, loading, self.validity(call));
    }

    /// Makes a new entry in the embedded store. Says whether the tier has taken it.
    pub fn insert_entry(&self, call: &Call, kept: LocalValue<'_>, life: &Life) -> bool {
        call.engine().start_cleanup_task();
        call.engine().tier.insert(
            &call.keys[0].name,
            kept,
            Loading::from_life(life),
            self.validity(call),
        )
    }

    fn validity(&self, call: &Call) -> Validity<'_> {
        let (engine, mut span) = (call.engine(), Duration::from_millis(self.fresh_for));
        if !engine.properties.is_embedded {
            span = span.min(call.policy.local);
        }
        Validity {
            until: engine
                .clock
                .tick_within(self.tick, span)
                .min(self.tick + ticks(self.recheck_in)),
            versions: self.versions,
            seen: self.changes,
            has_own_signature: call.origin.is_manual() && call.origin.signature != 0,
        }
    }
}
