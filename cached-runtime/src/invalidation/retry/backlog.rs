//! What this process knows and the store may not: undelivered invalidations, and recent ones that a
//! failover could undo. Readers ask it whether to believe the store.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::Notify;

use super::history::History;
use super::queue::{DeliveryResult, Generation, Queue};
use crate::clock::ticks;
use crate::invalidation::target::{Sweep, Target};
use crate::local::{ChangeCount, Tier};
use crate::store::SlotSet;
use crate::sync::{AtomicU64, AtomicUsize, Mutex};

/// What a reader notes before it asks the store, to judge the answer by.
#[derive(Clone, Copy, Default)]
pub(crate) struct Snapshot {
    pub changes: ChangeCount,
    pub had_queue: bool,
    failovers: u64,
}

struct State {
    queue: Queue,
    history: History,
}

pub(crate) struct Backlog {
    tier: Arc<Tier>,
    state: Mutex<State>,
    /// The queue's length, readable without the lock.
    queued: AtomicUsize,
    /// The tick of the last delivery from the queue or addition to it, or zero.
    last_change: AtomicU64,
    failovers: AtomicU64,
    /// The queue has grown or shrunk.
    pub(crate) changed: Notify,
}

impl Backlog {
    pub(crate) fn new(tier: Arc<Tier>, queue: Queue, history: History) -> Self {
        Self {
            tier,
            queued: AtomicUsize::new(queue.len()),
            state: Mutex::new(State { queue, history }),
            last_change: AtomicU64::new(0),
            failovers: AtomicU64::new(0),
            changed: Notify::new(),
        }
    }

    #[inline]
    pub fn queued(&self) -> usize {
        self.queued.load(SeqCst)
    }

    /// Whether the queue has had an invalidation in the last `span`.
    pub fn had_queue_within(&self, span: Duration) -> bool {
        let is_recent = |tick| tick != 0 && self.tier.clock.tick() < tick + ticks(span);
        self.queued() > 0 || is_recent(self.last_change.load(SeqCst))
    }

    pub fn failovers(&self) -> u64 {
        self.failovers.load(SeqCst)
    }

    /// The queue is looked at last, and [`Self::replay`] and [`Self::enqueue`] fill it first. So a
    /// reader that finds it empty has the counts from before them, and will see those change.
    pub fn snapshot(&self) -> Snapshot {
        let (failovers, changes) = (self.failovers(), self.tier.changes.count());
        Snapshot { changes, had_queue: self.queued() > 0, failovers }
    }

    /// Whether an answer about these names may predate an invalidation that was queued at `before`.
    ///
    /// 1. A reader finds a name in the queue, and asks the store, which still has the record.
    /// 2. The delivery deletes the record, notes a change in the tier, and then leaves the queue.
    /// 3. The reader looks in the queue, and then for a change. One of the two shows the name.
    pub fn has_pending_invalidation<'a>(
        &self,
        before: Snapshot,
        names: impl IntoIterator<Item = &'a str> + Clone,
    ) -> bool {
        let was_queued = || {
            self.holds(names.clone()) || !self.tier.changes.unchanged(before.changes, names.clone())
        };
        before.failovers != self.failovers() || (before.had_queue && was_queued())
    }

    pub fn holds<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        // Each name is asked about, so that all those under a sweep are swept ahead together.
        let is_any_held = |state: &mut State| {
            names.into_iter().filter(|name| state.queue.affects(name)).count() > 0
        };
        self.queued() > 0 && self.edit(is_any_held)
    }

    pub(crate) fn enqueue(&self, targets: &[Target]) {
        self.edit(|state| targets.iter().for_each(|target| state.queue.push(target.clone())));
        targets.iter().for_each(|target| self.tier.change(&target.name));
    }

    pub(crate) fn enqueue_sweep(&self, sweep: Sweep) {
        self.edit(|state| state.queue.push_sweep(sweep));
        self.tier.change("");
    }

    pub(crate) fn take(&self, most: usize) -> Vec<(Target, Generation)> {
        self.edit(|state| state.queue.take(most))
    }

    /// The tier has to be told of a delivery before this.
    pub(crate) fn settle(
        &self,
        taken: &[(Target, Generation)],
        get_result: impl Fn(usize) -> DeliveryResult,
    ) {
        self.edit(|state| {
            for (index, (target, generation)) in taken.iter().enumerate() {
                state.queue.settle(&target.name, *generation, get_result(index));
            }
        });
    }

    pub(crate) fn unblock(&self) {
        self.edit(|state| state.queue.unblock());
    }

    pub(crate) fn sweeps(&self) -> (Vec<Sweep>, Vec<Generation>) {
        self.state.lock().queue.sweeps.clone().into_iter().unzip()
    }

    pub(crate) fn dequeue_sweep(&self, sweep: &Sweep, generation: Generation) {
        self.edit(|state| state.queue.swept(sweep, generation));
    }

    /// Queues what was delivered to the slots in the replay window before `last_seen`, and since.
    /// If anything was delivered anywhere, also queues the records there that every write changes.
    pub(crate) fn replay(&self, last_seen: Duration, slots: SlotSet, common: Vec<Target>) {
        let mut state = self.state.lock();
        let State { queue, history } = &mut *state;
        if history.replay_into(queue, last_seen, &slots) {
            common.into_iter().for_each(|target| queue.push(target));
        }
        self.queued.store(queue.len(), SeqCst);
        self.failovers.fetch_add(1, SeqCst);
        drop(state);
        self.tier.change("");
        self.changed.notify_waiters();
    }

    /// Takes out the queue, for a backlog that no reader asks any more.
    pub(crate) fn take_queue(&self) -> Queue {
        self.edit(|state| state.queue.take_all())
    }

    /// Takes over the queue of the process that this one was forked from, which may have ended. A
    /// queue that a thread was changing just then is left to that process.
    pub(crate) fn inherit(&self, parent: &Self) {
        if let Some(mut inherited) = parent.state.try_lock() {
            self.edit(|state| state.queue.append(inherited.queue.take_all()));
        }
    }

    pub(crate) fn has_old_history(&self, now: Duration) -> bool {
        self.state.lock().history.has_old(now)
    }

    pub(crate) fn forget_old_history(&self, now: Duration, outage: Option<u64>) {
        self.state.lock().history.forget_old(now, outage);
    }

    /// Notes a delivery for replay. False if it has to be made again:
    /// 1. a writer notes the count of failovers, and its delete reaches the old primary;
    /// 2. a failover replays the history, which lacks that delete, and raises the count;
    /// 3. the writer adds to the history, too late, and finds the count changed.
    pub(crate) fn remember<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a Target>,
        sweeps: &[Sweep],
        failovers_before: u64,
        now: Duration,
    ) -> bool {
        let history = &mut self.state.lock().history;
        targets.into_iter().for_each(|target| history.push(target, now));
        sweeps.iter().for_each(|sweep| history.push_sweep(sweep.clone(), now));
        self.failovers() == failovers_before
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let sizes = |state: &State| (state.queue.len(), state.queue.sweeps.len());
        let (before, result) = (sizes(&state), edit(&mut state));
        if sizes(&state) != before {
            self.last_change.store(self.tier.clock.tick().max(1), SeqCst);
            self.queued.store(state.queue.len(), SeqCst);
            drop(state);
            self.changed.notify_waiters();
        }
        result
    }
}
