//! Hooks for this project's own tests and fuzzer. Not a stable interface.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::cache::{Builder, Cache};
use crate::clock::Clock;
use crate::codec::Limits;
use crate::engine::{AuditShare, Handle, Settings};
use crate::entry::{self, Body, HEAD_LEN, Head};
use crate::error::Error;
use crate::store::SharedStore;
use crate::store::faults::Faulty;
pub use crate::store::faults::{Faults, Rule};
#[cfg(feature = "redis")]
pub use crate::store::redis::set_host;

/// How a test's cache differs from a user's.
#[derive(Clone, Default)]
pub struct TestConfig {
    /// With `None`, nothing stands between the cache and its store.
    pub faults: Option<Faults>,
    /// In place of the usual one.
    pub dependency_limit: Option<usize>,
    /// The share of hits that are audited, from 0 to 1.
    pub audit: Option<f64>,
    /// Keeps values from their codecs, as the embedded store does in a release build.
    pub skips_codecs: bool,
    round_trips: Arc<AtomicUsize>,
    quick_loads: Arc<AtomicUsize>,
    are_faults_stopped: Arc<AtomicBool>,
}

impl TestConfig {
    /// A rig that counts round trips.
    pub fn with_faults(faults: Faults) -> Self {
        Self { faults: Some(faults), ..Self::default() }
    }

    /// How often its caches have sent jobs to their stores.
    pub fn round_trips(&self) -> usize {
        self.round_trips.load(SeqCst)
    }

    /// How many quick loads its caches with faults have begun.
    pub fn get_quick_load_count(&self) -> usize {
        self.quick_loads.load(SeqCst)
    }

    /// Its caches meet no more random faults from now on.
    pub fn stop_faults(&self) {
        self.are_faults_stopped.store(true, SeqCst);
    }

    /// Another cache on the embedded store of `cache`, as a second process would be on a server.
    pub fn sibling(&self, cache: &Cache) -> Cache {
        let (engine, space) = (&cache.0.engine, cache.0.space.clone());
        let store = self.around(engine.store.clone(), engine.clock);
        Cache(Handle::new(store, engine.clock, space, self.adjust(engine.settings)))
    }

    /// # Errors
    /// If a setting cannot be used.
    pub fn build(&self, mut builder: Builder) -> Result<Cache, Error> {
        builder.settings = self.adjust(builder.settings);
        builder = builder.audit(100.0 * self.audit.unwrap_or(0.0));
        builder.build_around(|store, clock| self.around(store, clock))
    }

    fn adjust(&self, settings: Settings) -> Settings {
        Settings {
            dependency_limit: self.dependency_limit.unwrap_or(settings.dependency_limit),
            audit: self.audit.map_or(settings.audit, AuditShare),
            checks_codecs: !self.skips_codecs,
            is_isolated: true,
            ..settings
        }
    }

    fn around(&self, inner: SharedStore, clock: Clock) -> SharedStore {
        let Some(faults) = self.faults else { return inner };
        let rng = Arc::new(fastrand::Rng::with_seed(faults.seed).into());
        let (round_trips, quick_loads) = (self.round_trips.clone(), self.quick_loads.clone());
        let is_stopped = self.are_faults_stopped.clone();
        Arc::new(Faulty { inner, faults, clock, rng, round_trips, quick_loads, is_stopped })
    }
}

/// The number of undelivered invalidations, without the wait for the server that `stats` has.
pub fn queued(cache: &Cache) -> usize {
    cache.0.engine.invalidator.backlog().queued()
}

/// Moves the whole process's time on, as a suspend of its host does.
#[cfg(target_os = "linux")]
pub fn suspend(span: std::time::Duration) {
    crate::uptime::skip(crate::clock::ticks(span));
}

/// Takes bytes through every step of a read, and returns the value as JSON if they hold one. With
/// `reseal` the checksum is made right first, so that a fuzzer gets past it.
pub fn decode_entry(record: &[u8], reseal: bool) -> Option<String> {
    let mut record = record.to_vec();
    if reseal {
        entry::seal(record.get_mut(HEAD_LEN..)?);
    }
    let body = Body::parse(Head::split(&record)?.1)?;
    let bytes = Limits::default().unpack(body.packing, body.payload)?;
    let value = body.packing.codec.read::<serde_json::Value>(&bytes);
    body.packing.codec.to_json(&bytes).or(value.map(|value| value.to_string()))
}
