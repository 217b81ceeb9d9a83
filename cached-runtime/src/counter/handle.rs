//! A counter, and the tables in which its threads add.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::time::Duration;

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::flusher::{Batch, Flusher};
use crate::cache::{Cache, resolve, unscoped};
use crate::codec::Value;
use crate::counter_store::buffer::{BufferId, Source};
use crate::engine::{Context, Handle};
use crate::key::KeySpace;
use crate::per_process::PerProcess;
use crate::per_thread::PerThread;

/// Counts by id, such as page views, which reach the database in one write for many.
///
/// They add up in the process, then in the store, and [`write_behind`](Self::write_behind) hands
/// the sums to your code. A crash can lose some, so orders and money do not belong
/// here. It uses the current cache, and the current partition.
///
/// ```
/// use cached_runtime::Counter;
///
/// static VIEWS: Counter<u64> = Counter::new("views");
///
/// # #[tokio::main] async fn main() {
/// VIEWS.add(&7, 1);
/// assert_eq!(VIEWS.pending(&7).await, 1);
/// tokio::spawn(VIEWS.write_behind(std::time::Duration::from_secs(10), async |batch| {
///     // In one transaction: record `batch.id`, and if it is new, add `batch.counts`.
///     std::io::Result::Ok(())
/// }));
/// # }
/// ```
pub struct Counter<K: Send> {
    name: &'static str,
    threads: PerProcess<Threads<K>>,
}

struct Threads<K: Send> {
    own: PerThread<Tables<K>>,
    /// For threads that are ending.
    spare: Tables<K>,
}

type Counts<K> = HashMap<K, i64, RandomState>;

/// Only the buffer ever waits for the lock, four times a second.
#[repr(align(128))]
struct Tables<K>(Mutex<Vec<Table<K>>>);

/// One thread's counts for one cache.
struct Table<K> {
    buffer_id: BufferId,
    root: KeySpace,
    outside: Counts<K>,
    partitions: HashMap<KeySpace, Counts<K>, RandomState>,
}

impl<K> Default for Tables<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Value + Eq + Hash> Counter<K> {
    /// The name is the counter's identity in the store. Change it if the type of the ids changes.
    pub const fn new(name: &'static str) -> Self {
        Self { name, threads: PerProcess::new() }
    }

    /// Adds to an id's count, which may also go down. It waits for nothing.
    #[inline]
    pub fn add(&'static self, id: &K, amount: i64) {
        if Context::is_set() {
            Context::with(|context| self.add_in(&resolve(None, context, false), id, amount));
        } else {
            self.add_in(unscoped(None), id, amount);
        }
    }

    fn add_in(&'static self, cache: &Handle, id: &K, amount: i64) {
        let (engine, threads) = (&*cache.engine, self.threads());
        let mut tables = threads.own.get_or_default().unwrap_or(&threads.spare).0.lock();
        let known = tables.iter().position(|table| table.buffer_id == engine.counter_buffer.id);
        let index = known.unwrap_or_else(|| {
            let (outside, partitions) = Default::default();
            tables.push(Table {
                buffer_id: engine.counter_buffer.id,
                root: engine.root.clone(),
                outside,
                partitions,
            });
            tables.len() - 1
        });
        let Table { outside, partitions, .. } = &mut tables[index];
        let counts = if cache.space.is_root() {
            outside
        } else {
            partitions.entry(cache.space.clone()).or_default()
        };
        match counts.get_mut(id) {
            Some(count) => *count = count.saturating_add(amount),
            None => _ = counts.insert(id.clone(), amount),
        }
        drop(tables);
        if known.is_none() {
            engine.counter_buffer.schedule_collection(self);
        }
    }

    /// What has been added to the id and is not in the database yet: by this process, and by others
    /// until a quarter of a second ago. If the store is down, only what waits in this process.
    pub async fn pending(&self, id: &K) -> i64 {
        let (Cache(cache), Some(text)) = (Cache::current(), Self::encode(id)) else { return 0 };
        let in_threads = || {
            let in_table = |table: &Table<K>| {
                let counts = if cache.space.is_root() {
                    &table.outside
                } else {
                    table.partitions.get(&cache.space)?
                };
                counts
                    .get(id)
                    .copied()
                    .filter(|_| table.buffer_id == cache.engine.counter_buffer.id)
            };
            let in_thread =
                |tables: &Tables<K>| Vec::from_iter(tables.0.lock().iter().filter_map(in_table));
            self.all_tables().flat_map(in_thread).fold(0, i64::saturating_add)
        };
        cache
            .engine
            .counter_buffer
            .get_pending((self.name, cache.space.clone()), text, in_threads)
            .await
    }

    /// Hands the sums to `write` once in each period, in batches of about 1,000 ids. It never
    /// returns, so spawn it, in every process: one at a time does the work.
    ///
    /// A batch is offered again under the same id, here or in another process, until `write` returns
    /// `Ok`. Other batches go on meanwhile. Outside a partition it takes every tenant's counts,
    /// and `write` runs in their scope.
    pub async fn write_behind<E: Display>(
        &self,
        every: Duration,
        write: impl AsyncFnMut(Batch<K>) -> Result<(), E>,
    ) {
        Flusher::new(self.name, Cache::current().0, write).run(every).await;
    }

    /// Does one round of [`write_behind`](Self::write_behind) now, and says whether all of it
    /// worked. Call it before a process exits whose store is embedded, and in tests.
    pub async fn write_now<E: Display>(
        &self,
        write: impl AsyncFnMut(Batch<K>) -> Result<(), E>,
    ) -> bool {
        Flusher::new(self.name, Cache::current().0, write).round().await
    }

    #[inline]
    fn threads(&self) -> &Threads<K> {
        self.threads
            .get_or_init(|_| Threads { own: PerThread::default(), spare: Tables::default() })
    }

    fn all_tables(&self) -> impl Iterator<Item = &Tables<K>> {
        self.threads().own.iter().chain([&self.threads().spare])
    }

    fn encode(id: &K) -> Option<String> {
        serde_json::to_string(id).ok()
    }
}

impl<K: Value + Eq + Hash> Source for Counter<K> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn drain(&self, buffer_id: BufferId, take: &mut dyn FnMut(&KeySpace, Option<String>, i64)) {
        for tables in self.all_tables() {
            let own = tables.0.lock().extract_if(.., |table| table.buffer_id == buffer_id).next();
            let Some(Table { root, outside, partitions, .. }) = own else { continue };
            for (space, counts) in partitions.into_iter().chain([(root, outside)]) {
                counts.into_iter().for_each(|(id, amount)| take(&space, Self::encode(&id), amount));
            }
        }
    }
}

impl<K: Send> fmt::Debug for Counter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counter").field(&self.name).finish()
    }
}
