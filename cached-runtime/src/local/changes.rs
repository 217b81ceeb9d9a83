//! When this process last heard that a name changed, in a table of fixed size.
//!
//! Names share stripes, so the table may call a name changed that was not, but never the reverse.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use super::journal::Journal;
use crate::key::{Group, KeySpace};
use crate::sync::{AtomicU64, Mutex};

const NAME_STRIPES: usize = if cfg!(test) { 64 } else { 1 << 14 };
/// Groups change with every write, so they share no stripe with a name.
const GROUP_STRIPES: usize = if cfg!(test) { 4 } else { Group::COUNT };

/// How many changes there had been at some moment. Take it before asking the store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ChangeCount(pub(super) u64);

pub(super) type Stripe = u16;

pub(crate) struct Changes {
    count: Padded,
    /// The count at which everything last changed.
    floor: AtomicU64,
    /// For each stripe, the count at which one of its names last changed. Made at the first change.
    stripes: OnceLock<Box<[AtomicU64]>>,
    /// Its lock also keeps changes from overlapping. `None` until it is first taken.
    journal: Mutex<Option<Journal>>,
    hasher: foldhash::fast::RandomState,
    pub root: KeySpace,
}

/// Separates the counter that every change writes from what every hit reads.
#[repr(align(128))]
struct Padded(AtomicU64);

impl Changes {
    pub(super) fn new(root: KeySpace) -> Self {
        Self {
            count: Padded(AtomicU64::new(0)),
            floor: AtomicU64::new(0),
            stripes: OnceLock::new(),
            journal: Mutex::default(),
            hasher: Default::default(),
            root,
        }
    }

    #[inline]
    pub fn count(&self) -> ChangeCount {
        ChangeCount(self.count.0.load(SeqCst))
    }

    /// A key's version has the key's stripe, so the news of a write reaches the values that were
    /// built from the key even if the store has evicted the version.
    pub(super) fn stripe(&self, name: &str) -> Stripe {
        match self.root.as_group(name) {
            Some(group) => group_stripe(group),
            None => {
                (self.hasher.hash_one(self.root.owner_of(name)) % NAME_STRIPES as u64) as Stripe
            }
        }
    }

    /// The empty name stands for all.
    ///
    /// The stripes are written before the count. Otherwise:
    /// 1. this thread raises the count;
    /// 2. a hit sees the new count, finds its stripes unchanged, and notes the count as checked;
    /// 3. this thread writes the stripe, with a count that the hit's entry has already passed.
    pub fn record(&self, name: &str) {
        let mut journal = self.journal.lock();
        if let Some(journal) = &mut *journal {
            journal.add(&self.root, name);
        }
        let next = self.count.0.load(SeqCst) + 1;
        if name.is_empty() {
            self.floor.store(next, SeqCst);
        } else {
            let zeros = || (0..NAME_STRIPES + GROUP_STRIPES).map(|_| AtomicU64::new(0)).collect();
            let stripes = self.stripes.get_or_init(zeros);
            for stripe in [self.stripe(name), group_stripe(self.root.group_of(name))] {
                stripes[usize::from(stripe)].store(next, SeqCst);
            }
        }
        self.count.0.store(next, SeqCst);
    }

    /// The changes since the last call. The first call starts the recording.
    pub fn take_journal(&self) -> Journal {
        self.journal.lock().replace(Journal::default()).unwrap_or_default()
    }

    #[inline]
    pub(super) fn stripes_unchanged(
        &self,
        since: ChangeCount,
        stripes: impl IntoIterator<Item = Stripe>,
    ) -> bool {
        let is_old = |count: &AtomicU64| count.load(SeqCst) <= since.0;
        let are_old =
            |all: &[AtomicU64]| stripes.into_iter().all(|stripe| is_old(&all[usize::from(stripe)]));
        self.count() == since
            || (is_old(&self.floor) && self.stripes.get().map(|all| &**all).is_none_or(are_old))
    }

    #[inline]
    pub fn unchanged<'a>(
        &self,
        since: ChangeCount,
        names: impl IntoIterator<Item = &'a str>,
    ) -> bool {
        self.stripes_unchanged(since, names.into_iter().map(|name| self.stripe(name)))
    }
}

fn group_stripe(group: Group) -> Stripe {
    (NAME_STRIPES + group.number() % GROUP_STRIPES) as Stripe
}
