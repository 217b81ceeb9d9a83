//! What a `refresh` or a `set` has to delete besides storing its value.

use std::collections::HashSet;
use std::sync::Arc;

use crate::engine::call::active_load::Reload;
use crate::engine::call::leases::LEASED_TTL;
use crate::engine::call::state::Call;
use crate::engine::call::versions::{token_in, version_job};
use crate::engine::model::dependencies::Dependencies;
use crate::entry::Token;
use crate::invalidation::{Deferred, Delivery, Pending};
use crate::key::Name;
use crate::random;
use crate::store::{Answer, Claim, Intent, Op, Reply};

/// Dropping it deletes the keys, since their new values were not stored.
pub(crate) struct Replacement {
    /// The keys, and their neighbouring versions.
    pub deletes: Pending,
    /// The `refresh` that awaits the deletes of a load that is dropped.
    pub scope: Option<Arc<Deferred>>,
    pub reload: Option<Arc<Reload>>,
    /// A `set` that is overtaken leaves the key to the later writer.
    pub is_set: bool,
}

/// What the store made of one fill.
#[derive(Clone, Copy)]
pub(crate) enum Filled {
    /// Under this fence.
    Stored(Token),
    /// The fence had changed. This is the checksum of the body that it was to replace.
    Overtaken(u64),
    No,
}

impl Replacement {
    /// Leaves out keys that are not reloaded after all.
    pub fn spare(&mut self, keys: &HashSet<&Name>) {
        self.deletes.targets.retain(|target| !keys.contains(&target.name));
    }

    /// Deletes the neighbouring versions of all keys, the keys that were not stored, and the
    /// versions of those that were. A version goes after the fill:
    /// 1. were it deleted first,
    /// 2. a body could make a new version and read the old entry,
    /// 3. and the fill would leave that body's value in place.
    pub async fn finish(mut self, call: &Call, fills: &[(usize, Filled)], failovers: u64) {
        let mut replaced = HashSet::new();
        for &(index, filled) in fills {
            let key = &call.keys[index].name;
            let is_replaced = match filled {
                Filled::Stored(_) => true,
                Filled::Overtaken(old) if self.is_set => drop_body(call, key, old).await,
                Filled::Overtaken(_) | Filled::No => false,
            };
            replaced.extend(is_replaced.then_some(key));
        }
        let mut deletes = self.deletes.take();
        for target in deletes.targets.iter_mut().filter(|target| replaced.contains(&target.name)) {
            *target = call.engine().invalidator.replaced(target.clone(), failovers);
        }
        let delivery = deletes.finish().await;
        if call.is_tracked() {
            let versions = if delivery == Delivery::Delivered {
                new_versions(call, fills).await
            } else {
                None
            };
            call.record_versions(&Dependencies::from_versions(versions));
        }
    }
}

/// Ends the old value, and leaves the fence of the writer that has come since. That one may be
/// slow, or no more than a command that was sent twice. Says whether the store has answered.
async fn drop_body(call: &Call, key: &Name, checksum: u64) -> bool {
    let claim = Claim {
        owner: random::nonce(),
        lease: 0,
        ttl: LEASED_TTL,
        seen: Some(checksum),
        expects_nothing: false,
        intent: Intent::Load,
        waits: false,
    };
    call.engine().store.one(key, Op::Claim(claim)).await.is_ok()
}

/// The keys' new versions, which stand for the reloaded values only if no writer has come since.
/// The fences show that, and so they are read after the versions.
async fn new_versions(call: &Call, fills: &[(usize, Filled)]) -> Option<Vec<(Name, Token)>> {
    let (mut jobs, mut expected) = (Vec::new(), Vec::new());
    for (index, filled) in fills {
        let Filled::Stored(fence) = filled else { return None };
        let key = &call.keys[*index].name;
        let version = call.cache.space.version_of(key);
        jobs.extend([version_job(&version, LEASED_TTL), (key.clone(), Op::ReadAfter)]);
        expected.push((version, fence));
    }
    let replies = call.engine().store.send(jobs).await;
    let version_of = |((name, fence), replies): ((Name, &Token), &[Reply; 2])| {
        let (head, ..) = replies[1].as_ref().ok().and_then(Answer::entry)?;
        (head.fence == *fence).then_some((name, token_in(&replies[0])?))
    };
    expected.into_iter().zip(replies.as_chunks().0).map(version_of).collect()
}

impl Drop for Replacement {
    fn drop(&mut self) {
        self.deletes.take().finish_later(self.scope.as_ref());
        if let Some(reload) = &self.reload {
            reload.end();
        }
    }
}
