//! Frees locks, and goes on trying where the store did not answer.
//!
//! A stalled server runs the claims that it was sent once it wakes, long after their callers have
//! given up. Without a release, the next calls would wait out those leases.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Clock;
use crate::store::{Job, Op, SharedStore};

const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Past any of these three, a lock is left to its lease.
const MAX_PENDING: usize = 10_000;
const MAX_REFUSALS: u8 = 3;
const MAX_OUTAGE: Duration = Duration::from_secs(60);

pub(crate) struct Unlocker {
    store: SharedStore,
    clock: Clock,
    /// `None` while no task is retrying.
    pending: Mutex<Option<VecDeque<Retry>>>,
}

struct Retry {
    job: Job,
    until: Duration,
    refusals: u8,
}

/// Has its releases retried when it is dropped.
struct Unconfirmed(Arc<Unlocker>, Vec<Job>);

impl Unlocker {
    pub fn new(store: SharedStore, clock: Clock) -> Arc<Self> {
        Arc::new(Self { store, clock, pending: Mutex::default() })
    }

    /// Sends the releases at once. The future ends when the store has answered, or has failed to.
    pub fn release(
        self: &Arc<Self>,
        releases: Vec<Job>,
    ) -> impl Future<Output = ()> + Send + use<> {
        let replies = self.store.send(releases.clone());
        let unconfirmed = Unconfirmed(self.clone(), releases);
        async move {
            let (mut unconfirmed, replies) = (unconfirmed, replies.await);
            let mut replies = replies.iter();
            unconfirmed.1.retain(|_| replies.next().is_some_and(Result::is_err));
        }
    }

    pub fn release_unawaited(self: &Arc<Self>, releases: Vec<Job>) {
        // Awaiting them follows any redirection.
        self.clock.spawn(self.release(releases));
    }

    async fn retry(this: Weak<Self>, clock: Clock) {
        loop {
            clock.sleep(RETRY_PAUSE).await;
            let Some(unlocker) = this.upgrade() else { return };
            let Some(due) = unlocker.take_reachable() else { return };
            if due.is_empty() {
                continue;
            }
            let replies =
                unlocker.store.send(due.iter().map(|retry| retry.job.clone()).collect()).await;
            let refused = due.into_iter().zip(&*replies).filter(|(_, reply)| reply.is_err());
            let again = refused.map(|(retry, _)| Retry { refusals: retry.refusals + 1, ..retry });
            unlocker.pending.lock().get_or_insert_default().extend(again);
        }
    }

    /// `None` once nothing is pending, and then the task has to end.
    fn take_reachable(&self) -> Option<Vec<Retry>> {
        let (now, mut pending) = (self.clock.now(), self.pending.lock());
        let is_selected = |retry: &Retry| now < retry.until && retry.refusals < MAX_REFUSALS;
        let all = pending.take().filter(|all| !all.is_empty())?.into_iter().filter(is_selected);
        let (due, later): (VecDeque<_>, _) =
            all.partition(|retry| self.store.reaches(&retry.job.0));
        *pending = Some(later);
        Some(due.into())
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        let Self(unlocker, releases) = self;
        // The embedded store has run them before `send` returned.
        if releases.is_empty() || !unlocker.store.properties().can_fail_over {
            return;
        }
        let (clock, mut pending) = (unlocker.clock, unlocker.pending.lock());
        if pending.is_none() {
            clock.spawn(Unlocker::retry(Arc::downgrade(unlocker), clock));
        }
        let (all, until) = (pending.get_or_insert_default(), clock.now() + MAX_OUTAGE);
        for (name, mut release) in releases.drain(..) {
            // By then the entry may have been filled, and would be marked as failing.
            if let Op::Release { back_off, .. } = &mut release {
                *back_off = 0;
            }
            all.push_back(Retry { job: (name, release), until, refusals: 0 });
        }
        all.drain(..all.len().saturating_sub(MAX_PENDING));
    }
}
