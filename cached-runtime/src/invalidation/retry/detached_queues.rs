//! The queues of caches that were dropped while their server was down.
//!
//! Each of those caches would keep its tables, and go on trying to connect. Here only their queues
//! stay, and one at a time for each server gets a store.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::exit::{self, Outstanding};
use super::queue::Queue;
use crate::clock::background;
use crate::key::KeySpace;
use crate::per_process::PerProcess;
use crate::store::{ServerSettings, StoreFactory};

/// After this, a queue that waits for a shard makes way for the others.
const TURN: Duration = Duration::from_secs(1);

/// A queue that has a store again.
pub(crate) trait Revived: Outstanding {
    /// Lets it come back to the detached queues if it is stuck.
    fn end_turn(&self);
}

/// Opens the store again, and starts to deliver the queue to it.
pub(crate) type Revive = fn(&StoreFactory, KeySpace, Queue) -> Option<Arc<dyn Revived>>;

#[derive(Default)]
pub(crate) struct DetachedQueues {
    servers: Mutex<HashMap<Arc<(String, ServerSettings)>, ServerQueues>>,
    emptied: Notify,
}

#[derive(Default)]
struct ServerQueues {
    waiting: VecDeque<(KeySpace, Queue)>,
    revived: Option<Arc<dyn Revived>>,
}

impl DetachedQueues {
    pub fn of_process() -> &'static Self {
        static DETACHED_QUEUES: PerProcess<Arc<DetachedQueues>> = PerProcess::new();
        DETACHED_QUEUES.get_or_init(|_| {
            let detached_queues = Arc::default();
            exit::register(Arc::<DetachedQueues>::downgrade(&detached_queues));
            detached_queues
        })
    }

    /// `take` runs under the lock, so that the exit hook finds the queue in one place or the other.
    pub fn admit(
        &'static self,
        factory: StoreFactory,
        root: KeySpace,
        take: impl FnOnce() -> Queue,
        revive: Revive,
    ) {
        let mut servers = self.servers.lock();
        let server_queues = servers.entry(factory.server.clone()).or_insert_with(|| {
            background().spawn(self.deliver_to(factory, revive));
            ServerQueues::default()
        });
        match server_queues.waiting.iter_mut().find(|(known, _)| *known == root) {
            Some((_, earlier)) => earlier.append(take()),
            None => server_queues.waiting.push_back((root, take())),
        }
    }

    async fn deliver_to(&self, factory: StoreFactory, revive: Revive) {
        while let Some(revived) = self.revive_next(&factory, revive) {
            let mut delivered = revived.clone().deliver();
            while tokio::time::timeout(TURN, &mut delivered).await.is_err() {
                if self
                    .servers
                    .lock()
                    .get(&factory.server)
                    .is_some_and(|all| !all.waiting.is_empty())
                {
                    revived.end_turn();
                }
            }
        }
        self.emptied.notify_waiters();
    }

    fn revive_next(&self, factory: &StoreFactory, revive: Revive) -> Option<Arc<dyn Revived>> {
        let mut servers = self.servers.lock();
        let server_queues = servers.get_mut(&factory.server)?;
        server_queues.revived = std::iter::from_fn(|| server_queues.waiting.pop_front())
            .find_map(|(root, queue)| revive(factory, root, queue));
        server_queues.revived.clone().or_else(|| servers.remove(&factory.server)?.revived)
    }
}

impl Outstanding for DetachedQueues {
    fn count(&self) -> usize {
        let count = |server_queues: &ServerQueues| {
            let revived = server_queues.revived.as_ref().map_or(0, |revived| revived.count());
            revived + server_queues.waiting.iter().map(|(_, queue)| queue.len()).sum::<usize>()
        };
        self.servers.lock().values().map(count).sum()
    }

    fn deliver(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                let emptied = self.emptied.notified();
                if self.servers.lock().is_empty() {
                    return;
                }
                emptied.await;
            }
        })
    }
}
