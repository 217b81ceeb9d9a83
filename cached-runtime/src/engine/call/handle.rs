//! The parts of one cache.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::active_load::EngineId;
use super::audit::AuditShare;
use super::leases::Leases;
use super::unencoded::UnencodedValues;
use super::watchdog::Watchdog;
use crate::clock::Clock;
use crate::codec::{Limits, Types};
use crate::counter_store::buffer::CounterBuffer;
use crate::engine::model::origin::Origin;
use crate::engine::services::hints::Hints;
use crate::engine::services::listener::StoreListener;
use crate::engine::services::log_tails::LogTails;
use crate::engine::services::sizes::Sizes;
use crate::engine::services::unlocker::Unlocker;
use crate::engine::singleflight::flights::Flights;
use crate::engine::singleflight::permits::PermitTable;
use crate::engine::singleflight::wait_graph::WaitGraph;
use crate::invalidation::{Invalidator, TagLogs};
use crate::key::KeySpace;
use crate::local::{Reader, Tier};
use crate::per_process::{PerProcess, Process};
use crate::stats::{CounterTable, HotKeys, OutboxStats};
use crate::store::{Properties, SharedStore};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub limits: Limits,
    pub local_capacity: u64,
    pub queue_limit: usize,
    pub replay_window: Duration,
    pub refresh_timeout: Duration,
    pub dependency_limit: usize,
    pub audit: AuditShare,
    /// Whether the embedded store's values go through their codecs, as a server's would.
    pub checks_codecs: bool,
    /// For a test: it knows nothing of the partitions and the waits of the process's other caches.
    pub is_isolated: bool,
    pub requires_partition: bool,
}

pub(crate) struct Engine {
    pub store: SharedStore,
    pub properties: Properties,
    pub clock: Clock,
    pub settings: Settings,
    pub tier: Arc<Tier>,
    pub invalidator: Arc<Invalidator>,
    pub counter_table: Arc<CounterTable>,
    pub hot_keys: HotKeys,
    pub counter_buffer: Arc<CounterBuffer>,
    pub outboxes: Mutex<HashMap<String, OutboxStats>>,
    #[cfg(feature = "metrics")]
    pub publisher: crate::stats::publish::Publisher,
    /// The namespace, without any partition.
    pub root: KeySpace,
    has_cleanup_task: Once,
    is_partitioned: AtomicBool,
    pub(crate) warned_of_no_partition: AtomicBool,
    pub(crate) id: EngineId,
    pub(crate) flights: Arc<Flights>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) unlocker: Arc<Unlocker>,
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) wait_graph: Arc<WaitGraph>,
    pub(crate) permits: PermitTable,
    pub(crate) hints: Hints,
    pub(crate) sizes: Sizes,
    pub(crate) unencoded: UnencodedValues,
    pub(crate) log_tails: Arc<LogTails>,
}

/// Leads to the engine of the current process. The child of a `fork` gets a new one at first use.
#[derive(Clone)]
pub(crate) struct SharedEngine(Arc<Engines>);

struct Engines {
    process: Process,
    first: Engine,
    forked: PerProcess<Engine>,
}

/// An engine, and the part of its keys that a caller sees.
#[derive(Clone)]
pub(crate) struct Handle {
    pub engine: SharedEngine,
    pub space: KeySpace,
}

pub(crate) static DEFAULT: OnceLock<Handle> = OnceLock::new();

/// Whether the process has entered the scope of a partition, on any cache.
static HAS_TENANTS: AtomicBool = AtomicBool::new(false);

impl Engine {
    fn new(store: SharedStore, clock: Clock, space: KeySpace, settings: Settings) -> Self {
        static ENGINES_MADE: AtomicU64 = AtomicU64::new(0);
        let properties = store.properties();
        let own_tier = || Arc::new(Tier::new(settings.local_capacity, clock, space.clone()));
        let tier = store.tier().unwrap_or_else(own_tier);
        let invalidator = Invalidator::new(
            store.clone(),
            tier.clone(),
            clock,
            space.clone(),
            settings.queue_limit,
            settings.replay_window,
        );
        let flights = Arc::default();
        let log_tails = LogTails::new(store.clone(), clock, TagLogs::all_names(&space));
        store.attach(Arc::new(StoreListener {
            tier: Arc::downgrade(&tier),
            invalidator: Arc::downgrade(&invalidator),
            flights: Arc::downgrade(&flights),
            log_tails: Arc::downgrade(&log_tails),
            clock,
        }));
        Self {
            counter_buffer: CounterBuffer::new(
                (properties.is_enabled && properties.can_fail_over).then(|| store.clone()),
                clock,
            ),
            leases: Leases::new(store.clone(), clock),
            log_tails,
            unlocker: Unlocker::new(store.clone(), clock),
            watchdog: Watchdog::new(clock),
            wait_graph: if settings.is_isolated { Arc::default() } else { WaitGraph::of_process() },
            store,
            properties,
            clock,
            settings,
            tier,
            invalidator,
            counter_table: Arc::default(),
            hot_keys: HotKeys::new(),
            outboxes: Mutex::default(),
            #[cfg(feature = "metrics")]
            publisher: Default::default(),
            root: space,
            has_cleanup_task: Once::new(),
            is_partitioned: settings.requires_partition.into(),
            warned_of_no_partition: false.into(),
            id: ENGINES_MADE.fetch_add(1, Relaxed),
            flights,
            permits: PermitTable::default(),
            hints: Hints::default(),
            sizes: Sizes::default(),
            unencoded: UnencodedValues::new(),
        }
    }

    /// It keeps the counters, the switches and the queue, and begins with an empty tier.
    fn for_child(&self) -> Self {
        let mut child =
            Self::new(self.store.reopen(), self.clock, self.root.clone(), self.settings);
        child.counter_table = self.counter_table.clone();
        #[cfg(feature = "metrics")]
        child.publisher.inherit(&self.publisher, &self.counter_table);
        child.is_partitioned = self.is_partitioned().into();
        child.invalidator.inherit(&self.invalidator);
        child
    }

    /// Whether it has been used with a partition. A call outside all of them may then be a tenant's
    /// that has lost its scope.
    #[inline]
    pub fn is_partitioned(&self) -> bool {
        self.is_partitioned.load(SeqCst)
    }

    #[inline(always)]
    pub fn reader(&self, origin: &Origin, types: &'static Types) -> Reader {
        Reader { engine: self.id, signature: origin.signature, instance: origin.instance, types }
    }

    /// A test's cache needs none, and its clock cannot be read from another thread.
    pub(crate) fn start_cleanup_task(&self) {
        if !self.clock.follows_tokio() {
            self.has_cleanup_task.call_once(|| {
                crate::engine::services::cleanup::start(Arc::downgrade(&self.tier), &self.store)
            });
        }
    }

    pub fn outbox_stats(&self) -> Option<OutboxStats> {
        let sum = |one: OutboxStats, other: OutboxStats| OutboxStats {
            backlog: one.backlog + other.backlog,
            age: one.age.max(other.age),
        };
        self.outboxes.lock().values().copied().reduce(sum)
    }

    #[cfg(feature = "metrics")]
    pub fn publish(&self) {
        let outbox = self.outbox_stats().unwrap_or_default();
        let (waiting_counts, lost_counts) = self.counter_buffer.get_totals();
        let gauges = [
            ("cache_waiting_counts", waiting_counts as f64),
            ("cache_lost_counts", lost_counts as f64),
            ("cache_outbox_backlog", outbox.backlog as f64),
            ("cache_outbox_age_seconds", outbox.age.as_secs_f64()),
            ("cache_queued_invalidations", self.invalidator.backlog().queued() as f64),
            ("cache_sweeps", self.invalidator.sweeps() as f64),
            ("cache_local_bytes", self.tier.weight() as f64),
            ("cache_store_down", f64::from(u8::from(self.store.health().some_down))),
        ];
        self.publisher.publish(&self.counter_table, &gauges);
    }

    fn set_partitioned(&self) {
        if !self.is_partitioned() {
            self.is_partitioned.store(true, SeqCst);
        }
    }

    /// A task that a tenant's request spawns has no scope, and may reach a cache that no scope
    /// does.
    pub(crate) fn note_unscoped_call(&self) {
        if HAS_TENANTS.load(SeqCst) && !self.settings.is_isolated {
            self.set_partitioned();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.invalidator.detach_queue();
    }
}

impl Deref for SharedEngine {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        if self.0.process.is_current() { &self.0.first } else { self.of_child() }
    }
}

/// The child of a `fork` must not run the destructors of what it has inherited.
impl Drop for SharedEngine {
    #[inline]
    fn drop(&mut self) {
        if !self.0.process.is_current() {
            std::mem::forget(self.0.clone());
        }
    }
}

impl SharedEngine {
    #[cold]
    fn of_child(&self) -> &Engine {
        self.0.forked.get_or_init(|parent| {
            #[cfg(feature = "metrics")]
            self.publish_regularly();
            parent.unwrap_or(&self.0.first).for_child()
        })
    }

    #[cfg(feature = "metrics")]
    pub fn publish_regularly(&self) {
        let engines = Arc::downgrade(&self.0);
        crate::clock::background().spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let Some(engines) = engines.upgrade() else { return };
                Self(engines).publish();
            }
        });
    }
}

impl Handle {
    pub fn note_scope(&self) {
        self.note_partition();
        let is_tenants = !self.space.is_root() && !self.engine.settings.is_isolated;
        if is_tenants && !HAS_TENANTS.load(SeqCst) {
            HAS_TENANTS.store(true, SeqCst);
            DEFAULT.get().inspect(|default| default.engine.set_partitioned());
        }
    }

    pub(crate) fn note_partition(&self) {
        if !self.space.is_root() {
            self.engine.set_partitioned();
        }
    }

    /// Where the entries of a function with these types are.
    #[inline]
    pub fn space_for(&self, types: &Types) -> Cow<'_, KeySpace> {
        if !types.stays_in_process() {
            return Cow::Borrowed(&self.space);
        }
        let partitions = [self.space.partitions(), &self.engine.unencoded.partition].concat();
        Cow::Owned(self.space.with_partitions(&partitions))
    }

    pub fn in_space(&self, space: KeySpace) -> Self {
        Self { engine: self.engine.clone(), space }
    }

    pub fn new(store: SharedStore, clock: Clock, space: KeySpace, settings: Settings) -> Self {
        let first = Engine::new(store, clock, space.clone(), settings);
        let engines = Engines { process: Process::default(), first, forked: PerProcess::new() };
        Self { engine: SharedEngine(Arc::new(engines)), space }
    }

    /// The default cache is borrowed, since all threads would fight over its reference counts.
    pub fn share(&self) -> Cow<'static, Self> {
        DEFAULT
            .get()
            .filter(|default| {
                Arc::ptr_eq(&default.engine.0, &self.engine.0) && default.space.is(&self.space)
            })
            .map_or_else(|| Cow::Owned(self.clone()), Cow::Borrowed)
    }
}
