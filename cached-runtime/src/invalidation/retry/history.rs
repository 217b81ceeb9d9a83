//! Recently delivered invalidations, which a failover could lose.

use std::collections::{HashMap, VecDeque};

use std::time::Duration;

use super::compressed_batch::{BYTES_PER_DELETE, COMPRESSED_BATCH_LEN, CompressedBatch};
use super::queue::Queue;

use crate::invalidation::target::{Sweep, Target};
use crate::key::KeySpace;
use crate::store::SlotSet;

/// Each part has the time of its last delivery.
pub(crate) struct History {
    root: KeySpace,
    window: Duration,
    slot_of: fn(&str) -> usize,
    newest: VecDeque<(Target, Duration)>,
    compressed_batches: VecDeque<(CompressedBatch, Duration)>,
    /// From the moments before a shard went down. They stay for as long as it may be replaced.
    kept: VecDeque<(CompressedBatch, Duration)>,
    /// The last outage that compressed batches were kept for.
    outage: Option<u64>,
    /// Clears, and the templates of what did not fit.
    sweeps: HashMap<Sweep, Duration>,
    size: usize,
    largest_size: usize,
}

impl History {
    pub fn new(root: KeySpace, window: Duration, limit: usize, slot_of: fn(&str) -> usize) -> Self {
        let (newest, compressed_batches, kept, sweeps) = Default::default();
        let largest_size = limit.saturating_mul(BYTES_PER_DELETE);
        Self {
            root,
            window,
            slot_of,
            newest,
            compressed_batches,
            kept,
            outage: None,
            sweeps,
            size: 0,
            largest_size,
        }
    }

    pub fn push(&mut self, target: &Target, now: Duration) {
        if self.window.is_zero() {
            return;
        }
        self.newest.push_back((target.clone(), now));
        if self.newest.len() == COMPRESSED_BATCH_LEN {
            self.pack_newest();
        }
    }

    pub fn push_sweep(&mut self, sweep: Sweep, time: Duration) {
        if !self.window.is_zero() {
            let latest = self.sweeps.entry(sweep).or_default();
            *latest = time.max(*latest);
        }
    }

    fn pack_newest(&mut self) {
        let Some(&(_, time)) = self.newest.back() else { return };
        let compressed_batch =
            CompressedBatch::pack(self.newest.iter().map(|(target, _)| target), self.slot_of);
        self.newest.clear();
        self.size += compressed_batch.size();
        self.compressed_batches.push_back((compressed_batch, time));
        while self.size > self.largest_size
            && let Some((oldest, time)) =
                self.kept.pop_front().or_else(|| self.compressed_batches.pop_front())
        {
            self.size -= oldest.size();
            oldest.widened(&self.root.clone()).for_each(|sweep| self.push_sweep(sweep, time));
        }
    }

    pub fn has_old(&self, now: Duration) -> bool {
        let compressed_batches = [&self.kept, &self.compressed_batches]
            .into_iter()
            .filter_map(|all| Some(&all.front()?.1));
        let oldest =
            self.newest.front().map(|(_, time)| time).into_iter().chain(compressed_batches);
        oldest.chain(self.sweeps.values()).any(|time| *time + self.window < now)
    }

    /// `outage` tells one state of the shards from another, while any of them is down.
    pub fn forget_old(&mut self, now: Duration, outage: Option<u64>) {
        let window = self.window;
        let is_old = |time: &Duration| *time + window < now;
        if outage.is_some() && outage != self.outage {
            self.pack_newest();
            self.kept.append(&mut self.compressed_batches);
        }
        self.outage = outage;
        if outage.is_none() {
            std::mem::take(&mut self.kept)
                .into_iter()
                .rev()
                .for_each(|kept| self.compressed_batches.push_front(kept));
            self.sweeps.retain(|_, time| !is_old(time));
        }
        let old = self.newest.partition_point(|(_, time)| is_old(time));
        self.newest.drain(..old);
        let old = self.compressed_batches.partition_point(|(_, time)| is_old(time));
        self.size -= self
            .compressed_batches
            .drain(..old)
            .map(|(compressed_batch, _)| compressed_batch.size())
            .sum::<usize>();
    }

    /// Moves what was delivered to the slots in the window before `last_seen`, and since, into the
    /// queue. False if nothing was delivered then, to any slot.
    pub fn replay_into(&mut self, queue: &mut Queue, last_seen: Duration, slots: &SlotSet) -> bool {
        let (is_recent, mut has_any) = (|time: Duration| time + self.window >= last_seen, false);
        for (sweep, _) in self.sweeps.extract_if(|_, time| is_recent(*time)) {
            queue.push_sweep(sweep);
        }
        for compressed_batches in [&mut self.kept, &mut self.compressed_batches] {
            for (compressed_batch, _) in
                compressed_batches.iter_mut().filter(|(_, time)| is_recent(*time))
            {
                compressed_batch
                    .split_off(slots)
                    .into_iter()
                    .for_each(|part| queue.push_compressed_batch(part));
                has_any = true;
            }
            compressed_batches.retain(|(compressed_batch, _)| compressed_batch.slots.count() > 0);
        }
        self.size = self
            .kept
            .iter()
            .chain(&self.compressed_batches)
            .map(|(compressed_batch, _)| compressed_batch.size())
            .sum();
        self.newest.retain(|(target, time)| {
            has_any |= is_recent(*time);
            let is_lost = is_recent(*time) && slots.contains((self.slot_of)(&target.name));
            if is_lost {
                queue.push(target.clone());
            }
            !is_lost
        });
        has_any
    }
}
