//! Delivers invalidations, and goes on trying those that the store did not take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::retry::backlog::Backlog;
use super::retry::detached_queues::{DetachedQueues, Revived};
use super::retry::dispatcher::{Dispatcher, ROUND};
use super::retry::exit::{self, Outstanding};
use super::retry::history::History;
use super::retry::queue::Queue;
use super::send::scan::Progress;
use super::send::sender::{InvalidationSender, Report};
use super::send::tag_log::TagLogs;
use super::target::{Sweep, Target};
use crate::clock::{Clock, Tick};
use crate::key::KeySpace;
use crate::local::Tier;
use crate::store::layout::IdHash;
use crate::store::{Listener, Op, SharedStore, SlotSet, StoreFactory};

type Work = (Vec<Target>, Option<Sweep>);

/// Where an invalidation is when the call that made it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Delivery {
    /// The store has it: no call that begins now, in any process, gets the old value.
    Delivered,
    /// The cache is off, so this process has no store to tell.
    Off,
    /// A [`transaction`](crate::transaction) holds it until it ends.
    Held,
    /// The store did not answer. This process no longer serves the old value, and keeps trying.
    Queued,
}

pub(crate) struct Invalidator {
    pub(super) dispatcher: Dispatcher,
    pub is_enabled: bool,
    is_draining: Mutex<bool>,
    /// Whether its cache has been dropped.
    is_detached: AtomicBool,
    is_revived: bool,
    /// Second deletes that are not due yet, by number.
    delayed: Mutex<BTreeSet<u64>>,
    /// Copies of what callers are delivering, by number. `exit` drops no future that could queue
    /// it.
    under_way: Mutex<BTreeMap<u64, Work>>,
    numbers_used: AtomicU64,
    /// Set when the process exits, which makes them all due.
    shutdown_signal: SetOnce<()>,
}

impl Invalidator {
    pub fn new(
        store: SharedStore,
        tier: Arc<Tier>,
        clock: Clock,
        root: KeySpace,
        limit: usize,
        replay: Duration,
    ) -> Arc<Self> {
        let properties = store.properties();
        let replay = if properties.can_fail_over { replay } else { Duration::ZERO };
        let queue = Queue::new(root.clone(), limit, properties.slot_of);
        let backlog = Backlog::new(
            tier.clone(),
            queue,
            History::new(root.clone(), replay, limit, properties.slot_of),
        );
        let invalidator = Arc::new(Self::assemble(store, tier, clock, root, backlog));
        if properties.can_fail_over {
            DetachedQueues::of_process();
            exit::register(Arc::<Self>::downgrade(&invalidator));
        }
        invalidator
    }

    fn assemble(
        store: SharedStore,
        tier: Arc<Tier>,
        clock: Clock,
        root: KeySpace,
        backlog: Backlog,
    ) -> Self {
        let properties = store.properties();
        let (log_names, marker_limit) = (TagLogs::all_names(&root), Mutex::default());
        let sender = InvalidationSender { log_names, marker_limit, store, tier, clock, root };
        Self {
            dispatcher: Dispatcher { sender, backlog, progress: Notify::new() },
            is_enabled: properties.is_enabled,
            is_draining: false.into(),
            is_detached: false.into(),
            is_revived: false,
            delayed: Mutex::default(),
            under_way: Mutex::default(),
            numbers_used: 0.into(),
            shutdown_signal: SetOnce::new(),
        }
    }

    /// One that only delivers the queue of a dropped cache.
    fn revive(factory: &StoreFactory, root: KeySpace, queue: Queue) -> Option<Arc<dyn Revived>> {
        let ((url, settings), clock) = (&*factory.server, Clock::system());
        let store = (factory.open)(url, settings, root.namespace()).ok()?;
        let tier = Arc::new(Tier::new(0, clock, root.clone()));
        let backlog =
            Backlog::new(tier.clone(), queue, History::new(root.clone(), Duration::ZERO, 0, |_| 0));
        let invalidator = Arc::new(Self {
            is_revived: true,
            ..Self::assemble(store.clone(), tier, clock, root, backlog)
        });
        store.attach(Arc::new(Arc::downgrade(&invalidator)));
        invalidator.start_draining();
        Some(invalidator)
    }

    /// See [`Backlog::inherit`].
    pub fn inherit(self: &Arc<Self>, parent: &Self) {
        if parent.backlog().queued() > 0 {
            self.backlog().inherit(parent.backlog());
            self.start_draining();
        }
    }

    pub fn detach_queue(&self) {
        self.is_detached.store(true, SeqCst);
    }

    pub fn backlog(&self) -> &Backlog {
        &self.dispatcher.backlog
    }

    pub(super) fn sender(&self) -> &InvalidationSender {
        &self.dispatcher.sender
    }

    pub fn logs(&self) -> TagLogs<'_> {
        self.sender().logs()
    }

    /// How many sweeps are queued or under way.
    pub fn sweeps(&self) -> usize {
        let under_way = self.under_way.lock().values().filter(|(_, sweep)| sweep.is_some()).count();
        under_way + self.backlog().sweeps().0.len()
    }

    /// Delivers now, and queues what the store does not take, also if the future is dropped.
    pub async fn invalidate(self: &Arc<Self>, targets: Vec<Target>) -> Delivery {
        let mut left = Undelivered::new(self, targets, None);
        let Report { removed, groups_left } = self.dispatcher.send(&left.targets).await;
        let mut removed = removed.into_iter();
        left.targets.retain(|_| removed.next() == Some(false));
        left.targets.extend(groups_left);
        if left.targets.is_empty() { Delivery::Delivered } else { Delivery::Queued }
    }

    /// Like [`Self::invalidate`], for all that the sweep covers.
    pub async fn clear(self: &Arc<Self>, sweep: Sweep) -> Delivery {
        if !self.is_enabled {
            return Delivery::Off;
        }
        let mut left = Undelivered::new(self, Vec::new(), Some(sweep.clone()));
        let failovers = self.backlog().failovers();
        if self.dispatcher.sweep(&[sweep], &mut Progress::NotBegun, failovers).await.is_err() {
            return Delivery::Queued;
        }
        left.sweep = None;
        Delivery::Delivered
    }

    pub fn enqueue(self: &Arc<Self>, targets: &[Target]) {
        if !targets.is_empty() {
            self.backlog().enqueue(targets);
            self.start_draining();
        }
    }

    pub fn enqueue_sweep(self: &Arc<Self>, sweep: Sweep) {
        self.backlog().enqueue_sweep(sweep);
        self.start_draining();
    }

    fn enqueue_all(self: &Arc<Self>, targets: &[Target], sweep: Option<Sweep>) {
        self.enqueue(targets);
        sweep.into_iter().for_each(|sweep| self.enqueue_sweep(sweep));
    }

    /// Adds an id to a filter, or else queues the filter's deletion, which makes it say "maybe".
    /// Either way, the values that were built from its refusals end.
    pub async fn insert(self: &Arc<Self>, filter: Target, id: IdHash) -> Delivery {
        let failovers = self.backlog().failovers();
        if self.sender().store.one(&filter.name, Op::InsertId(id)).await.is_err() {
            self.enqueue(&[filter]);
            return Delivery::Queued;
        }
        let dependents = self.replaced(filter, failovers);
        self.invalidate(vec![dependents]).await
    }

    /// Notes a record that was changed in place, so that it is deleted if a failover undoes that.
    /// Returns what is left to invalidate.
    pub fn replaced(self: &Arc<Self>, target: Target, failovers_before: u64) -> Target {
        let dependents = target.dependents(&self.sender().root);
        if !self.dispatcher.remember([&target], &[], failovers_before) {
            self.enqueue(&[target]);
        }
        dependents
    }

    pub fn insert_after(self: &Arc<Self>, delay: Duration, filter: Target, id: IdHash) {
        let invalidator = self.clone();
        self.after(delay, async move { invalidator.insert(filter, id).await });
    }

    pub fn invalidate_after(self: &Arc<Self>, delay: Duration, targets: Vec<Target>) {
        let invalidator = self.clone();
        self.after(delay, async move { invalidator.invalidate(targets).await });
    }

    /// Like [`Self::invalidate_after`], for targets that were just queued. It is skipped when the
    /// process exits, since it would follow their first delivery at once.
    pub fn repeat_after(self: &Arc<Self>, delay: Duration, targets: Vec<Target>) {
        let invalidator = self.clone();
        self.after(delay, async move {
            for chunk in
                targets.chunks(ROUND).take_while(|_| !invalidator.shutdown_signal.initialized())
            {
                invalidator.invalidate(chunk.to_vec()).await;
            }
        });
    }

    fn after(self: &Arc<Self>, delay: Duration, delivery: impl Future + Send + 'static) {
        let (invalidator, number) = (self.clone(), self.numbers_used.fetch_add(1, SeqCst));
        self.delayed.lock().insert(number);
        let due = self.sender().clock.sleep(delay);
        self.sender().clock.spawn(async move {
            tokio::select! {
                () = due => {}
                _ = invalidator.shutdown_signal.wait() => {}
            }
            delivery.await;
            invalidator.delayed.lock().remove(&number);
            invalidator.dispatcher.progress.notify_waiters();
        });
    }

    /// Queues what was delivered to the slots in the window that ended `ago`, and since.
    pub fn replay(self: &Arc<Self>, ago: Duration, slots: SlotSet) {
        let (last_seen, common) =
            (self.sender().clock.now().saturating_sub(ago), self.sender().common_records(&slots));
        self.backlog().replay(last_seen, slots, common);
        self.start_draining();
    }

    /// Waits for the queue, and for the second deletes that are scheduled by now.
    pub async fn flush(&self) {
        let made = self.numbers_used.load(SeqCst);
        loop {
            let progress = self.dispatcher.progress.notified();
            if self.delayed.lock().first().is_none_or(|first| *first >= made)
                && self.backlog().queued() == 0
            {
                return;
            }
            progress.await;
        }
    }

    /// The task holds on to the store until it is done, even if every handle is dropped.
    fn start_draining(self: &Arc<Self>) {
        if !std::mem::replace(&mut *self.is_draining.lock(), true) {
            let this = self.clone();
            let drain =
                async move { this.dispatcher.drain(|is_stuck| this.stop_draining(is_stuck)).await };
            self.sender().clock.spawn(Box::pin(drain) as BoxFuture<'static, ()>);
        }
    }

    /// False if the task has to go on.
    fn stop_draining(&self, is_stuck: bool) -> bool {
        let (InvalidationSender { store, root, .. }, backlog) = (self.sender(), self.backlog());
        // The exit hook waits for a cache's own invalidator, so from then on that keeps its queue.
        if is_stuck
            && backlog.queued() > 0
            && self.is_detached.load(SeqCst)
            && (self.is_revived || !self.shutdown_signal.initialized())
            && let Some(factory) = store.factory()
        {
            // The next store cannot tell whether it has the same server.
            backlog.replay(Duration::ZERO, SlotSet::all(), Vec::new());
            DetachedQueues::of_process().admit(
                factory,
                root.clone(),
                || backlog.take_queue(),
                Self::revive,
            );
        }
        let mut is_draining = self.is_draining.lock();
        *is_draining = backlog.queued() > 0;
        !*is_draining
    }
}

impl Revived for Invalidator {
    fn end_turn(&self) {
        self.detach_queue();
    }
}

/// For a store that no cache reads.
impl Listener for Weak<Invalidator> {
    fn changed(&self, _: &str) {}

    fn unlocked(&self, _: &str) {}

    fn heard(&self, _: Option<Tick>) {}

    fn failed_over(&self, ago: Duration, slots: SlotSet) {
        self.upgrade().inspect(|invalidator| invalidator.replay(ago, slots));
    }
}

impl Outstanding for Invalidator {
    fn count(&self) -> usize {
        self.under_way.lock().len() + self.backlog().queued() + self.delayed.lock().len()
    }

    fn deliver(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let under_way = std::mem::take(&mut *self.under_way.lock());
        under_way.into_values().for_each(|(targets, sweep)| self.enqueue_all(&targets, sweep));
        _ = self.shutdown_signal.set(());
        Box::pin(async move { self.flush().await })
    }
}

/// Queues whatever is still in it when it is dropped.
struct Undelivered<'a> {
    invalidator: &'a Arc<Invalidator>,
    targets: Vec<Target>,
    sweep: Option<Sweep>,
    /// Of its copy in `under_way`. An embedded store ends with the process, and needs none.
    number: Option<u64>,
}

impl<'a> Undelivered<'a> {
    fn new(invalidator: &'a Arc<Invalidator>, targets: Vec<Target>, sweep: Option<Sweep>) -> Self {
        let number = invalidator.sender().store.properties().can_fail_over.then(|| {
            let (number, copy) =
                (invalidator.numbers_used.fetch_add(1, SeqCst), (targets.clone(), sweep.clone()));
            invalidator.under_way.lock().insert(number, copy);
            number
        });
        Self { invalidator, targets, sweep, number }
    }
}

impl Drop for Undelivered<'_> {
    fn drop(&mut self) {
        self.invalidator.enqueue_all(&self.targets, self.sweep.take());
        if let Some(number) = self.number {
            self.invalidator.under_way.lock().remove(&number);
        }
    }
}
