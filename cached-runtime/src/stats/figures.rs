//! The figures that a user sees.

use std::time::Duration;

macro_rules! counts {
    ($($(#[$doc:meta])+ $variant:ident $field:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Count {
            $($variant,)+
        }

        impl Count {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            #[cfg(feature = "metrics")]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($field),)+
                }
            }
        }

        /// The figures of one key template in this process, since the cache was built.
        /// In a batch, each id counts as a call.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct TemplateStats {
            /// The template, as it is written in the code.
            pub template: &'static str,
            $($(#[$doc])+ pub $field: u64,)+
            /// The size of the largest entry that was stored, in bytes.
            pub largest_value: u64,
            /// The time of the slowest load.
            pub longest_load: Duration,
            /// Whether [`Cache::switch_off`](crate::Cache::switch_off) is in force.
            pub switched_off: bool,
        }

        impl TemplateStats {
            /// Has the counts, and defaults for the rest.
            pub(super) fn from_totals(total: impl Fn(Count) -> u64) -> Self {
                Self { $($field: total(Count::$variant),)+ ..Self::default() }
            }
        }
    };
}

counts! {
    /// Calls answered by a decoded value in this process.
    LocalHits local_hits,
    /// Calls answered by an entry in the store.
    StoreHits store_hits,
    /// Calls answered by one of a key's `copies`.
    CopyHits copy_hits,
    /// Calls that found nothing to serve.
    Misses misses,
    /// Calls that were given an expired value, at once or after a failed load.
    StaleHits stale_hits,
    /// Hits on a cached `None` or `Err`.
    NegativeHits negative_hits,
    /// Calls that a Bloom filter answered.
    BloomRefusals bloom_refusals,
    /// Runs of the body.
    Loads loads,
    /// Runs of the body that returned `Err`, panicked, timed out or were dropped.
    FailedLoads failed_loads,
    /// The time of all loads, in microseconds.
    LoadMicros load_micros,
    /// Calls that were given the result of another caller's load.
    SharedLoads shared_loads,
    /// Calls that waited for another process's lock.
    LockWaits lock_waits,
    /// Calls whose `wait` ran out.
    WaitTimeouts wait_timeouts,
    /// Entries reloaded while they could still be served.
    EarlyRefreshes early_refreshes,
    /// Entries written.
    Fills fills,
    /// The size of all entries written, in bytes.
    StoredBytes stored_bytes,
    /// Fills that an invalidation or an eviction voided, and large ones that were dropped in an
    /// overload.
    RefusedFills refused_fills,
    /// Misses on an entry whose dependency had been invalidated or evicted.
    EndedByDependencies ended_by_dependencies,
    /// Values that were not stored, as when they would not come back equal.
    Unstorable unstorable,
    /// Values that were not stored, because they are over a size limit.
    Oversized oversized,
    /// Entries that were damaged, or of another type, shape or format.
    Undecodable undecodable,
    /// Hits that the audit has compared with a run of the body.
    Audits audits,
    /// Those that differed, with no invalidation to explain it.
    FailedAudits failed_audits,
    /// Calls that ran their body, because their connection could not be asked whether a transaction
    /// is open.
    UncheckedConnections unchecked_connections,
    /// Reads, claims and fills that the store did not answer or refused.
    StoreErrors store_errors,
}

impl TemplateStats {
    /// Calls answered by any tier.
    pub fn hits(&self) -> u64 {
        self.local_hits + self.store_hits + self.copy_hits
    }

    /// Hits as a share of hits and misses, or `None` before the first of either.
    pub fn hit_ratio(&self) -> Option<f64> {
        let calls = self.hits() + self.misses;
        (calls > 0).then(|| self.hits() as f64 / calls as f64)
    }
}

/// A snapshot from [`Cache::stats`](crate::Cache::stats). It displays as a table, followed by its
/// [`warnings`](Self::warnings).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// One row for each template that has been called, sorted by template.
    pub templates: Vec<TemplateStats>,
    /// Invalidations that the store does not have yet.
    pub queued_invalidations: usize,
    /// Clears and other invalidations of whole templates whose scan has not ended.
    pub sweeps: usize,
    /// What the outbox of `cached-sqlx` holds for this cache. Only the process that relays it
    /// knows, and every process while the store is down.
    pub outbox: Option<OutboxStats>,
    /// The ids of [counters](crate::Counter) whose counts the store does not have yet.
    pub waiting_counts: usize,
    /// How often the count of an id was dropped, because too many were waiting.
    pub lost_counts: u64,
    /// The estimated size of the decoded values in this process, in bytes.
    pub local_bytes: u64,
    /// One row for each server that answered `INFO`.
    pub servers: Vec<ServerStats>,
    /// Why the store cannot be used, while it cannot.
    pub outage: Option<String>,
}

impl Stats {
    /// The row of a template, spelled as in the code. All zeros if it has not been called.
    pub fn template(&self, template: &str) -> TemplateStats {
        self.templates.iter().find(|row| row.template == template).cloned().unwrap_or_default()
    }
}

/// The rows of an outbox that the store does not have yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OutboxStats {
    /// How many there are.
    pub backlog: u64,
    /// The age of the oldest.
    pub age: Duration,
}

/// What one server says about its memory.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ServerStats {
    /// Bytes in use.
    pub used_memory: u64,
    /// `maxmemory`, or zero for no limit.
    pub max_memory: u64,
    /// `maxmemory-policy`.
    pub eviction_policy: String,
    /// Keys evicted since the server started.
    pub evicted_keys: u64,
}

impl ServerStats {
    pub(crate) fn parse(info: &str) -> Self {
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let number = |name| field(name).and_then(|text| text.parse().ok()).unwrap_or(0);
        Self {
            used_memory: number("used_memory"),
            max_memory: number("maxmemory"),
            eviction_policy: field("maxmemory_policy").unwrap_or_default().to_owned(),
            evicted_keys: number("evicted_keys"),
        }
    }
}
