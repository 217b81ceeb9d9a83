//! Short-lived copies of a hot entry on other shards.

use std::time::Duration;

use super::local_copy::LocalCopy;
use super::validate::{Hit, Moment, decode};
use crate::clock::millis;
use crate::engine::call::state::Call;
use crate::engine::model::origin::instances_match;
use crate::entry::{Body, Head, Millis};
use crate::key::Name;
use crate::random;
use crate::store::{Answer, Op};

const MAX_LAG: Duration = Duration::from_secs(1);
/// That second, less a margin for the error in our estimate of the shard's clock.
const COPY_LIFE: Millis = 950;

/// A copy that was missing, and its shard's time then, which is before the entry was read.
pub(crate) struct MissingCopy {
    name: Name,
    now: Millis,
}

/// Reads one of the copies of the call's key. `None` if the call cannot use copies.
pub(crate) async fn read_copy(call: &Call) -> Option<Result<Hit, MissingCopy>> {
    let ([key], before) = (&call.keys[..], Moment::now(call)) else { return None };
    // Another process may have made a copy just before a queued invalidation was delivered.
    if !call.is_plain() || call.backlog().had_queue_within(MAX_LAG) {
        return None;
    }
    let (store, copies) = (&call.engine().store, call.policy.copies);
    let hash_tag =
        store.copy_slot(&key.name, (random::fraction() * copies as f64) as usize, copies)?;
    let name = call.cache.space.copy(&key.name, hash_tag);
    let answer = store.one(&name, Op::Read).await.ok()?;
    let Answer::Record(_, now) = answer else { return None };
    // The deadline is checked from both sides, in case the shard's clock has been set back.
    let live =
        answer.entry().filter(|(head, ..)| head.until > now && head.until - now <= COPY_LIFE);
    let hit = live.and_then(|(head, body, _)| {
        let body =
            Body::parse(body).filter(|body| instances_match(body.instance, call.instance))?;
        let (outcome, age) = (decode(call, &key.name, &body)?, body.life.age(now));
        if LocalCopy::is_needed_by(call) {
            let local = LocalCopy {
                versions: &body.version_names().collect::<Vec<_>>(),
                changes: before.snapshot.changes,
                tick: before.tick,
                age,
                // Its invalidation may have been announced already, so it ends with the copy.
                fresh_for: head.until - now,
                recheck_in: Duration::MAX,
            };
            local.insert(call, 0, &outcome, body.payload, false);
        }
        Some(Hit { outcome, age, is_expired: false, provenance: None, record: None })
    });
    Some(hit.ok_or(MissingCopy { name, now }))
}

impl MissingCopy {
    /// Copies the record of a fresh hit.
    pub fn fill(self, call: &Call, record: &Answer) {
        let Some((head, body, now)) = record.entry() else { return };
        let Some(body) = Body::parse(body) else { return };
        let recheck_in = call.policy.recheck_in(&body.life, now, head.is_being_refreshed(now));
        let until = self.now + millis(recheck_in).min(COPY_LIFE);
        let record = body.record(Head { until, ..Head::default() });
        drop(call.engine().store.send(vec![(self.name, Op::Put { record, until })]));
    }
}
