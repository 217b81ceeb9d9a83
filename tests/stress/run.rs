//! What the scenarios share.

use std::alloc::System;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cached_runtime::testing::TestConfig;
use cached_runtime::{Builder, Cache, cache, invalidate};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{interval, sleep};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// A wait for something that may never happen ends after this.
const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
pub struct Run {
    pub has_cache: bool,
    pub is_short: bool,
}

impl Run {
    pub fn block_on<T>(scenario: impl Future<Output = T>) -> T {
        tokio::runtime::Runtime::new().unwrap().block_on(scenario)
    }

    pub fn size<T>(self, full: T, short: T) -> T {
        if self.is_short { short } else { full }
    }

    pub fn builder(self, url: &str) -> Builder {
        Cache::builder().url(if self.has_cache { url } else { "off" }).namespace("")
    }

    /// A connected cache with the default settings, which shares only the server with the others.
    pub async fn process(self, url: &str) -> Cache {
        let cache = TestConfig::default().build(self.builder(url)).unwrap();
        cache.stats().await;
        cache
    }

    /// How long it takes until a call for the id is a hit. Without a cache it does not try.
    pub async fn time_to_hit(self, cache: &Cache, id: u64) -> Duration {
        let started = Instant::now();
        while self.has_cache && !is_hit(cache, id).await && started.elapsed() < TIMEOUT {
            sleep(ms(2)).await;
        }
        started.elapsed()
    }
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn timed(future: impl Future) -> Duration {
    let started = Instant::now();
    _ = tokio::time::timeout(TIMEOUT, future).await;
    started.elapsed()
}

/// The bytes that this process has allocated and not freed.
pub fn heap() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

/// Counts the rows that are loaded.
#[derive(Clone, Default)]
pub struct Loads(Arc<AtomicUsize>);

impl Loads {
    pub fn add(&self, rows: usize) {
        self.0.fetch_add(rows, SeqCst);
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[cache(key = "v1:row:<id>", ttl = 1h, lock, skip(loads))]
async fn row(loads: &Loads, id: u64) -> u64 {
    loads.add(1);
    id
}

#[cache(key = "v1:row:<ids[]>", ttl = 1h, batch, skip(loads))]
async fn rows(loads: &Loads, ids: &[u64]) -> HashMap<u64, u64> {
    loads.add(ids.len());
    ids.iter().map(|&id| (id, id)).collect()
}

#[invalidate(key = "v1:row:<id>")]
pub async fn write_row(id: u64) {}

pub async fn is_hit(cache: &Cache, id: u64) -> bool {
    let loads = Loads::default();
    cache.scope(row(&loads, id)).await;
    loads.count() == 0
}

/// Reads the rows from zero up, and says how many of them had to be loaded.
pub async fn read_rows(cache: &Cache, count: u64) -> usize {
    let loads = Loads::default();
    for ids in Vec::from_iter(0..count).chunks(1000) {
        cache.scope(rows(&loads, ids)).await;
    }
    loads.count()
}

/// Makes calls, with their numbers, at a steady rate for ever. Each has a task of its own.
pub async fn steadily<F: Future<Output: Send> + Send + 'static>(
    per_second: u64,
    call: impl Fn(u64) -> F,
) {
    let (mut ticks, mut numbers) = (interval(ms(5)), 0..);
    loop {
        ticks.tick().await;
        numbers
            .by_ref()
            .take(per_second as usize / 200)
            .for_each(|number| drop(tokio::spawn(call(number))));
    }
}
