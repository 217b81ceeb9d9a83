//! Asks a Bloom filter about ids.
//!
//! An insert outside a partition cannot know whose row it is for, so it deletes a version. A
//! tenant's filter refuses only while those versions are the ones in its *snapshot*, which its
//! rebuild wrote.

use std::time::Duration;

use crate::clock::millis;
use crate::engine::call::handle::Handle;
use crate::engine::call::versions::{tokens_in, version_job};
use crate::key::Name;
use crate::store::layout::IdHash;
use crate::store::{Answer, Op, Unavailable};

fn get_snapshot_name(filter: &str) -> Name {
    [filter, ":witness"].concat().into()
}

/// For each id, whether it has certainly never been inserted.
pub(crate) async fn refusals(cache: &Handle, filter: &Name, ids: &[IdHash]) -> Vec<bool> {
    let (backlog, outer) =
        (cache.engine.invalidator.backlog(), cache.space.outer_insert_versions(filter));
    let mut jobs: Vec<_> = ids.iter().map(|id| (filter.clone(), Op::TestId(*id))).collect();
    if !outer.is_empty() {
        jobs.push((get_snapshot_name(filter), Op::Read));
        jobs.extend(outer.iter().map(|version| (version.clone(), Op::Read)));
    }
    let before = backlog.snapshot();
    let replies = cache.engine.store.send(jobs).await;
    let (tests, snapshot_versions) = replies.split_at(ids.len());
    let is_current = match snapshot_versions {
        [] => true,
        [Ok(Answer::Record(snapshot, _)), versions @ ..] => {
            tokens_in(versions).is_some_and(|tokens| tokens.as_flattened() == &snapshot[..])
        }
        _ => false,
    };
    let is_trusted = is_current
        && !backlog
            .has_pending_invalidation(before, outer.iter().chain([filter]).map(|name| &**name));
    tests.iter().map(|reply| is_trusted && *reply == Ok(Answer::No)).collect()
}

/// Taken before a rebuild resets the filter, and stored once it has loaded it.
pub(crate) struct FilterVersionSnapshot(Option<(Name, Op)>);

impl FilterVersionSnapshot {
    pub async fn take(
        cache: &Handle,
        filter: &Name,
        max_age: Duration,
    ) -> Result<Self, Unavailable> {
        let (outer, ttl) = (cache.space.outer_insert_versions(filter), millis(max_age).max(1));
        if outer.is_empty() {
            return Ok(Self(None));
        }
        let name = get_snapshot_name(filter);
        // The read is for the store's time.
        let jobs = [(name.clone(), Op::Read)]
            .into_iter()
            .chain(outer.iter().map(|version| version_job(version, ttl)));
        let replies = cache.engine.store.send(jobs.collect()).await;
        let (Ok(Answer::Record(_, now)), Some(tokens)) = (&replies[0], tokens_in(&replies[1..]))
        else {
            return Err(Unavailable);
        };
        Ok(Self(Some((name, Op::Put { record: tokens.concat(), until: now + ttl }))))
    }

    pub async fn store(self, cache: &Handle) -> Result<(), Unavailable> {
        let Some((name, put)) = self.0 else { return Ok(()) };
        cache.engine.store.one(&name, put).await.map(drop)
    }
}
