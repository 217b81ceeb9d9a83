//! The part of the queue that is too large to hold name by name.

use std::collections::{HashSet, VecDeque};

use super::compressed_batch::CompressedBatch;
use crate::invalidation::target::{Sweep, Target};
use crate::key::KeySpace;
use crate::store::SlotSet;

/// It knows its names only by their templates and slots, so readers treat as invalid all such names.
#[derive(Default)]
pub(crate) struct Spill {
    ready: VecDeque<CompressedBatch>,
    /// For shards that are down.
    blocked: Vec<CompressedBatch>,
    templates: HashSet<Sweep>,
    slots: SlotSet,
    pub len: usize,
    pub size: usize,
}

impl Spill {
    pub fn push(&mut self, compressed_batch: CompressedBatch, is_blocked: bool, root: &KeySpace) {
        self.templates.extend(compressed_batch.widened(root));
        self.slots.add_all(&compressed_batch.slots);
        self.len += compressed_batch.len;
        self.size += compressed_batch.size();
        if is_blocked {
            self.blocked.push(compressed_batch)
        } else {
            self.ready.push_back(compressed_batch)
        }
    }

    pub fn pop(&mut self, slot_of: fn(&str) -> usize) -> Option<Vec<Target>> {
        let compressed_batch = self.ready.pop_front()?;
        self.len -= compressed_batch.len;
        self.size -= compressed_batch.size();
        if self.len == 0 {
            *self = Self::default();
        } else if self.ready.is_empty() {
            self.slots = SlotSet::default();
            self.blocked
                .iter()
                .for_each(|compressed_batch| self.slots.add_all(&compressed_batch.slots));
        }
        Some(compressed_batch.unpack(slot_of))
    }

    pub fn unblock(&mut self) {
        self.ready.extend(self.blocked.drain(..));
    }

    pub fn may_hold(&self, name: &str, slot_of: fn(&str) -> usize) -> bool {
        self.len > 0
            && self.slots.contains(slot_of(name))
            && self.templates.iter().any(|sweep| sweep.covers(name))
    }

    pub fn into_compressed_batches(self) -> impl Iterator<Item = CompressedBatch> {
        self.ready.into_iter().chain(self.blocked)
    }

    pub fn into_sweeps(self) -> HashSet<Sweep> {
        self.templates
    }
}
