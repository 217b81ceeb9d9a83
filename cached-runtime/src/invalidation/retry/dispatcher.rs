//! Sends invalidations, and keeps the backlog in step with what the store has taken.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;

use super::backlog::Backlog;
use super::queue::{DeliveryResult, Generation};
use crate::invalidation::send::scan::{self, Progress};
use crate::invalidation::send::sender::{InvalidationSender, Report};
use crate::invalidation::target::{Sweep, Target};
use crate::store::Unavailable;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How many queued targets are on their way at once. The server is done with them in a few
/// milliseconds, so a long queue delays nobody's reads.
pub(crate) const ROUND: usize = 2000;
/// How many of those go in one delivery, and fail together.
const SLICE: usize = 250;

pub(crate) struct Dispatcher {
    pub sender: InvalidationSender,
    pub backlog: Backlog,
    /// Something has been delivered that `flush` may be waiting for.
    pub progress: Notify,
}

impl Dispatcher {
    pub async fn send(&self, targets: &[Target]) -> Report {
        let failovers = self.backlog.failovers();
        let mut report = self.sender.deliver(targets).await;
        let done = targets.iter().zip(&report.removed).filter(|(_, removed)| **removed);
        if !self.remember(done.map(|(target, _)| target), &[], failovers) {
            report.removed.fill(false);
        }
        report
    }

    /// `failovers` is their count from before the sweeps began.
    pub async fn sweep(
        &self,
        sweeps: &[Sweep],
        progress: &mut Progress,
        failovers: u64,
    ) -> Result<(), Unavailable> {
        scan::sweep(&self.sender, sweeps, progress).await?;
        self.remember([], sweeps, failovers).then_some(()).ok_or(Unavailable)
    }

    /// False if a failover overtook the delivery, which may then have reached the old server.
    pub fn remember<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a Target>,
        sweeps: &[Sweep],
        failovers_before: u64,
    ) -> bool {
        let InvalidationSender { store, clock, .. } = &self.sender;
        if !store.properties().can_fail_over {
            return true;
        }
        let now = clock.now();
        if self.backlog.has_old_history(now) {
            let health = store.health();
            self.backlog.forget_old_history(now, health.some_down.then_some(health.changes));
        }
        self.backlog.remember(targets, sweeps, failovers_before, now)
    }

    /// Works on the queue until `is_done`, which it asks whenever it has nothing to send. That is
    /// told whether a shard is down.
    pub async fn drain(&self, is_done: impl Fn(bool) -> bool) {
        tokio::select! {
            biased;
            () = self.drain_targets(is_done) => {}
            () = self.drain_sweeps() => {}
        }
    }

    async fn drain_targets(&self, is_done: impl Fn(bool) -> bool) {
        let (InvalidationSender { store, clock, .. }, mut changes) = (&self.sender, None);
        let began = clock.now();
        loop {
            let (changed, health) = (self.backlog.changed.notified(), store.health());
            if changes.replace(health.changes) != Some(health.changes) {
                self.backlog.unblock();
            }
            let taken = if health.all_down { Vec::new() } else { self.backlog.take(ROUND) };
            if taken.is_empty() {
                if is_done(health.some_down) {
                    self.progress.notify_waiters();
                    return;
                } else if health.all_down {
                    // A store that has just been opened is up within milliseconds.
                    clock.sleep(RETRY_PAUSE.min((clock.now() - began) / 2)).await;
                } else {
                    clock.within(RETRY_PAUSE, changed).await;
                }
                continue;
            }
            // Half a tag's invalidation, made again and again, would leave its entries uncached.
            let (due, blocked): (Vec<_>, Vec<_>) =
                taken.into_iter().partition(|(target, _)| self.sender.reaches(target));
            self.backlog.settle(&blocked, |_| DeliveryResult::Blocked);
            let started = clock.now();
            if join_all(due.chunks(SLICE).map(|slice| self.deliver(slice))).await.contains(&true)
                || due.is_empty()
            {
                tokio::task::yield_now().await;
            } else {
                clock
                    .sleep(RETRY_PAUSE + (2 * (clock.now() - started)).min(10 * RETRY_PAUSE))
                    .await;
            }
        }
    }

    /// Whether the store has taken any.
    async fn deliver(&self, taken: &[(Target, Generation)]) -> bool {
        let targets: Vec<Target> = taken.iter().map(|(target, _)| target.clone()).collect();
        let Report { removed, groups_left } = self.send(&targets).await;
        self.backlog.enqueue(&groups_left);
        self.backlog.settle(taken, |index| {
            if removed[index] { DeliveryResult::Delivered } else { DeliveryResult::Failed }
        });
        removed.contains(&true)
    }

    /// All the sweeps that are queued share one scan. It never returns.
    async fn drain_sweeps(&self) {
        let InvalidationSender { store, clock, .. } = &self.sender;
        loop {
            let changed = self.backlog.changed.notified();
            let (failovers, (sweeps, generations)) =
                (self.backlog.failovers(), self.backlog.sweeps());
            if sweeps.is_empty() {
                changed.await;
                continue;
            }
            let mut progress = Progress::NotBegun;
            // A cursor means nothing to another server.
            while failovers == self.backlog.failovers() {
                if !store.health().some_down
                    && self.sweep(&sweeps, &mut progress, failovers).await.is_ok()
                {
                    sweeps.iter().zip(generations).for_each(|(sweep, generation)| {
                        self.backlog.dequeue_sweep(sweep, generation)
                    });
                    break;
                }
                clock.sleep(RETRY_PAUSE).await;
                if matches!(progress, Progress::NotBegun) {
                    break;
                }
            }
            tokio::task::yield_now().await;
        }
    }
}
