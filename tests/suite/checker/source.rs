//! The database of the checker: a version for each cell.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::support::{Down, ms};

pub const IDS: u8 = 4;

/// Each has cells of its own. `None` is outside all partitions.
pub type Tenant = Option<u8>;

/// Which cached function reads a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    Plain,
    /// It has no tag and a short body, so that the embedded store loads it without a claim.
    Quick,
    Locked,
    ResultTag,
    Stale,
    Ahead,
    Fallback,
    Batch,
    Manual,
    Local,
    Copies,
    Unstored,
    /// The same for all tenants.
    Shared,
    /// Also written by `Cache::set`.
    Set,
    /// Read through `untracked`, and written only by a `refresh` of its reader.
    Untracked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub subject: Subject,
    pub id: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub cell: Cell,
    pub tenant: Tenant,
    pub group: u8,
    pub version: u32,
    /// The place of the load's end in the order of events.
    pub order: u64,
}

#[derive(Clone)]
pub struct Source {
    pub seed: u64,
    pub tenant: Tenant,
    /// Whether two loads of one version are equal, and so say nothing of their order.
    pub is_repeatable: bool,
    versions: Arc<Mutex<HashMap<(Tenant, Cell), u32>>>,
    rng: Arc<Mutex<Rng>>,
    events: Arc<AtomicU64>,
    /// With `set` the last writer wins, so the writers of those cells take turns.
    pub set_turns: Arc<[tokio::sync::Mutex<()>; IDS as usize]>,
}

impl Source {
    pub fn new(seed: u64) -> Self {
        let (versions, events, set_turns) = Default::default();
        Self {
            seed,
            tenant: None,
            is_repeatable: false,
            versions,
            rng: Mutex::new(Rng::with_seed(seed)).into(),
            events,
            set_turns,
        }
    }

    pub fn owner(&self, cell: Cell) -> Tenant {
        self.tenant.filter(|_| cell.subject != Subject::Shared)
    }

    pub fn rng(&self) -> MutexGuard<'_, Rng> {
        self.rng.lock().unwrap()
    }

    pub fn next_event(&self) -> u64 {
        self.events.fetch_add(1, SeqCst)
    }

    pub async fn dawdle(&self) {
        let draw = self.rng().u64(0..16);
        if draw < 6 {
            tokio::time::sleep(ms(draw * 2)).await
        } else {
            tokio::task::yield_now().await
        }
    }

    pub fn row(&self, cell: Cell, version: u32) -> Loaded {
        Loaded {
            cell,
            tenant: self.owner(cell),
            group: cell.id / 2,
            version,
            order: if self.is_repeatable { 0 } else { self.next_event() },
        }
    }

    pub fn get_version(&self, cell: Cell) -> u32 {
        self.versions.lock().unwrap().get(&(self.owner(cell), cell)).copied().unwrap_or(0)
    }

    pub async fn load_many(
        &self,
        subject: Subject,
        ids: &[u8],
    ) -> Result<HashMap<u8, Loaded>, Down> {
        let cells = ids.iter().map(|&id| Cell { subject, id });
        let versions: Vec<_> = cells.map(|cell| (cell, self.get_version(cell))).collect();
        self.dawdle().await;
        if self.rng().u8(0..10) == 0 {
            return Err(Down);
        }
        Ok(versions.into_iter().map(|(cell, version)| (cell.id, self.row(cell, version))).collect())
    }

    pub async fn load(&self, subject: Subject, id: u8) -> Result<Loaded, Down> {
        Ok(self.load_many(subject, &[id]).await?.remove(&id).unwrap())
    }

    /// Returns the new version.
    pub fn commit(&self, cell: Cell) -> u32 {
        *self
            .versions
            .lock()
            .unwrap()
            .entry((self.owner(cell), cell))
            .and_modify(|version| *version += 1)
            .or_insert(1)
    }
}
