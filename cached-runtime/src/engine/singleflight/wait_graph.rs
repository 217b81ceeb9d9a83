//! Who waits for whom in this process.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::per_process::PerProcess;

/// Names a call in the locks that it takes, or names the permits of a function.
pub(crate) type Owner = u64;

/// What stands in a call's way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Blocker {
    /// Something in this process.
    Local(Owner),
    /// The holder of a lock, which may be in any process.
    Lock(Owner),
}

/// For each owner, its blockers and how often each was added.
#[derive(Default)]
pub(crate) struct WaitGraph(Mutex<HashMap<Owner, HashMap<Blocker, usize>>>);

/// Waits that stay in the graph until this is dropped.
pub(crate) struct Edges(Arc<WaitGraph>, SmallVec<(Owner, Blocker), 2>);

impl WaitGraph {
    /// A cycle can lead through several caches.
    pub fn of_process() -> Arc<Self> {
        static GRAPH: PerProcess<Arc<WaitGraph>> = PerProcess::new();
        GRAPH.get_or_init(|_| Arc::default()).clone()
    }

    pub fn add(self: &Arc<Self>, edges: impl IntoIterator<Item = (Owner, Blocker)>) -> Edges {
        let (edges, mut graph) = (SmallVec::from_iter(edges), self.0.lock());
        for &(owner, blocker) in &edges {
            *graph.entry(owner).or_default().entry(blocker).or_default() += 1;
        }
        Edges(self.clone(), edges)
    }

    /// The holders of the locks that `waiter` waits for, directly or not. `None` if it waits for
    /// itself.
    pub fn locks_ahead_of(&self, waiter: Owner) -> Option<Vec<Owner>> {
        let graph = self.0.lock();
        let (mut unvisited, mut seen, mut locks) = (vec![waiter], HashSet::new(), Vec::new());
        while let Some(owner) = unvisited.pop() {
            let blockers = graph.get(&owner).into_iter().flat_map(HashMap::keys);
            for blocker in blockers.filter(|blocker| seen.insert(*blocker)) {
                let (Blocker::Local(next) | Blocker::Lock(next)) = *blocker;
                if next == waiter {
                    return None;
                }
                locks.extend(matches!(blocker, Blocker::Lock(_)).then_some(next));
                unvisited.push(next);
            }
        }
        Some(locks)
    }
}

impl Drop for Edges {
    fn drop(&mut self) {
        let mut graph = self.0.0.lock();
        for &(owner, blocker) in &self.1 {
            let Entry::Occupied(mut blockers) = graph.entry(owner) else { continue };
            if let Entry::Occupied(mut count) = blockers.get_mut().entry(blocker) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            if blockers.get().is_empty() {
                blockers.remove();
            }
        }
    }
}
