//! Renews the fences, locks and versions of running loads.
//!
//! One task serves all loads, away from the user's runtime: a body that blocks its thread holds on
//! to its lock, and a quick load costs only an entry in a map.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::active_load::ActiveLoad;
use crate::clock::Clock;
use crate::entry::Millis;
use crate::store::{Job, Op, SharedStore};

/// How long a fence or a version stays without a renewal. A version also outlives its entries by
/// this, so that it is there for the first renewal of any load that comes to depend on it.
pub(crate) const LEASED_TTL: Millis = 10_000;

struct Lease {
    jobs: Vec<Job>,
    /// Its dependencies so far are renewed too.
    load: Option<Arc<ActiveLoad>>,
    period: Duration,
    due: Duration,
}

#[derive(Default)]
struct Table {
    leases: HashMap<u64, Lease, foldhash::fast::RandomState>,
    /// When the current task wakes. A task that finds another time here has been replaced.
    alarm: Option<Duration>,
}

pub(crate) struct Leases {
    store: SharedStore,
    clock: Clock,
    table: Mutex<Table>,
}

impl Leases {
    pub fn new(store: SharedStore, clock: Clock) -> Arc<Self> {
        Arc::new(Self { store, clock, table: Mutex::default() })
    }

    /// Repeats `jobs` until [`Self::end`], in place of the owner's earlier ones.
    pub fn set(
        self: &Arc<Self>,
        owner: u64,
        period: Duration,
        jobs: Vec<Job>,
        load: Option<Arc<ActiveLoad>>,
    ) {
        let due = self.clock.now() + period;
        let mut table = self.table.lock();
        let due = table.leases.get(&owner).map_or(due, |earlier| earlier.due.min(due));
        table.leases.insert(owner, Lease { jobs, load, period, due });
        self.wake_by(&mut table, due);
    }

    pub fn end(&self, owner: u64) {
        let ended = self.table.lock().leases.remove(&owner);
        drop(ended);
    }

    fn wake_by(self: &Arc<Self>, table: &mut Table, due: Duration) {
        if table.alarm.is_some_and(|alarm| alarm <= due) {
            return;
        }
        table.alarm = Some(due);
        let (leases, alarm) =
            (Arc::downgrade(self), self.clock.sleep(due.saturating_sub(self.clock.now())));
        self.clock.spawn(async move {
            alarm.await;
            if let Some(renewals) = leases.upgrade().and_then(|leases| leases.renew(due)) {
                renewals.await;
            }
        });
    }

    fn renew(self: &Arc<Self>, alarm: Duration) -> Option<crate::store::ReplyFuture> {
        let now = self.clock.now().max(alarm);
        let mut table = self.table.lock();
        table.alarm.take_if(|current| *current == alarm)?;
        let mut jobs = Vec::new();
        // Those that are nearly due go along, so that many loads share one wake-up.
        let is_due = |(_, lease): &(_, &mut Lease)| lease.due <= now + lease.period / 4;
        for (&nonce, lease) in table.leases.iter_mut().filter(is_due) {
            lease.due = now + lease.period;
            jobs.extend_from_slice(&lease.jobs);
            let versions = lease.load.iter().flat_map(|load| load.version_names());
            jobs.extend(versions.map(|name| (name, Op::Version { nonce, ttl: LEASED_TTL })));
        }
        if let Some(due) = table.leases.values().map(|lease| lease.due).min() {
            self.wake_by(&mut table, due);
        }
        drop(table);
        (!jobs.is_empty()).then(|| self.store.send(jobs))
    }
}
