//! Slots that can be found by their addresses, under one lock.

use foldhash::quality::RandomState;
use hashbrown::HashTable;

use super::address::Address;
use super::eviction::{Eviction, Queue};
use super::metadata::MetadataTable;
use super::slot::Slot;

/// A slot keeps its position until the shard is compacted.
pub(super) struct Shard {
    index: HashTable<u32>,
    pub slots: Vec<Slot>,
    pub metadata: MetadataTable,
    pub weight: u64,
    /// How often the slots have changed their positions.
    pub compactions: u64,
    eviction: Eviction,
    /// The slots that are in no other queue.
    free: Queue,
    /// The slot that [`Self::next_to_inspect`] gave last.
    inspected: usize,
    hasher: RandomState,
}

impl Shard {
    pub fn new(hasher: RandomState) -> Self {
        Self {
            index: HashTable::new(),
            slots: Vec::new(),
            metadata: MetadataTable::default(),
            weight: 0,
            compactions: 0,
            eviction: Eviction::default(),
            free: Queue::default(),
            inspected: 0,
            hasher,
        }
    }

    #[inline(always)]
    pub fn find(&self, address: Address<'_>, hash: u64) -> Option<usize> {
        // Nearly always the only one. A closure that compared the stems would not be inlined.
        let first = *self.index.find(hash, |_| true)? as usize;
        if self.slots[first].is_at(address, &self.metadata) {
            return Some(first);
        }
        self.find_among_all(address.stem, address.number, hash)
    }

    #[cold]
    fn find_among_all(&self, stem: &[u8], number: Option<u64>, hash: u64) -> Option<usize> {
        let mut positions = self.index.iter_hash(hash).map(|position| *position as usize);
        positions.find(|at| self.slots[*at].is_at(Address { stem, number }, &self.metadata))
    }

    /// No slot may have its address.
    pub fn insert(&mut self, slot: Slot, hash: u64) {
        self.weight += u64::from(slot.weight);
        let position = match self.free.pop(&self.slots) {
            Some(position) => {
                self.slots[position as usize] = slot;
                position
            }
            None => {
                if self.slots.len() == self.slots.capacity() {
                    // Doubling would leave a quarter of the memory unused.
                    self.slots.reserve_exact(4 + self.slots.len() / 16);
                }
                self.slots.push(slot);
                self.slots.len() as u32 - 1
            }
        };
        self.eviction.admit(&mut self.slots, position, hash);
        self.add_to_index(position, hash);
    }

    fn add_to_index(&mut self, position: u32, hash: u64) {
        let Self { index, slots, metadata, hasher, .. } = self;
        index.insert_unique(hash, position, |old| {
            slots[*old as usize].address(metadata).hash(hasher)
        });
    }

    /// Puts a slot in the place of another with its address, and returns that one.
    pub fn replace(&mut self, position: usize, slot: Slot) -> Slot {
        let old = &mut self.slots[position];
        self.weight = self.weight + u64::from(slot.weight) - u64::from(old.weight);
        std::mem::replace(old, Slot { next: old.next, uses: old.uses, ..slot })
    }

    /// After a change of a slot's details, which weighed this much.
    pub fn reweigh(&mut self, position: usize, old_details: usize) {
        let slot = &mut self.slots[position];
        let weight = slot.weight as usize - old_details + slot.details_weight();
        self.weight -= u64::from(slot.weight);
        slot.weight = weight.try_into().unwrap_or(u32::MAX);
        self.weight += u64::from(slot.weight);
    }

    /// The empty slot stays in its queue, until its turn comes or the shard is compacted.
    pub fn remove(&mut self, position: usize) -> (Slot, u64) {
        let empty = Slot { next: self.slots[position].next, ..Slot::default() };
        let slot = std::mem::replace(&mut self.slots[position], empty);
        let hash = slot.address(&self.metadata).hash(&self.hasher);
        if let Ok(entry) = self.index.find_entry(hash, |known| *known as usize == position) {
            entry.remove();
        }
        self.weight -= u64::from(slot.weight);
        (slot, hash)
    }

    /// `None` if it is empty.
    pub fn evict(&mut self, is_read_elsewhere: impl Fn(Address<'_>) -> bool) -> Option<Slot> {
        loop {
            let is_read = |slot: &Slot| is_read_elsewhere(slot.address(&self.metadata));
            let (position, leaves_ghost) = self.eviction.next_victim(&mut self.slots, is_read)?;
            let is_in_use = self.slots[position as usize].weight > 0;
            let removed = is_in_use.then(|| self.remove(position as usize));
            self.free.push(&mut self.slots, position);
            if let Some((slot, hash)) = removed {
                if leaves_ghost {
                    self.eviction.leave_ghost(hash);
                }
                return Some(slot);
            }
        }
    }

    /// Goes round the slots. `None` for one that is not in use.
    pub fn next_to_inspect(&mut self) -> Option<usize> {
        self.inspected = self.inspected.checked_sub(1).unwrap_or(self.slots.len().checked_sub(1)?);
        self.slots.get(self.inspected).filter(|slot| slot.weight > 0).map(|_| self.inspected)
    }

    /// Gives memory back once a third of the slots are not in use.
    #[inline]
    pub fn compact_if_sparse(&mut self) {
        if self.slots.len() > self.index.len() * 3 / 2 + 16 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        self.slots = self.eviction.compact(&mut self.slots, self.index.len());
        (self.index, self.free) = (HashTable::with_capacity(self.slots.len()), Queue::default());
        self.compactions += 1;
        self.inspected = self.inspected.min(self.slots.len());
        for position in 0..self.slots.len() {
            let hash = self.slots[position].address(&self.metadata).hash(&self.hasher);
            self.add_to_index(position as u32, hash);
        }
    }
}
