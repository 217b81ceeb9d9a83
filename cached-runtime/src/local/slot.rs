//! One value in the tier.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::address::Address;
use super::changes::{ChangeCount, Changes, Stripe};
use super::metadata::{Function, MetadataTable};
use crate::clock::Tick;
use crate::codec::Shared;
use crate::entry::{Life, Millis};
use crate::key::Name;
use crate::stats::Counters;

/// A slot, and about what it takes in the index and among the ghosts.
pub(super) const SLOT_WEIGHT: usize = size_of::<Slot>() + 24;

/// A value on its way into the tier.
#[derive(Clone)]
pub(crate) struct LocalValue<'a> {
    /// `None` for a cached `None`.
    pub value: Option<Shared>,
    /// An estimate of the memory that it takes.
    pub size: usize,
    pub function: Function,
    pub counters: Cow<'a, Arc<Counters>>,
}

impl LocalValue<'_> {
    pub fn into_owned(self) -> LocalValue<'static> {
        LocalValue {
            counters: Cow::Owned(self.counters.into_owned()),
            value: self.value,
            size: self.size,
            function: self.function,
        }
    }
}

impl std::fmt::Debug for LocalValue<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Kept").field("size", &self.size).finish_non_exhaustive()
    }
}

/// The conditions under which a value is served without asking the store.
#[derive(Clone, Copy)]
pub(crate) struct Validity<'a> {
    pub until: Tick,
    /// The names of its tags and dependencies.
    pub versions: &'a [Name],
    /// From before it was read or loaded.
    pub seen: ChangeCount,
    /// Whether its signature comes from a call's values, and so is one of any number.
    pub has_own_signature: bool,
}

/// When a value was loaded, and when it can be dropped, on the engine's clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Loading {
    pub ended_at: Millis,
    pub expires: Millis,
    pub micros: u32,
}

impl Loading {
    pub fn from_life(life: &Life) -> Self {
        Self { ended_at: life.loaded_at, expires: life.expiry(), micros: life.load_micros }
    }
}

/// What a hit needs comes first.
#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Slot {
    pub number: u64,
    /// `None` for an untagged value whose key is its template's stem and a number.
    pub details: Option<Box<Details>>,
    pub value: Option<Shared>,
    /// Zero while only the store may serve it.
    pub until: Tick,
    pub metadata: u16,
    /// Hits that eviction has yet to honour.
    pub uses: u8,
    /// The thread that has read it last, or [`Slot::CONTENDED`].
    pub thread: u8,
    /// Zero for a slot that is not in use.
    pub weight: u32,
    /// The slot behind it in its queue.
    pub next: u32,
    pub load_micros: u32,
    pub loaded_at: Millis,
    pub expires: Millis,
}

#[derive(Clone, Default)]
pub(super) struct Details {
    stem: SmallVec<u8, 40>,
    has_number: bool,
    /// In place of that of its metadata.
    pub signature: Option<u64>,
    /// Of its tags and dependencies.
    pub stripes: SmallVec<Stripe, 8>,
    /// The count of changes at which those were last seen unchanged.
    pub checked: ChangeCount,
    /// The count at which the cleanup task last had the store look at them.
    pub swept: ChangeCount,
    /// The embedded store's entry, where the slot alone does not say all.
    pub record: Option<Box<[u8]>>,
}

impl Details {
    #[inline(never)]
    fn recheck(&mut self, changes: &Changes) -> bool {
        let (latest, stripes) = (changes.count(), self.stripes.iter().copied());
        let is_current =
            self.stripes.is_empty() || changes.stripes_unchanged(self.checked, stripes);
        if is_current {
            self.checked = latest;
        }
        is_current
    }
}

impl Slot {
    /// Several threads read it, and they may have copies.
    pub const CONTENDED: u8 = u8::MAX;
    const MAX_USES: u8 = 7;

    #[inline(always)]
    pub fn address<'a>(&'a self, metadata: &MetadataTable) -> Address<'a> {
        match &self.details {
            None => Address { stem: metadata.get(self.metadata).stem, number: Some(self.number) },
            Some(details) => {
                Address { stem: &details.stem, number: details.has_number.then_some(self.number) }
            }
        }
    }

    #[inline(always)]
    pub fn is_at(&self, address: Address<'_>, metadata: &MetadataTable) -> bool {
        self.number == address.number.unwrap_or(0) && {
            let Address { stem, number } = self.address(metadata);
            number.is_some() == address.number.is_some()
                && (std::ptr::eq(stem, address.stem) || stem == address.stem)
        }
    }

    pub fn details_at(&mut self, address: Address<'_>) -> &mut Details {
        self.details.get_or_insert_with(|| {
            let (stem, has_number) = (SmallVec::from(address.stem), address.number.is_some());
            Box::new(Details { stem, has_number, ..Details::default() })
        })
    }

    pub fn record(&self) -> Option<&[u8]> {
        self.details.as_ref()?.record.as_deref()
    }

    /// Gives it details only where its metadata cannot say all.
    pub fn fit_details(&mut self, address: Address<'_>, metadata: &MetadataTable) {
        let is_plain = |details: &Details| {
            details.signature.is_none() && details.stripes.is_empty() && details.record.is_none()
        };
        if address.number.is_none() || address.stem != metadata.get(self.metadata).stem {
            self.details_at(address);
        } else {
            self.details.take_if(|details| is_plain(details));
        }
    }

    pub fn details_weight(&self) -> usize {
        self.details.as_ref().map_or(0, |details| {
            let stem = if details.stem.spilled() { details.stem.len() } else { 0 };
            let record = details.record.as_ref().map_or(0, |record| record.len() + 16);
            size_of::<Details>() + 16 + stem + size_of_val(&details.stripes[..]) + record
        })
    }

    /// Whether none of its tags and dependencies has been heard to change.
    #[inline(always)]
    pub fn is_current(&mut self, changes: &Changes) -> bool {
        self.details
            .as_mut()
            .is_none_or(|details| details.checked == changes.count() || details.recheck(changes))
    }

    /// Says whether the thread should have a copy.
    #[inline]
    pub fn note_use(&mut self, thread: u8) -> bool {
        self.uses += u8::from(self.uses < Self::MAX_USES);
        if self.thread != thread && self.thread != Self::CONTENDED {
            self.thread = if self.uses > 3 { Self::CONTENDED } else { thread };
        }
        self.thread == Self::CONTENDED
    }
}
