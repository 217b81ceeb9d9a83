//! The keys that a read has left unanswered, beside the outcomes of the others.

use std::sync::Arc;

use super::copies::read_copy;
use super::fetch::read;
use super::filter::refusals;
use super::validate::{Hit, Old};
use crate::engine::call::state::Call;
use crate::engine::call::versions;
use crate::engine::model::dependencies::Provenance;
use crate::engine::model::observed::Observed;
use crate::engine::model::outcome::{Outcome, Outcomes};
use crate::engine::model::policy::Freshness;
use crate::engine::singleflight::flights::Leader;
use crate::engine::singleflight::wait_graph::Owner;
use crate::entry::Head;
use crate::stats::Count;

pub(crate) struct Misses {
    pub call: Arc<Call>,
    /// Those of the keys that are not answered yet are `Absent`.
    pub outcomes: Outcomes,
    pub list: Vec<Miss>,
}

#[derive(Default)]
pub(crate) struct Miss {
    /// Of its key in the call.
    pub index: usize,
    /// `None` if the store did not answer, or cannot be believed about this key.
    pub observed: Option<Observed>,
    pub old: Option<Box<Old>>,
    pub leader: Option<Leader>,
    /// How often the entry changed between a read and the claim.
    pub conflicts: u8,
    /// How many loads in a row, in any process, it has waited for that had nothing to share.
    pub failures: u8,
    /// The last of those in this process. Its lock may outlast its flight, and must not count
    /// again.
    pub failed_leader: Owner,
    /// How often the lock has changed hands while it waited.
    pub handovers: u8,
    /// The head as it was when the last wait for the lock began.
    pub awaited: Option<Box<Head>>,
    /// See [`Call::is_written`]. It then has no `observed`, and takes part in no flight.
    pub is_written: bool,
    /// Whether the statistics have it, as a hit or as a miss.
    pub is_counted: bool,
}

impl Miss {
    /// For a key that is claimed without a read.
    pub fn unread(index: usize, is_counted: bool) -> Self {
        Self { index, observed: Some(Observed::default()), is_counted, ..Self::default() }
    }

    /// Whether it has a value that it may return rather than wait.
    pub fn need_not_wait(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old.spares_waiting())
    }

    /// Whether its load is one that nobody needs yet.
    pub fn is_refresh(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old.freshness != Freshness::Fallback)
    }

    /// Takes the head that a claim has found.
    pub fn note_head(&mut self, head: &Head) {
        let Some(awaited) =
            self.awaited.take().filter(|awaited| awaited.owner != self.failed_leader)
        else {
            return;
        };
        self.handovers = self.handovers.saturating_add((head.owner != awaited.owner).into());
        if head.fence == awaited.fence {
            // The count wraps around, and a fill sets it back.
            let more = head.failures.wrapping_sub(awaited.failures).cast_signed().max(0);
            self.failures = self.failures.saturating_add(more.cast_unsigned());
        }
    }

    /// Ends its flight without a result, and tells the followers of the failures so far.
    pub fn send_followers_away(&mut self) {
        self.leader.take().into_iter().for_each(|leader| leader.fail(self.failures));
    }

    pub fn count(&mut self, call: &Call, count: Count) {
        if !std::mem::replace(&mut self.is_counted, true) {
            call.count(self.index, count);
        }
    }

    /// Counts a key that is loaded or waited for.
    pub fn count_unserved(&mut self, call: &Call) {
        self.count(call, if self.is_refresh() { Count::StoreHits } else { Count::Misses });
    }
}

impl Misses {
    pub fn new(call: Arc<Call>, list: Vec<Miss>) -> Self {
        Self { outcomes: call.keys.iter().map(|_| Outcome::Absent).collect(), call, list }
    }

    /// Reads keys for the first time, and adds those that are not hits.
    pub async fn read_first(&mut self, indices: &[usize]) {
        let Self { call, outcomes, list } = self;
        let mut missing_copy = None;
        if call.policy.copies > 1 && call.audit.is_none() {
            match Box::pin(read_copy(call)).await {
                Some(Ok(hit)) => {
                    call.count(0, Count::CopyHits);
                    return outcomes[0] = serve(call, hit, "copy_hit");
                }
                other => missing_copy = other.and_then(Result::err),
            }
        }
        read(call, indices, true, |position, result| match result {
            Ok(hit) => {
                if let Some((copy, record)) = missing_copy.take().zip(hit.record.as_ref()) {
                    copy.fill(call, record);
                }
                call.count(indices[position], Count::StoreHits);
                outcomes[indices[position]] = serve(call, hit, "hit");
            }
            Err(finding) => {
                call.counters
                    .add(Count::EndedByDependencies, finding.is_ended_by_dependency.into());
                let (index, observed, old) = (indices[position], finding.observed, finding.old);
                list.push(Miss {
                    index,
                    observed,
                    old,
                    is_written: finding.is_written,
                    ..Miss::default()
                });
            }
        })
        .await;
    }

    /// Reads the misses again, and answers those that have become hits.
    pub async fn read_again(&mut self) {
        let indices: Vec<usize> = self.list.iter().map(|miss| miss.index).collect();
        let mut earlier: Vec<Option<Miss>> = self.list.drain(..).map(Some).collect();
        let call = self.call.clone();
        read(&call, &indices, false, |position, result| {
            let miss = earlier[position].take().expect("each key has one verdict");
            match result {
                Ok(hit) => self.serve(miss, hit),
                Err(found) if found.is_written || miss.is_written => self.list.push(Miss {
                    observed: None,
                    old: None,
                    leader: None,
                    is_written: true,
                    ..miss
                }),
                Err(found) => {
                    self.list.push(Miss { observed: found.observed, old: found.old, ..miss })
                }
            }
        })
        .await;
    }

    /// Reads keys again after a load has failed or is late, and settles for any valid value.
    pub async fn recover(
        call: Arc<Call>,
        outcomes: Outcomes,
        indices: Vec<usize>,
    ) -> Option<Outcomes> {
        let list = indices.into_iter().map(|index| Miss::unread(index, true)).collect();
        let mut misses = Self { call, outcomes, list };
        misses.read_again().await;
        misses.list.iter().all(|miss| miss.old.is_some()).then(|| {
            misses.serve_old_where(|_| true);
            misses.outcomes
        })
    }

    /// Answers `None` for the ids that a loaded filter has never seen.
    pub async fn ask_filter(&mut self) {
        let call = self.call.clone();
        let Some(filter) = &call.filter else { return };
        let id_of = |miss: &Miss| {
            call.keys[miss.index].id.as_deref().copied().filter(|_| miss.old.is_none())
        };
        let ids: Vec<_> = self.list.iter().filter_map(id_of).collect();
        if ids.is_empty() {
            return;
        }
        let mut provenance = Provenance::default();
        if call.is_tracked() {
            // As with an entry, the versions come first.
            let tags = self.list.iter().flat_map(|miss| call.keys[miss.index].tags.iter().cloned());
            let space = &call.cache.space;
            let inserts =
                [space.version_of(filter)].into_iter().chain(space.outer_insert_versions(filter));
            let names: Vec<_> = tags.chain(inserts).collect();
            provenance.own = versions::fetch(&call, &names).await;
        }
        let refused = refusals(&call.cache, filter, &ids).await;
        if !refused.contains(&true) {
            return;
        }
        call.record_dependency(&provenance);
        let mut refused = refused.into_iter();
        let is_refused = |miss: &mut Miss| id_of(miss).is_some() && refused.next() == Some(true);
        for mut miss in self.list.extract_if(.., is_refused) {
            miss.count(&call, Count::BloomRefusals);
            call.trace("bloom", None);
        }
    }

    /// Answers the misses that have an old value and are `predicate`.
    pub fn serve_old_where(&mut self, predicate: impl Fn(&Miss) -> bool) {
        let chosen = self.list.extract_if(.., |miss| miss.old.is_some() && predicate(miss));
        chosen.collect::<Vec<_>>().into_iter().for_each(|miss| self.serve_old(miss));
    }

    pub fn serve_old(&mut self, mut miss: Miss) {
        if let Some(old) = miss.old.take() {
            self.serve(miss, old.hit);
        }
    }

    pub fn count_unserved(&mut self) {
        self.list.iter_mut().for_each(|miss| miss.count_unserved(&self.call));
    }

    fn serve(&mut self, mut miss: Miss, hit: Hit) {
        if self.call.is_detached {
            return self.call.trace("refresh_skipped", None);
        }
        miss.count(&self.call, Count::StoreHits);
        self.outcomes[miss.index] = serve(&self.call, hit, "hit");
    }
}

/// All that goes with a hit, but for counting it as one.
pub(crate) fn serve(call: &Call, hit: Hit, label: &'static str) -> Outcome {
    if hit.is_expired {
        call.counters.bump(Count::StaleHits);
    }
    if !matches!(hit.outcome, Outcome::Value(_)) {
        call.counters.bump(Count::NegativeHits);
    }
    if let Some(provenance) = &hit.provenance {
        call.record_dependency(provenance);
    }
    call.trace(if hit.is_expired { "stale" } else { label }, Some(hit.age));
    hit.outcome
}
