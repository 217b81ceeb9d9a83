//! The live counters of one template.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::figures::Count;
use crate::codec::Unstorable;
use crate::database::DatabaseCrate;
use crate::key::Template;
use crate::per_thread::PerThread;

/// After this many calls in a row that found no entry, the next is expected to find none either.
const COLD_STREAK: u8 = 4;

/// Beside a longer load, the protocol's few microseconds do not matter.
const QUICK_LOAD: Duration = Duration::from_micros(100);

pub(super) const FAILED_AUDIT: &str = "does a writer lack `#[invalidate]`, or the key an argument?";

/// The counts of one thread or one shard, on cache lines of their own, so that a hit writes nothing shared.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Row([AtomicU64; Count::ALL.len()]);

impl Row {
    fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    /// Only one thread at a time may call this. Returns the new count.
    #[inline]
    pub fn add(&self, count: Count, amount: u64) -> u64 {
        let cell = &self.0[count as usize];
        let sum = cell.load(Relaxed).wrapping_add(amount);
        cell.store(sum, Relaxed);
        sum
    }
}

/// Aligned, to keep what every call reads away from the reference count.
#[repr(align(128))]
pub(crate) struct Counters {
    pub template: &'static Template,
    rows: PerThread<Row>,
    /// For threads that are ending. Two at once may lose a count.
    spare_row: Row,
    /// Those of the local tier's shards. The child of a `fork` inherits them, so they have no lock.
    other_rows: ArcSwap<Vec<Arc<Row>>>,
    largest_value: AtomicU64,
    longest_load_micros: AtomicU64,
    /// What the last timed load on the embedded store took, if that was quick, or else the most.
    quick_load_nanos: AtomicU32,
    cold_streak: AtomicU8,
    has_hints: AtomicBool,
    has_large_values: AtomicBool,
    has_been_read: AtomicBool,
    /// The keys that were asked for before that.
    first_keys: AtomicUsize,
    /// Zero until it has had a large entry.
    usual_size: AtomicUsize,
    warned: AtomicBool,
    warned_of_audit: AtomicBool,
    warned_of_connection: AtomicBool,
    pub switched_off: AtomicBool,
}

impl Counters {
    pub fn new(template: &'static Template) -> Self {
        Self {
            template,
            rows: PerThread::default(),
            spare_row: Row::default(),
            other_rows: Default::default(),
            largest_value: 0.into(),
            longest_load_micros: 0.into(),
            quick_load_nanos: u32::MAX.into(),
            cold_streak: 0.into(),
            has_hints: false.into(),
            has_large_values: false.into(),
            has_been_read: false.into(),
            first_keys: 0.into(),
            usual_size: 0.into(),
            warned: false.into(),
            warned_of_audit: false.into(),
            warned_of_connection: false.into(),
            switched_off: false.into(),
        }
    }

    /// This thread's.
    #[inline(always)]
    pub fn row(&self) -> &Row {
        self.rows.get_or_default().unwrap_or(&self.spare_row)
    }

    /// Returns this thread's new count.
    #[inline]
    pub fn add(&self, count: Count, amount: u64) -> u64 {
        self.row().add(count, amount)
    }

    #[inline]
    pub fn bump(&self, count: Count) -> u64 {
        self.add(count, 1)
    }

    /// A row for whoever holds some lock.
    pub fn new_row(&self) -> Arc<Row> {
        let row = Arc::<Row>::default();
        self.other_rows.rcu(|rows| Vec::from_iter(rows.iter().chain([&row]).cloned()));
        row
    }

    pub fn total(&self, count: Count) -> u64 {
        let others: u64 = self.other_rows.load().iter().map(|row| row.get(count)).sum();
        others + self.rows.iter().chain([&self.spare_row]).map(|row| row.get(count)).sum::<u64>()
    }

    pub fn loaded(&self, took: Duration) {
        self.bump(Count::Loads);
        self.add(Count::LoadMicros, took.as_micros() as u64);
        raise(&self.longest_load_micros, took.as_micros() as u64);
        #[cfg(feature = "metrics")]
        metrics::histogram!("cache_load_seconds", "template" => self.template.text).record(took);
    }

    pub fn note_load_time(&self, took: Duration) {
        let nanos = if took < QUICK_LOAD { took.subsec_nanos() } else { u32::MAX };
        self.quick_load_nanos.store(nanos, Relaxed);
    }

    pub fn time_next_load(&self) {
        self.note_load_time(Duration::MAX);
    }

    #[inline]
    pub fn quick_load_time(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.quick_load_nanos.load(Relaxed).into()))
            .filter(|took| *took < QUICK_LOAD)
    }

    pub fn stored(&self, size: usize) {
        self.bump(Count::Fills);
        self.add(Count::StoredBytes, size as u64);
        raise(&self.largest_value, size as u64);
        #[cfg(feature = "metrics")]
        metrics::histogram!("cache_value_bytes", "template" => self.template.text)
            .record(size as f64);
    }

    pub fn unstorable(&self, function: &str, why: Unstorable) {
        self.bump(if why == Unstorable::Oversized { Count::Oversized } else { Count::Unstorable });
        if !self.warned.swap(true, Relaxed) {
            let template = self.template.text;
            tracing::warn!(function, template, "a value is not cached: {why}");
        }
    }

    pub fn count_unchecked_connection(&self, function: &str, database_crate: DatabaseCrate) {
        self.bump(Count::UncheckedConnections);
        if self.warned_of_connection.swap(true, Relaxed) {
            return;
        }
        let remedy = match database_crate.get_feature() {
            (feature, false) => format!("enable the `{feature}` feature of cached-runtime"),
            (feature, true) => {
                format!("take it by `&mut`, from the release of {feature} that cached-runtime uses")
            }
        };
        tracing::warn!(
            function,
            template = self.template.text,
            "this function is not cached, because its connection cannot be asked whether a transaction is open: {remedy}, or add `committed` to `#[cache]` if none ever is"
        );
    }

    pub fn differed(&self, function: &str) {
        self.bump(Count::FailedAudits);
        if !self.warned_of_audit.swap(true, Relaxed) {
            let template = self.template.text;
            tracing::warn!(
                function,
                template,
                "a cached value differs from what its body returns: {FAILED_AUDIT}"
            );
        }
    }

    pub fn largest_value(&self) -> u64 {
        self.largest_value.load(Relaxed)
    }

    pub fn longest_load(&self) -> Duration {
        Duration::from_micros(self.longest_load_micros.load(Relaxed))
    }

    /// Whether any of its entries has had result tags or dependencies.
    pub fn has_hints(&self) -> bool {
        self.has_hints.load(Relaxed)
    }

    pub fn note_hints(&self) {
        if !self.has_hints() {
            self.has_hints.store(true, Relaxed);
        }
    }

    /// Whether any of its values has been large before compression.
    pub fn has_large_values(&self) -> bool {
        self.has_large_values.load(Relaxed)
    }

    pub fn note_large_value(&self) {
        self.has_large_values.store(true, Relaxed);
    }

    /// A moving average of its entries' sizes, once any has been large.
    #[inline]
    pub fn usual_size(&self) -> Option<usize> {
        Some(self.usual_size.load(Relaxed)).filter(|size| *size > 0)
    }

    pub fn note_size(&self, size: usize) {
        let usual = self.usual_size().map_or(size, |usual| (3 * usual + size) / 4);
        self.usual_size.store(usual.max(1), Relaxed);
    }

    /// Adds to the keys that are asked for before the first answer, and gives their number. Zero
    /// after it.
    #[inline]
    pub fn count_first_keys(&self, keys: usize) -> usize {
        if self.has_been_read.load(Relaxed) {
            0
        } else {
            self.first_keys.fetch_add(keys, Relaxed) + keys
        }
    }

    pub fn is_cold(&self) -> bool {
        self.cold_streak.load(Relaxed) == COLD_STREAK
    }

    pub fn found_entry(&self, found: bool) {
        if !self.has_been_read.load(Relaxed) {
            self.has_been_read.store(true, Relaxed);
        }
        let streak = self.cold_streak.load(Relaxed);
        let next = if found { 0 } else { COLD_STREAK.min(streak + 1) };
        if next != streak {
            self.cold_streak.store(next, Relaxed);
        }
    }
}

/// Looks first, since even a `fetch_max` that changes nothing takes the cache line from other
/// cores.
fn raise(record: &AtomicU64, value: u64) {
    if value > record.load(Relaxed) {
        record.fetch_max(value, Relaxed);
    }
}
