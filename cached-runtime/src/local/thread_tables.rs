//! Each thread's copies of the values that several threads read.
//!
//! Cores that share a lock or an `Arc`'s count spend their time passing it to each other. A copy is
//! made and removed under the lock of its original's shard, so it never outlives that.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use foldhash::quality::RandomState;

use super::address::Address;
use super::metadata::FunctionMetadata;
use super::removed::Removed;
use super::shard::Shard;
use super::slot::Slot;
use crate::per_thread::PerThread;
use crate::random;
use crate::sync::Mutex;

/// No value takes more than this part of the capacity.
const LARGEST_DIVISOR: u64 = 256;
/// Once the tables are full, one hit in so many makes a copy. Hot keys get theirs soon all the same.
const HITS_PER_REPLACEMENT: u64 = 256;

/// Tells this thread from most others. It is neither zero nor [`Slot::CONTENDED`].
#[inline]
pub(super) fn thread_number() -> u8 {
    static THREADS: AtomicU8 = AtomicU8::new(0);
    thread_local!(static NUMBER: Cell<u8> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) % (Slot::CONTENDED - 1) + 1);
    }
    NUMBER.get()
}

#[repr(align(128))]
pub(super) struct Lock<T>(pub T);

pub(super) struct ThreadTables {
    tables: PerThread<Lock<Mutex<Shard>>>,
    is_in_use: AtomicBool,
    weight: Lock<AtomicU64>,
    capacity: u64,
    hasher: RandomState,
}

impl ThreadTables {
    pub fn new(capacity: u64, hasher: RandomState) -> Self {
        let (tables, weight) = (PerThread::default(), Lock(0.into()));
        Self { tables, is_in_use: false.into(), weight, capacity, hasher }
    }

    pub fn weight(&self) -> u64 {
        self.weight.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn own(&self) -> Option<&Mutex<Shard>> {
        self.is_in_use.load(Acquire).then(|| self.tables.get())?.map(|table| &table.0)
    }

    /// `hits` counts the function's hits in the slot's shard.
    #[cold]
    pub fn wants(&self, slot: &Slot, hits: u64) -> bool {
        let weight = u64::from(slot.weight);
        weight <= self.capacity / LARGEST_DIVISOR
            && (self.weight() + weight <= self.capacity
                || (hits.is_multiple_of(HITS_PER_REPLACEMENT / 4) && random::fraction() < 0.25))
    }

    pub fn insert(
        &self,
        mut copy: Slot,
        address: Address<'_>,
        metadata: &FunctionMetadata,
        removed: &mut Removed,
    ) {
        // The tables give way in turn, so that a thread that came late gets its share.
        while self.weight() + u64::from(copy.weight) > self.capacity {
            let evict =
                |table: &mut Shard| table.evict(|_| false).map(|slot| removed.extend(slot.value));
            if self.count_where(evict) == 0 {
                return removed.extend(copy.value);
            }
        }
        let new = || Lock(Mutex::new(Shard::new(self.hasher.clone())));
        let Some(table) = self.tables.get_or_init(new) else {
            return removed.extend(copy.value);
        };
        self.is_in_use.store(true, Release);
        self.edit(&table.0, |table| {
            let Some(number) = table.metadata.number_of(&metadata.function, &metadata.counters)
            else {
                return removed.extend(copy.value);
            };
            (copy.metadata, copy.uses, copy.thread) = (number, 0, 0);
            let hash = address.hash(&self.hasher);
            match table.find(address, hash) {
                Some(position) => removed.extend(table.replace(position, copy).value),
                None => table.insert(copy, hash),
            }
        });
    }

    pub fn remove(&self, address: Address<'_>, removed: &mut Removed) {
        let hash = address.hash(&self.hasher);
        self.count_where(|table| {
            table.find(address, hash).map(|position| removed.extend(table.remove(position).0.value))
        });
    }

    /// Whether a copy has had a hit since the last time that this was asked.
    pub fn was_read(&self, address: Address<'_>) -> bool {
        let hash = address.hash(&self.hasher);
        let take_uses = |table: &mut Shard| {
            let position = table.find(address, hash)?;
            (std::mem::take(&mut table.slots[position].uses) > 0).then_some(())
        };
        self.count_where(take_uses) > 0
    }

    fn count_where(&self, mut edit: impl FnMut(&mut Shard) -> Option<()>) -> usize {
        self.tables.iter().filter_map(|table| self.edit(&table.0, &mut edit)).count()
    }

    fn edit<T>(&self, table: &Mutex<Shard>, edit: impl FnOnce(&mut Shard) -> T) -> T {
        let mut table = table.lock();
        let (before, result) = (table.weight, edit(&mut table));
        if table.weight != before {
            table.compact_if_sparse();
            self.weight.0.fetch_add(table.weight.wrapping_sub(before), Relaxed);
        }
        result
    }
}
