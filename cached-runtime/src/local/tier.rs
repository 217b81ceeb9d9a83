//! The decoded values that all threads share.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::available_parallelism;

use foldhash::quality::RandomState;

use super::address::Address;
use super::changes::Changes;
use super::metadata::{Function, MetadataTable, Reader};
use super::removed::Removed;
use super::shard::Shard;
use super::slot::{Loading, LocalValue, SLOT_WEIGHT, Slot, Validity};
use super::thread_tables::{Lock, ThreadTables, thread_number};
use crate::clock::{Clock, Tick, millis};
use crate::codec::{Shared, ValueType};
use crate::entry::{Head, Millis};
use crate::key::KeySpace;
use crate::stats::Count;
use crate::sync::{AtomicU64, Mutex};

/// The threads' copies may take this part of the capacity.
const THREADS_DIVISOR: u64 = 4;
/// Eviction has too little to choose from in a smaller shard.
const MIN_SHARD: u64 = 1 << 20;
/// A pass over all slots lets go of the lock after so many.
const SLOTS_PER_LOCK: usize = 1024;

pub(crate) struct LocalHit {
    /// `None` for a cached `None`. It may be held in another way than the reader's.
    pub value: Option<Shared>,
    pub value_type: &'static ValueType,
    pub loaded_at: Millis,
    /// Counts some of the template's hits, one by one.
    pub number: u64,
}

pub(crate) struct Tier {
    shards: Box<[Lock<Mutex<Shard>>]>,
    hasher: RandomState,
    threads: ThreadTables,
    /// Until when this process is sure to hear of changes.
    trusted_until: AtomicU64,
    pub changes: Changes,
    pub clock: Clock,
    capacity: u64,
    /// Whether its slots are the embedded store's entries, and not copies of a server's.
    is_store: bool,
    /// Of the shards, and of the embedded store's other records.
    weights: Lock<[std::sync::atomic::AtomicU64; 2]>,
}

/// A shard while it is locked for a change.
pub(super) struct Editor<'a> {
    pub tier: &'a Tier,
    pub shard: &'a mut Shard,
    pub removed: &'a mut Removed,
}

impl Tier {
    /// One in front of a server.
    pub fn new(capacity: u64, clock: Clock, root: KeySpace) -> Self {
        static MAX_SHARDS: LazyLock<u64> =
            LazyLock::new(|| available_parallelism().map_or(16, |cores| 8 * cores.get() as u64));
        let (hasher, shards) = (RandomState::default(), capacity / MIN_SHARD);
        let shards = 0..1 << shards.clamp(1, 256).min(*MAX_SHARDS).ilog2();
        Self {
            shards: shards.map(|_| Lock(Mutex::new(Shard::new(hasher.clone())))).collect(),
            threads: ThreadTables::new(capacity / THREADS_DIVISOR, hasher.clone()),
            hasher,
            trusted_until: AtomicU64::new(0),
            changes: Changes::new(root),
            clock,
            capacity,
            is_store: false,
            weights: Lock(Default::default()),
        }
    }

    pub fn of_embedded_store(capacity: u64, clock: Clock, root: KeySpace) -> Self {
        let trusted_until = AtomicU64::new(Tick::MAX);
        Self { is_store: true, trusted_until, ..Self::new(capacity, clock, root) }
    }

    #[inline]
    pub fn address<'a>(&self, name: &'a str) -> Address<'a> {
        Address::from_name(name.get(self.changes.root.namespace().len()..).unwrap_or_default())
    }

    #[inline(always)]
    fn index(&self, address: Address<'_>) -> (usize, u64) {
        let hash = address.hash(&self.hasher);
        ((hash >> 36) as usize & (self.shards.len() - 1), hash)
    }

    /// Counts the hit.
    #[inline(always)]
    pub fn read(&self, address: Address<'_>, reader: Reader) -> Option<LocalHit> {
        self.read_on(thread_number, address, reader)
    }

    #[inline(always)]
    pub(super) fn read_on(
        &self,
        thread: impl FnOnce() -> u8,
        address: Address<'_>,
        reader: Reader,
    ) -> Option<LocalHit> {
        // Without trust, a process that has no `local` would hash every key for nothing.
        let trusted_until = Some(self.trusted_until.load(SeqCst)).filter(|until| *until != 0)?;
        let (number, hash) = self.index(address);
        let (mut shard, position, is_copy) = 'found: {
            if let Some(own) = self.threads.own() {
                let own = own.lock();
                if let Some(position) = own.find(address, hash) {
                    break 'found (own, position, true);
                }
            }
            let shard = self.shards[number].0.lock();
            let position = shard.find(address, hash)?;
            (shard, position, false)
        };
        let Shard { slots, metadata, .. } = &mut *shard;
        let slot = &mut slots[position];
        let metadata = metadata.get(slot.metadata);
        if self.clock.tick() >= slot.until.min(trusted_until)
            || !metadata.admit(&reader, slot.value.is_none())
            || !self.has_signature(slot, &metadata.function, &reader)
            || !slot.is_current(&self.changes)
        {
            if is_copy {
                drop(shard);
                self.drop_copy(address.stem, address.number);
            }
            return None;
        }
        if slot.value.is_none() {
            metadata.row.add(Count::NegativeHits, 1);
        }
        let (number, loaded_at) = (metadata.row.add(Count::LocalHits, 1), slot.loaded_at);
        let (value, value_type) = (slot.value.clone(), metadata.function.value_type);
        if slot.note_use(thread()) && !is_copy && self.threads.wants(slot, number) {
            let original = slot.value.clone();
            drop(shard);
            self.copy_to_thread(address.stem, address.number, original, value_type);
        }
        Some(LocalHit { value, value_type, loaded_at, number })
    }

    /// Its original may have been given other metadata since, which the next call will find.
    #[cold]
    fn drop_copy(&self, stem: &[u8], number: Option<u64>) {
        self.threads.remove(Address { stem, number }, &mut Removed::new());
    }

    /// In the embedded store, a reader that declares nothing can use anyone's value.
    #[inline(always)]
    fn has_signature(&self, slot: &Slot, function: &Function, reader: &Reader) -> bool {
        let own = slot.details.as_ref().and_then(|details| details.signature);
        own.unwrap_or(function.signature) == reader.signature
            || (reader.signature == 0 && self.is_store)
    }

    /// The user's `Clone` runs under no lock, so the slot has to be found again.
    #[cold]
    fn copy_to_thread(
        &self,
        stem: &[u8],
        number: Option<u64>,
        value: Option<Shared>,
        value_type: &ValueType,
    ) {
        let address = Address { stem, number };
        let value = value.as_ref();
        let (mut copy, mut removed) = (value.map(value_type.copy), Removed::new());
        let pointer = |value: Option<&Shared>| value.map(|value| Shared::as_ptr(value).addr());
        self.edit(address, &mut removed, |editor, position, _| {
            let is_same = |slot: &&Slot| {
                pointer(slot.value.as_ref()) == pointer(value) && slot.thread == Slot::CONTENDED
            };
            let slot = Some(&editor.shard.slots[position?]).filter(is_same)?;
            let (metadata, copy) = (
                editor.shard.metadata.get(slot.metadata),
                Slot { value: copy.take(), ..slot.clone() },
            );
            self.threads.insert(copy, address, metadata, editor.removed);
            Some(())
        });
    }

    /// Adds a value that was read or loaded, unless a change of its key has raced it. In the
    /// embedded store, an entry that is there stays. Says whether it was added.
    pub fn insert(
        &self,
        name: &str,
        kept: LocalValue<'_>,
        loading: Loading,
        validity: Validity<'_>,
    ) -> bool {
        if !self.is_store
            && self.clock.tick() >= validity.until.min(self.trusted_until.load(SeqCst))
        {
            return false;
        }
        let (address, mut kept, mut removed) = (self.address(name), kept, Removed::new());
        let added = self.edit(address, &mut removed, |editor, position, hash| {
            let is_live = |position: usize| editor.shard.slots[position].expires > loading.ended_at;
            if !self.changes.unchanged(validity.seen, [name])
                || (self.is_store && position.is_some_and(is_live))
            {
                return None;
            }
            let mut slot = editor.new_slot(address, &kept, loading)?;
            editor.serve(&mut slot, address, &kept, validity)?;
            editor.put(position, hash, slot, &mut kept);
            Some(())
        });
        self.make_room(&mut removed);
        added.is_some()
    }

    /// Whether it can hold a value of this size, and others beside it.
    pub fn has_room_for(&self, size: usize) -> bool {
        size as u64 <= (self.capacity / 2).min(u64::from(u32::MAX / 2))
    }

    /// `edit` gets the position of the slot with the address if there is one, and its hash.
    #[inline]
    pub(super) fn edit<T>(
        &self,
        address: Address<'_>,
        removed: &mut Removed,
        edit: impl FnOnce(&mut Editor<'_>, Option<usize>, u64) -> T,
    ) -> T {
        let (number, hash) = self.index(address);
        self.edit_shard(number, removed, |editor| {
            let position = editor.shard.find(address, hash);
            edit(editor, position, hash)
        })
    }

    #[inline]
    fn edit_shard<T>(
        &self,
        number: usize,
        removed: &mut Removed,
        edit: impl FnOnce(&mut Editor<'_>) -> T,
    ) -> T {
        let mut shard = self.shards[number].0.lock();
        let before = shard.weight;
        let result = edit(&mut Editor { tier: self, shard: &mut shard, removed });
        shard.compact_if_sparse();
        if shard.weight != before {
            self.weights.0[0].fetch_add(shard.weight.wrapping_sub(before), Relaxed);
        }
        result
    }

    /// Evicts from all shards in turn, for the weight that no one of them has made room for.
    #[inline]
    pub fn make_room(&self, removed: &mut Removed) {
        while self.weight() > self.capacity {
            let first = crate::random::nonce() as usize % self.shards.len();
            let mut numbers = (first..self.shards.len()).chain(0..first);
            if !numbers.any(|number| self.edit_shard(number, removed, |editor| editor.evict())) {
                return;
            }
        }
    }

    /// Forgets a key, whatever records a tag or a version or, for the empty name, everything. The
    /// embedded store's entries go only by their own names.
    pub fn change(&self, name: &str) {
        if !name.is_empty() {
            self.change_into(name, &mut Removed::new());
            return;
        }
        // This comes first, so that a value is either refused or there to be removed.
        self.changes.record("");
        if !self.is_store {
            self.remove_where(|_, _| true);
        }
    }

    /// Like [`Self::change`], for one name. Returns the head of the embedded store's entry.
    pub fn change_into(&self, name: &str, removed: &mut Removed) -> Option<Head> {
        let key = if self.is_store { name } else { self.changes.root.owner_of(name) };
        self.edit(self.address(key), removed, |editor, position, _| {
            let record = position.and_then(|position| editor.shard.slots[position].record());
            let head = record.and_then(Head::split).map(|(head, _)| head);
            position.inspect(|position| editor.remove(*position));
            self.changes.record(name);
            head
        })
    }

    /// Drops the values that would no longer be served. Of the embedded store's entries, only it
    /// can tell which have been invalidated.
    pub fn drop_ended(&self) {
        let now = millis(self.clock.recent());
        self.remove_where(|slot, _| {
            slot.expires <= now || !(self.is_store || slot.is_current(&self.changes))
        });
    }

    /// Shows `should_remove` each slot that is there throughout.
    pub(super) fn remove_where(
        &self,
        mut should_remove: impl FnMut(&mut Slot, &MetadataTable) -> bool,
    ) {
        for number in 0..self.shards.len() {
            let (mut start, mut compactions) = (0, None);
            while start != usize::MAX {
                let (mut removed, mut shard) = (Removed::new(), self.shards[number].0.lock());
                if compactions.replace(shard.compactions) != Some(shard.compactions) {
                    start = 0;
                }
                let (before, end) = (shard.weight, shard.slots.len().min(start + SLOTS_PER_LOCK));
                let mut editor = Editor { tier: self, shard: &mut shard, removed: &mut removed };
                for position in start..end {
                    let Shard { slots, metadata, .. } = &mut *editor.shard;
                    if slots[position].weight > 0 && should_remove(&mut slots[position], metadata) {
                        editor.remove(position);
                    }
                }
                start = if end == shard.slots.len() { usize::MAX } else { end };
                if start == usize::MAX {
                    shard.compact_if_sparse();
                }
                self.weights.0[0].fetch_sub(before - shard.weight, Relaxed);
                drop(shard);
            }
        }
    }

    /// Zero switches the tier off.
    pub fn trust_until(&self, tick: Tick) {
        // Changes may have been missed until now, also by reads that are still under way. So the
        // tier is emptied first, and such a read finds a change since its count.
        if (self.trusted_until.load(SeqCst) == 0) != (tick == 0) {
            self.change("");
        }
        self.trusted_until.store(tick, SeqCst);
    }

    /// Makes the embedded store's other records, or the values of `codec = none` in front of a
    /// server, count against the capacity.
    pub fn set_other_weight(&self, weight: u64) {
        self.weights.0[1].store(weight, Relaxed);
    }

    #[inline]
    pub fn weight(&self) -> u64 {
        self.weights.0.iter().map(|weight| weight.load(Relaxed)).sum::<u64>()
            + self.threads.weight()
    }
}

impl Editor<'_> {
    /// One that has yet to get its value and its weight.
    pub fn new_slot(
        &mut self,
        address: Address<'_>,
        kept: &LocalValue<'_>,
        loading: Loading,
    ) -> Option<Slot> {
        let Loading { ended_at: loaded_at, expires, micros: load_micros } = loading;
        let number = address.number.unwrap_or(0);
        let slot = Slot { number, loaded_at, expires, load_micros, ..Slot::default() };
        self.tier.has_room_for(kept.size).then_some(slot)
    }

    /// Gives a slot its metadata.
    pub fn serve(
        &mut self,
        slot: &mut Slot,
        address: Address<'_>,
        kept: &LocalValue<'_>,
        validity: Validity<'_>,
    ) -> Option<()> {
        let signature = validity.has_own_signature.then_some(kept.function.signature);
        let function = Function {
            signature: signature.map_or(kept.function.signature, |_| 0),
            ..kept.function
        };
        (slot.metadata, slot.until) =
            (self.shard.metadata.number_of(&function, &kept.counters)?, validity.until);
        if signature.is_some() || !validity.versions.is_empty() || slot.details.is_some() {
            let details = slot.details_at(address);
            details.stripes =
                validity.versions.iter().map(|name| self.tier.changes.stripe(name)).collect();
            (details.signature, details.checked) = (signature, validity.seen);
        }
        slot.fit_details(address, &self.shard.metadata);
        Some(())
    }

    /// `position` is that of the slot which has the address so far.
    pub fn put(
        &mut self,
        position: Option<usize>,
        hash: u64,
        mut slot: Slot,
        kept: &mut LocalValue<'_>,
    ) {
        let weight = SLOT_WEIGHT + slot.details_weight() + kept.size;
        (slot.value, slot.weight) = (kept.value.take(), weight.try_into().unwrap_or(u32::MAX));
        if let Some(position) = position {
            let old = self.shard.replace(position, slot);
            return self.discard(old);
        }
        let (tier, before) = (self.tier, self.shard.weight);
        let allowed = (before + tier.capacity).saturating_sub(tier.weight() + weight as u64);
        if before <= allowed {
            // Without this, expired values would stay for as long as there is room.
            for _ in 0..2 {
                let position = self.shard.next_to_inspect();
                if let Some(position) =
                    position.filter(|at| self.shard.slots[*at].expires <= slot.loaded_at)
                {
                    self.remove(position);
                }
            }
        } else {
            let share = tier.weights.0[0].load(Relaxed) >> tier.shards.len().trailing_zeros();
            while self.shard.weight > allowed.max(share - share / 8) && self.evict() {}
        }
        self.shard.insert(slot, hash);
    }

    pub fn remove(&mut self, position: usize) {
        let (slot, _) = self.shard.remove(position);
        self.discard(slot);
    }

    fn evict(&mut self) -> bool {
        let victim = self.shard.evict(|address| self.tier.threads.was_read(address));
        victim.map(|slot| self.discard(slot)).is_some()
    }

    fn discard(&mut self, slot: Slot) {
        if slot.thread == Slot::CONTENDED {
            self.tier.threads.remove(slot.address(&self.shard.metadata), self.removed);
        }
        self.removed.extend(slot.value);
    }
}
