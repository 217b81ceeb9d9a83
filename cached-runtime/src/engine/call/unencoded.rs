//! The values of `codec = none`, in front of a server.
//!
//! Each process keeps their entries in a partition of its own, which every writer reaches as it does
//! a tenant's. So all the protocol applies, and an entry's payload only points to a value here.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::fast::RandomState;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::handle::Engine;
use super::versions;
use crate::clock::drop_on_blocking_thread;
use crate::codec::{ASSUMED_SIZE, Boxed};
use crate::entry::Body;
use crate::key::{KeySpace, Name};
use crate::local::{Journal, Removed, Tier};
use crate::random;
use crate::store::{Op, SharedStore};

const SWEEP_PERIOD: Duration = Duration::from_secs(1);
const CHECKS_AT_ONCE: usize = 64;
/// About what the table and the names of its versions add to a value.
const OVERHEAD: usize = 256;

type Values = Cache<Name, Arc<UnencodedValue>, BySize, RandomState>;

#[derive(Clone)]
struct BySize;

impl Weighter<Name, Arc<UnencodedValue>> for BySize {
    fn weight(&self, name: &Name, kept: &Arc<UnencodedValue>) -> u64 {
        (OVERHEAD + name.len()).saturating_add(kept.size) as u64
    }
}

struct UnencodedValue {
    number: u64,
    since: Duration,
    expires: Duration,
    /// `None` only while this is dropped.
    value: Option<Boxed>,
    size: usize,
    /// The names of its entry's versions. `None` while the entry has to be checked.
    version_names: Mutex<Option<Vec<Name>>>,
}

/// The table may drop it under its lock, or on the library's thread.
impl Drop for UnencodedValue {
    fn drop(&mut self) {
        drop_on_blocking_thread(self.value.take());
    }
}

pub(crate) struct UnencodedValues {
    /// The name of this process's partition. Values escape `!`, so it is no tenant's.
    pub partition: String,
    by_key: OnceLock<Arc<Values>>,
    numbers_used: AtomicU64,
}

impl UnencodedValues {
    pub fn new() -> Self {
        let partition = format!("@!{:x}:", random::nonce());
        Self { partition, by_key: OnceLock::new(), numbers_used: 0.into() }
    }

    /// Returns the payload that stands for it.
    pub fn keep(
        &self,
        engine: &Engine,
        key: &Name,
        value: Boxed,
        size: usize,
        ttl: Duration,
    ) -> Vec<u8> {
        let (number, since) = (self.numbers_used.fetch_add(1, Relaxed), engine.clock.now());
        let kept = UnencodedValue {
            number,
            since,
            expires: since + ttl,
            value: Some(value),
            size,
            version_names: None.into(),
        };
        let values = self.by_key.get_or_init(|| start(engine));
        values.insert(key.clone(), kept.into());
        engine.tier.set_other_weight(values.weight());
        engine.tier.make_room(&mut Removed::new());
        [&number.to_be_bytes(), key.as_bytes()].concat()
    }

    pub fn find(&self, payload: &[u8]) -> Option<Boxed> {
        let (number, key) = payload.split_first_chunk()?;
        let kept = self.by_key.get()?.get(str::from_utf8(key).ok()?)?;
        let value = kept.value.as_deref().filter(|_| kept.number == u64::from_be_bytes(*number));
        Some(value?.duplicate())
    }
}

/// A value may be a secret, or a client that holds more than memory. So it is dropped soon after
/// it has expired or been invalidated.
fn start(engine: &Engine) -> Arc<Values> {
    // The rest of the capacity is for the tier's copies. One shard lets a value take half of it.
    let capacity = (engine.settings.local_capacity / 4 * 3).max(1);
    let options = OptionsBuilder::new()
        .shards(1)
        .weight_capacity(capacity)
        .estimated_items_capacity((capacity as usize / ASSUMED_SIZE).max(1))
        .build()
        .expect("both capacities are set");
    let values =
        Values::with_options(options, BySize, RandomState::default(), DefaultLifecycle::default());
    let (values, clock) = (Arc::new(values), engine.clock);
    let weak =
        (Arc::downgrade(&values), Arc::downgrade(&engine.store), Arc::downgrade(&engine.tier));
    clock.spawn(async move {
        loop {
            clock.sleep(SWEEP_PERIOD).await;
            let (Some(values), Some(store), Some(tier)) =
                (weak.0.upgrade(), weak.1.upgrade(), weak.2.upgrade())
            else {
                return;
            };
            sweep(&values, &store, &tier, clock.now()).await;
        }
    });
    values
}

/// A change is either in this sweep's journal, or in that of a later one. A check reads the store
/// after this journal was taken, so it misses no change that is in an earlier one.
async fn sweep(values: &Values, store: &SharedStore, tier: &Tier, now: Duration) {
    let (journal, root) = (tier.changes.take_journal(), &tier.changes.root);
    let needs_check = |(key, kept): &(Name, Arc<UnencodedValue>)| {
        kept.expires <= now || kept.needs_check(key, &journal, root, now)
    };
    let to_check: Vec<_> = values.iter().filter(needs_check).collect();
    let check = |(key, kept): (Name, Arc<UnencodedValue>)| async move {
        if kept.expires <= now || kept.check_entry(&key, store).await == Some(false) {
            values.remove_if(&key, |current| Arc::ptr_eq(current, &kept));
        }
    };
    stream::iter(to_check).for_each_concurrent(CHECKS_AT_ONCE, check).await;
    tier.set_other_weight(values.weight());
}

impl UnencodedValue {
    fn needs_check(&self, key: &Name, journal: &Journal, root: &KeySpace, now: Duration) -> bool {
        let mut version_names = self.version_names.lock();
        version_names.take_if(|names| {
            !journal.is_empty()
                && names.iter().chain([key]).any(|name| journal.contains(root, name))
        });
        // A new value's entry may still be on its way to the store.
        version_names.is_none() && now >= self.since + SWEEP_PERIOD / 2
    }

    /// Whether its entry is valid. `None` if the store does not answer.
    async fn check_entry(&self, key: &Name, store: &SharedStore) -> Option<bool> {
        let record = store.one(key, Op::Read).await.ok()?;
        let body = record.entry().and_then(|(_, body, _)| Body::parse(body));
        let Some(body) = body.filter(|body| body.payload.starts_with(&self.number.to_be_bytes()))
        else {
            return Some(false);
        };
        let is_valid = versions::check(store, &body).await?;
        if is_valid {
            *self.version_names.lock() = Some(body.version_names().collect());
        }
        Some(is_valid)
    }
}
