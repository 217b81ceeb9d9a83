//! Compares an audited body's values with the cached ones, and invalidates those that differ.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::call::audit::{Audit, get_entry_identity};
use crate::engine::call::state::Call;
use crate::engine::call::versions;
use crate::engine::fill::loaded::Loaded;
use crate::engine::model::outcome::{Outcome, Outcomes};
use crate::entry::{Body, Token};
use crate::invalidation::Target;
use crate::stats::Count;
use crate::store::{Answer, Op};

/// How long an invalidation has to explain a difference.
const GRACE: Duration = Duration::from_secs(1);

impl Audit {
    /// Compares what the body has loaded with the hits, whose outcomes are in `cached`.
    pub fn compare(&self, call: &Arc<Call>, loaded: &[Loaded], cached: &Outcomes) {
        let digest = |outcome: &Outcome| match outcome {
            Outcome::Value(value) => {
                (call.types.value.summary)(value, false).map(|summary| Some(summary.digest))
            }
            Outcome::Absent => Some(None),
            Outcome::Error(_) => None,
        };
        for (&(index, entry), loaded) in
            self.hits.lock().iter().zip(loaded).filter(|(_, loaded)| loaded.keep)
        {
            let Some((old, new)) =
                digest(&cached[index]).zip(loaded.outcome.as_ref().and_then(digest))
            else {
                continue;
            };
            call.counters.bump(Count::Audits);
            if old != new {
                call.engine().clock.spawn(confirm(call.clone(), index, entry));
            }
        }
    }
}

async fn confirm(call: Arc<Call>, index: usize, entry: (Token, u64)) {
    let (engine, key) = (call.engine(), &call.keys[index].name);
    engine.clock.sleep(GRACE).await;
    let (before, reply) = (call.backlog().snapshot(), engine.store.one(key, Op::Read).await);
    let body =
        reply.as_ref().ok().and_then(Answer::entry).and_then(|(_, body, _)| Body::parse(body));
    let Some(body) = body.filter(|_| get_entry_identity(&reply) == Some(entry)) else { return };
    let names = || body.versions.iter().map(|(name, _)| *name).chain([&**key]);
    let is_valid = versions::check(&engine.store, &body).await == Some(true)
        && !call.backlog().has_pending_invalidation(before, names());
    if is_valid {
        call.counters.differed(call.origin.function);
        engine.invalidator.invalidate(vec![Target::entry(key.clone(), call.origin.template)]).await;
    }
}
