//! Delivers the outbox's rows.
//!
//! A lock in the store picks the process that does it, so the others ask the database nothing. Ids
//! do not commit in order, so there is no cursor: a round reads whatever is still there.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use cached_runtime::private::outbox::{Invalidation, Lead};
use cached_runtime::{Delivery, OutboxStats};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::message::{FORMAT, Message};
use crate::outbox::Shared;
use crate::session::Backend;
use crate::table::{Id, PAGE};
use crate::timer::{Timer, Warnings};
use crate::upkeep::Upkeep;

/// How long the lead lasts without a renewal. The relay renews it itself, so a stuck one loses it.
const LEASE: Duration = Duration::from_secs(2);
const CLAIM_PERIOD: Duration = Duration::from_millis(500);
/// How often rows that could not be delivered are tried again, and the backlog is counted.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// With more rows than this that cannot be delivered, the oldest become one that clears the cache.
const MAX_ROW_COUNT: u64 = 1_000_000;
const ROUND_DEADLINE: Duration = Duration::from_secs(60);

struct Relay<DB: Backend> {
    shared: Arc<Shared<DB>>,
    lead: Lead,
    is_leading: bool,
    /// The last row that could not be delivered. New rows are looked for after it, and the retries
    /// go through those up to it, a page in each round.
    last_stuck: Id,
    /// Where the retries go on, and the last row that they have found still stuck.
    retrying: Option<(Id, Id)>,
    /// Delivers the rows that take a scan, beside the rounds.
    scan: Option<JoinHandle<()>>,
    next_claim: Timer,
    next_poll: Timer,
    next_retry: Timer,
    next_count: Timer,
    warnings: Warnings,
}

/// What came of reading and delivering one page.
struct Page {
    /// The id after its last, if it was full.
    next: Option<Id>,
    last_stuck: Id,
}

/// Returns whether the store has answered.
pub async fn start<DB: Backend>(
    shared: Arc<Shared<DB>>,
    poll_interval: Duration,
    delivered: Receiver<Id>,
) -> bool {
    let lead = shared.link.lead(&format!("outbox:{FORMAT}:{}", shared.name));
    let is_answered = lead.claim(LEASE).await.is_some();
    let mut relay = Relay {
        shared: shared.clone(),
        lead,
        is_leading: false,
        last_stuck: 0,
        retrying: None,
        scan: None,
        next_claim: Timer::default(),
        next_poll: Timer::default(),
        next_retry: Timer::default(),
        next_count: Timer::default(),
        warnings: Warnings::default(),
    };
    let mut upkeep = Upkeep::new(shared.clone());
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = shared.pool.close_event() => {}
            () = acknowledge(&shared, delivered) => {}
            () = relay.run(poll_interval) => {}
            () = upkeep.run() => {}
        }
        shared.link.report(&shared.name, None);
        tokio::join!(relay.lead.resign(), upkeep.lead.resign());
    });
    is_answered
}

/// Removes the rows that this process's transactions have delivered. If that fails, the relay does.
async fn acknowledge<DB: Backend>(shared: &Shared<DB>, mut delivered: Receiver<Id>) {
    let mut ids = Vec::new();
    while delivered.recv_many(&mut ids, PAGE).await > 0 {
        _ = shared.acknowledge(&ids).await;
        ids.clear();
    }
}

impl<DB: Backend> Shared<DB> {
    async fn acknowledge(&self, ids: &[Id]) -> sqlx::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.table.acknowledge(&mut *self.pool.acquire().await?, ids).await
    }
}

impl<DB: Backend> Relay<DB> {
    async fn run(&mut self, poll_interval: Duration) {
        loop {
            match timeout(ROUND_DEADLINE, self.round(poll_interval)).await {
                Ok(Ok(true)) => continue,
                Ok(Ok(false)) => sleep(poll_interval.min(CLAIM_PERIOD)).await,
                Ok(Err(error)) => self.give_way(&error).await,
                Err(_) => self.give_way(&"the database does not answer").await,
            }
        }
    }

    /// Another process may be able to reach the database.
    async fn give_way(&mut self, cause: &(dyn std::fmt::Display + Sync)) {
        self.warnings
            .log(format!("cannot be relayed, so old values may be served until it can: {cause}"));
        self.is_leading = false;
        self.lead.resign().await;
        _ = timeout(LEASE, self.count()).await;
        sleep(2 * CLAIM_PERIOD).await;
    }

    /// Returns whether more rows are waiting.
    async fn round(&mut self, poll_interval: Duration) -> sqlx::Result<bool> {
        let shared = self.shared.clone();
        if !shared.link.is_reachable() {
            (self.is_leading, self.next_claim) = (false, Timer::default());
            self.count_and_compact().await?;
            return Ok(false);
        }
        if self.next_claim.restart_if_due(CLAIM_PERIOD) {
            // If only the lock's shard is down, or the store is full, every process relays.
            self.is_leading = self.lead.claim(LEASE).await.unwrap_or(true);
        }
        if !self.is_leading {
            shared.link.report(&shared.name, None);
            return Ok(false);
        }
        if !self.next_poll.is_due() {
            return Ok(false);
        }
        let has_retries = self.retry().await?;
        let page = self.deliver(self.last_stuck + 1..=Id::MAX).await?;
        self.last_stuck = self.last_stuck.max(page.last_stuck);
        if page.next.is_none() && self.last_stuck == 0 {
            shared.link.report(&shared.name, Some(OutboxStats::default()));
        } else if self.last_stuck > 0 {
            self.count_and_compact().await?;
        } else {
            self.count().await?;
        }
        let has_more = has_retries || page.next.is_some();
        self.next_poll.set(if has_more { Duration::ZERO } else { poll_interval });
        Ok(has_more)
    }

    /// Returns whether it has further to go.
    async fn retry(&mut self) -> sqlx::Result<bool> {
        let has_scanned = self.scan.take_if(|task| task.is_finished()).is_some();
        if self.last_stuck > 0
            && self.retrying.is_none()
            && (has_scanned || self.next_retry.is_due())
        {
            self.retrying = Some((0, 0));
        }
        let Some((first, found)) = self.retrying else { return Ok(false) };
        let page = self.deliver(first..=self.last_stuck).await?;
        let found = found.max(page.last_stuck);
        self.retrying = page.next.map(|next| (next, found));
        if self.retrying.is_none() {
            self.last_stuck = found;
            self.next_retry.set(RETRY_PERIOD);
        }
        Ok(self.retrying.is_some())
    }

    async fn deliver(&mut self, ids: RangeInclusive<Id>) -> sqlx::Result<Page> {
        let (shared, is_scanning) = (self.shared.clone(), self.scan.is_some());
        let rows = shared.table.page(&mut *shared.pool.acquire().await?, ids, None).await?;
        let mut page = Page { next: rows.get(PAGE - 1).map(|last| last.id + 1), last_stuck: 0 };
        let (mut quick, mut quick_ids) = (Vec::new(), Vec::new());
        let (mut slow, mut slow_ids) = (Invalidation::default(), Vec::new());
        for row in rows {
            match Message::decode(&row.message, &row.values) {
                Some(invalidation) if invalidation.is_quick() => {
                    quick.push(invalidation);
                    quick_ids.push(row.id);
                    continue;
                }
                Some(invalidation) => {
                    slow.merge(invalidation);
                    slow_ids.push(row.id);
                }
                None => self.warnings.log(
                    "has a row that this release cannot read, which is left for one that can"
                        .into(),
                ),
            }
            page.last_stuck = row.id;
        }
        if !slow_ids.is_empty() && !is_scanning {
            let shared = shared.clone();
            self.scan = Some(tokio::spawn(async move {
                if shared.link.deliver(slow).await == Delivery::Delivered {
                    _ = shared.acknowledge(&slow_ids).await;
                } else {
                    sleep(RETRY_PERIOD).await;
                }
            }));
        }
        let mut delivered = Vec::new();
        for (id, is_delivered) in quick_ids.into_iter().zip(shared.link.relay(quick).await) {
            if is_delivered {
                delivered.push(id);
            } else {
                page.last_stuck = page.last_stuck.max(id);
            }
        }
        shared.acknowledge(&delivered).await?;
        Ok(page)
    }

    async fn count_and_compact(&mut self) -> sqlx::Result<()> {
        match self.count().await? {
            Some(stats) if stats.backlog > MAX_ROW_COUNT => {
                self.shared.table.compact(&mut *self.shared.pool.acquire().await?).await
            }
            _ => Ok(()),
        }
    }

    /// Reports the backlog if that is due. It takes a small share of the time, however large it is.
    async fn count(&mut self) -> sqlx::Result<Option<OutboxStats>> {
        if !self.next_count.is_due() {
            return Ok(None);
        }
        let (Shared { table, pool, link, name, .. }, began) = (&*self.shared, Instant::now());
        let stats = table.measure(&mut *pool.acquire().await?).await?;
        link.report(name, Some(stats));
        self.next_count.set(RETRY_PERIOD.max(20 * began.elapsed()));
        Ok(Some(stats))
    }
}
