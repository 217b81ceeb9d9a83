//! The permits of `max_loads`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::wait_graph::{Blocker, Edges, Owner, WaitGraph};
use crate::random;

/// The right to run one load.
pub(crate) struct Permit {
    // Dropped first, so that the next holder never finds this one in the graph.
    _waited_for: Edges,
    /// Its type is hidden because clippy would otherwise find a guard in every cached function, and
    /// warn the user about it.
    _permit: Box<dyn Send + Sync>,
}

/// The permits of one function.
#[derive(Clone)]
pub(crate) struct Permits {
    /// In the graph, it waits for all their holders.
    pub owner: Owner,
    semaphore: Arc<Semaphore>,
    graph: Arc<WaitGraph>,
}

impl Permits {
    pub fn try_take(&self, holder: Owner) -> Option<Permit> {
        Some(self.give(self.semaphore.clone().try_acquire_owned().ok()?, holder))
    }

    pub async fn take(self, holder: Owner) -> Permit {
        let permit = self.semaphore.clone().acquire_owned().await;
        self.give(permit.expect("nobody closes the semaphore"), holder)
    }

    fn give(&self, permit: OwnedSemaphorePermit, holder: Owner) -> Permit {
        Permit {
            _waited_for: self.graph.add([(self.owner, Blocker::Local(holder))]),
            _permit: Box::new(permit),
        }
    }
}

/// By function and limit.
#[derive(Default)]
pub(crate) struct PermitTable(Mutex<HashMap<(&'static str, usize), Permits>>);

impl PermitTable {
    pub fn get_permits(
        &self,
        function: &'static str,
        limit: usize,
        graph: &Arc<WaitGraph>,
    ) -> Permits {
        let limit = limit.clamp(1, Semaphore::MAX_PERMITS);
        let new = || Permits {
            owner: random::nonce(),
            semaphore: Semaphore::new(limit).into(),
            graph: graph.clone(),
        };
        self.0.lock().entry((function, limit)).or_insert_with(new).clone()
    }
}
