//! The invalidations that the store does not have yet.
//!
//! Up to its limit it holds them name by name. More are packed into the spill, and what that has no
//! room for is widened to sweeps.

use std::collections::{HashMap, HashSet, VecDeque};

use super::compressed_batch::{BYTES_PER_DELETE, COMPRESSED_BATCH_LEN, CompressedBatch};
use super::spill::Spill;
use crate::invalidation::target::{Sweep, Target};
use crate::key::{Group, KeySpace, Name};
use crate::store::layout::PendingCommit;

/// Tells a repeated invalidation from the one that a delivery under way has taken.
pub(crate) type Generation = u64;

/// Under a lower limit, a compressed batch that is unpacked would overflow the queue again.
const LOWEST_SPILLING_LIMIT: usize = 8 * COMPRESSED_BATCH_LEN;
/// How many names are remembered as swept ahead. Forgetting one costs a reload.
const MAX_SWEPT_AHEAD: usize = 200_000;

pub(crate) struct Queue {
    root: KeySpace,
    limit: usize,
    slot_of: fn(&str) -> usize,
    generation: Generation,
    targets: HashMap<Name, Queued>,
    /// The order of the targets that are ready, among names that no longer are.
    order: VecDeque<Name>,
    /// How many of the targets each group has.
    groups: HashMap<Group, usize>,
    spill: Spill,
    pub sweeps: HashMap<Sweep, Generation>,
    /// Names that the sweeps cover, and that have been made targets since.
    swept_ahead: HashSet<Name>,
}

struct Queued {
    target: Target,
    generation: Generation,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Ready,
    Taken,
    /// A shard that it needs is down.
    Blocked,
}

/// What became of a target that was taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeliveryResult {
    Delivered,
    Failed,
    Blocked,
}

impl Queue {
    pub fn new(root: KeySpace, limit: usize, slot_of: fn(&str) -> usize) -> Self {
        let (targets, order, groups, spill, sweeps, swept_ahead) = Default::default();
        Self {
            root,
            limit,
            slot_of,
            generation: 0,
            targets,
            order,
            groups,
            spill,
            sweeps,
            swept_ahead,
        }
    }

    pub fn len(&self) -> usize {
        self.targets.len() + self.spill.len + self.sweeps.len()
    }

    pub fn push(&mut self, target: Target) {
        self.insert(target);
        if self.targets.len() > self.limit {
            // What waits for a dead shard goes first, so that the others' names stay exact.
            self.make_room(true);
            if self.targets.len() > self.limit / 2 {
                self.make_room(false);
            }
        }
    }

    fn insert(&mut self, mut target: Target) {
        self.generation += 1;
        if let Some(queued) = self.targets.get_mut(&target.name) {
            target.pending_commit = target.pending_commit.and(queued.target.pending_commit);
            (queued.target, queued.generation) = (target, self.generation);
            return;
        }
        *self.groups.entry(self.root.group_of(&target.name)).or_default() += 1;
        self.order.push_back(target.name.clone());
        let queued = Queued { target, generation: self.generation, stage: Stage::Ready };
        self.targets.insert(queued.target.name.clone(), queued);
    }

    fn make_room(&mut self, are_blocked: bool) {
        let is_leaving =
            |_: &Name, queued: &mut Queued| (queued.stage == Stage::Blocked) == are_blocked;
        let mut leaving: Vec<Queued> =
            self.targets.extract_if(is_leaving).map(|(_, queued)| queued).collect();
        // A key then stands beside its neighbouring versions, which compress to next to nothing.
        leaving.sort_unstable_by_key(|queued| queued.generation);
        let leaving: Vec<Target> = leaving.into_iter().map(|queued| queued.target).collect();
        leaving.iter().for_each(|target| self.leave_group(&target.name));
        if !are_blocked {
            self.order.clear();
        }
        if self.limit < LOWEST_SPILLING_LIMIT {
            for target in leaving {
                self.swept_ahead.remove(self.root.owner_of(&target.name));
                self.widen_to(target.widened(&self.root));
            }
            return;
        }
        for targets in leaving.chunks(COMPRESSED_BATCH_LEN) {
            let compressed_batch = CompressedBatch::pack(targets.iter(), self.slot_of);
            self.spill.push(compressed_batch, are_blocked, &self.root);
        }
        self.bound_spill();
    }

    pub fn push_compressed_batch(&mut self, compressed_batch: CompressedBatch) {
        self.spill.push(compressed_batch, false, &self.root);
        self.bound_spill();
    }

    fn bound_spill(&mut self) {
        if self.spill.size > self.limit.saturating_mul(BYTES_PER_DELETE) {
            self.swept_ahead.clear();
            std::mem::take(&mut self.spill)
                .into_sweeps()
                .into_iter()
                .for_each(|sweep| self.widen_to(sweep));
        }
    }

    fn widen_to(&mut self, sweep: Sweep) {
        if self.sweeps.is_empty() {
            tracing::warn!(
                limit = self.limit,
                "too many undelivered invalidations: their whole templates will be cleared instead"
            );
        }
        self.generation += 1;
        self.sweeps.insert(sweep, self.generation);
    }

    pub fn push_sweep(&mut self, sweep: Sweep) {
        self.swept_ahead.retain(|name| !sweep.covers(name));
        self.generation += 1;
        self.sweeps.insert(sweep, self.generation);
    }

    pub fn append(&mut self, other: Self) {
        other.targets.into_values().for_each(|queued| self.push(queued.target));
        other
            .spill
            .into_compressed_batches()
            .for_each(|compressed_batch| self.push_compressed_batch(compressed_batch));
        other.sweeps.into_keys().for_each(|sweep| self.push_sweep(sweep));
    }

    /// Leaves an empty one in its place. What it returns is packed, for a long wait.
    pub fn take_all(&mut self) -> Self {
        if self.limit >= LOWEST_SPILLING_LIMIT && self.targets.len() > COMPRESSED_BATCH_LEN {
            self.make_room(true);
            self.make_room(false);
        }
        self.targets.shrink_to_fit();
        self.order.shrink_to_fit();
        self.swept_ahead = HashSet::new();
        let empty = Self {
            generation: self.generation,
            ..Self::new(self.root.clone(), self.limit, self.slot_of)
        };
        std::mem::replace(self, empty)
    }

    /// Whether the record may be one that a delivery from this queue has yet to end.
    ///
    /// A scan can take minutes. So a name that a sweep covers is *swept ahead*: it becomes a
    /// target, and once that is delivered, whatever is stored under it is newer than the sweep.
    pub fn affects(&mut self, name: &str) -> bool {
        if let Some(group) = self.root.as_group(name) {
            let is_pattern = self.root.parse_pattern(name).is_some();
            let is_covered_by = |sweep: &Sweep| {
                !is_pattern || sweep.covers_all_groups() || sweep.covers_pattern(name)
            };
            return self.sweeps.keys().any(is_covered_by)
                || self.spill.len > 0
                || self.groups.get(&group).is_some_and(|count| *count > 0);
        }
        let owner = self.root.owner_of(name);
        [name, owner].iter().any(|name| self.targets.contains_key(*name))
            || self.spill.may_hold(owner, self.slot_of)
            || self.sweep_ahead(owner)
    }

    /// False if there is no need.
    fn sweep_ahead(&mut self, name: &str) -> bool {
        if self.sweeps.is_empty() || self.swept_ahead.contains(name) {
            return false;
        }
        let covering = self.sweeps.keys().filter(|sweep| sweep.covers(name));
        let Some(sweep) = covering.max_by_key(|sweep| sweep.has_pending_commit) else {
            return false;
        };
        // An overflow would start the sweep anew, so these have room of their own.
        if self.targets.len() < self.limit.saturating_add(COMPRESSED_BATCH_LEN) {
            let pending_commit = if sweep.has_pending_commit {
                PendingCommit::LATE_COMMIT
            } else {
                PendingCommit::NONE
            };
            self.insert(Target {
                name: name.into(),
                kind: sweep.kind,
                template: sweep.template,
                pending_commit,
            });
            if self.swept_ahead.len() == MAX_SWEPT_AHEAD {
                self.swept_ahead.clear();
            }
            self.swept_ahead.insert(name.into());
        }
        true
    }

    /// The oldest targets that are ready. Each stays until it is [settled](Self::settle).
    pub fn take(&mut self, most: usize) -> Vec<(Target, Generation)> {
        // Only a few compressed batches at a time, even if they all have the same names: readers wait
        // meanwhile.
        for _ in 0..most.saturating_sub(self.order.len()).div_ceil(COMPRESSED_BATCH_LEN) {
            let Some(targets) = self.spill.pop(self.slot_of) else { break };
            targets.into_iter().for_each(|target| self.push(target));
        }
        let mut taken = Vec::new();
        while taken.len() < most
            && let Some(name) = self.order.pop_front()
        {
            if let Some(queued) =
                self.targets.get_mut(&name).filter(|queued| queued.stage == Stage::Ready)
            {
                queued.stage = Stage::Taken;
                taken.push((queued.target.clone(), queued.generation));
            }
        }
        taken
    }

    pub fn settle(&mut self, name: &Name, generation: Generation, get_result: DeliveryResult) {
        let Some(queued) = self.targets.get_mut(name).filter(|queued| queued.stage == Stage::Taken)
        else {
            return;
        };
        if get_result == DeliveryResult::Blocked {
            queued.stage = Stage::Blocked;
        } else if get_result == DeliveryResult::Failed || queued.generation != generation {
            queued.stage = Stage::Ready;
            self.order.push_back(name.clone());
        } else {
            self.targets.remove(name);
            self.leave_group(name);
        }
        if self.targets.is_empty() {
            self.targets.shrink_to(64);
            self.order.shrink_to(64);
        }
    }

    pub fn unblock(&mut self) {
        self.spill.unblock();
        for (name, queued) in
            self.targets.iter_mut().filter(|(_, queued)| queued.stage == Stage::Blocked)
        {
            queued.stage = Stage::Ready;
            self.order.push_back(name.clone());
        }
    }

    fn leave_group(&mut self, name: &str) {
        self.groups.entry(self.root.group_of(name)).and_modify(|count| *count -= 1);
    }

    pub fn swept(&mut self, sweep: &Sweep, generation: Generation) {
        if self.sweeps.get(sweep) == Some(&generation) {
            self.sweeps.remove(sweep);
        }
        if self.sweeps.is_empty() {
            self.swept_ahead = HashSet::new();
        }
    }
}
