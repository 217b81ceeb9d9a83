//! Who calls, with which ids, and what must come of it.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub struct Workload {
    pub callers: Callers,
    pub ids: Ids,
    pub expect: Expect,
    /// The entries that one call asks for. Rates count entries.
    pub entries_per_call: u64,
    /// A cache in whose scope each caller runs, as a request would. Only for `Callers::Threads`.
    pub scope: Option<&'static cached_runtime::Cache>,
}

impl Workload {
    pub fn new(callers: Callers, ids: Ids, expect: Expect) -> Self {
        Self { callers, ids, expect, entries_per_call: 1, scope: None }
    }

    pub fn in_batches_of(self, entries_per_call: u64) -> Self {
        Self { entries_per_call, ..self }
    }
}

#[derive(Clone, Copy)]
pub enum Callers {
    /// For calls that never yield: as tasks they could share a worker, or starve background work.
    Threads(usize),
    Tasks(usize),
}

#[derive(Clone, Copy)]
pub enum Ids {
    /// Evenly from this many, which are all called beforehand.
    Uniform(u64),
    /// Evenly from a list, in which popular ids repeat. None is called beforehand.
    Drawn(&'static [u64]),
    /// Never the same one twice.
    Fresh,
}

impl Ids {
    #[inline]
    pub(super) fn next(self, random: &mut fastrand::Rng) -> u64 {
        static NEXT_FRESH: AtomicU64 = AtomicU64::new(1_000_000);
        match self {
            Self::Uniform(count) => random.u64(..count),
            Self::Drawn(ids) => ids[random.usize(..ids.len())],
            Self::Fresh => NEXT_FRESH.fetch_add(1, Ordering::Relaxed),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Expect {
    NoLoads,
    /// No loads, and under 1% of the reads reach a server.
    LocalHits,
    /// No loads, and the reads reach a server.
    RemoteHits,
    /// Every call loads, and stores what it loaded.
    Misses,
    /// Every call loads, even for the same id again.
    Reloads,
    /// Some calls load, but no more than this share.
    SomeLoads(f64),
    /// No more than this share of the calls load, if any do.
    FewLoads(f64),
}

/// What happened while a contender ran.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub entries: u64,
    pub loads: u64,
    pub server_hits: u64,
}

impl Expect {
    /// `is_kept` says whether a second call for a new id goes without a load.
    pub(super) fn check(self, contender: &str, totals: Totals, is_kept: impl FnOnce() -> bool) {
        let Totals { entries, loads, server_hits } = totals;
        let (holds, claim) = match self {
            Self::NoLoads => (loads == 0, "no loads"),
            Self::LocalHits => (loads == 0 && server_hits * 100 < entries, "hits in the process"),
            // Concurrent calls for one id may share a read.
            Self::RemoteHits => (loads == 0 && server_hits * 2 > entries, "hits in the server"),
            Self::Misses => (loads == entries && is_kept(), "misses that fill"),
            Self::Reloads => (loads == entries && !is_kept(), "a load on every call"),
            Self::SomeLoads(share) => {
                (loads > 0 && loads as f64 <= entries as f64 * share, "a mix of hits and loads")
            }
            Self::FewLoads(share) => (loads as f64 <= entries as f64 * share, "few loads"),
        };
        assert!(holds, "{contender}: expected {claim}, but saw {totals:?}");
    }
}
