//! One cache's counts on their way to the store.

use std::collections::HashMap;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::ledger::Ledgers;
use super::record::{
    BATCHED_COUNT, FORMAT_2_BATCHED_COUNT, GENERATION_COUNTS, HELD_COUNT, RecordKey, SENDER,
    SenderMark, get_field,
};
use super::sender::{CAPACITY, Sender, Totals};
use crate::clock::Clock;
use crate::invalidation::exit::{self, Outstanding};
use crate::key::KeySpace;
use crate::random;
use crate::store::hash::{HASH_TTL, HashOp, HashReply, parse_integer};
use crate::store::memory::Memory;
use crate::store::{Job, Op, SharedStore};

const PERIOD: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How often a record with retained counts is checked for an eviction, and how many in one period.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CHECK_COUNT: usize = 256;
const MAX_CONCURRENT_REQUESTS: usize = 64;
/// After this many requests in a row whose conditions have failed, a record waits for the next push.
const MAX_CONFLICT_COUNT: u8 = 8;
const PENDING_ATTEMPTS: usize = 5;

/// Also what the store knows the sender by.
pub(crate) type BufferId = u64;

/// A counter without the type of its ids.
pub(crate) trait Source: Sync {
    fn name(&self) -> &'static str;

    /// Gives up the counts that its threads have for this buffer. An id that has no JSON is `None`.
    fn drain(&self, buffer: BufferId, take: &mut dyn FnMut(&KeySpace, Option<String>, i64));
}

pub(crate) struct CounterBuffer {
    pub(crate) id: BufferId,
    server: Option<SharedStore>,
    /// Used instead of a store that is embedded, and would evict counts, or that is off.
    own_store: OnceLock<SharedStore>,
    pub(crate) clock: Clock,
    /// Those whose threads may have counts, and whether the task that collects them is running.
    sources: Mutex<(Vec<&'static dyn Source>, bool)>,
    senders: Mutex<Senders>,
    pub(crate) ledgers: Ledgers,
    is_registered: Once,
}

#[derive(Default)]
struct Senders {
    by_record: HashMap<RecordKey, Sender>,
    totals: Totals,
}

impl CounterBuffer {
    pub fn new(server: Option<SharedStore>, clock: Clock) -> Arc<Self> {
        let (own_store, sources, senders, ledgers) = Default::default();
        let (id, is_registered) = (random::nonce(), Once::new());
        Arc::new(Self { id, server, own_store, clock, sources, senders, ledgers, is_registered })
    }

    pub(crate) fn store(&self) -> &SharedStore {
        let own = || {
            self.own_store.get_or_init(|| {
                Arc::new(Memory::new(CAPACITY as u64, self.clock, KeySpace::new("")))
            })
        };
        self.server.as_ref().unwrap_or_else(own)
    }

    /// How many ids wait, and how many were dropped.
    pub fn get_totals(&self) -> (usize, u64) {
        let totals = &self.senders.lock().totals;
        (totals.waiting_count, totals.lost_count)
    }

    /// Has the counts of `source` collected soon.
    #[cold]
    pub(crate) fn schedule_collection(self: &Arc<Self>, source: &'static dyn Source) {
        if self.server.is_some() {
            self.is_registered.call_once(|| exit::register(Arc::downgrade(self)));
        }
        let (sources, is_running) = &mut *self.sources.lock();
        sources.push(source);
        if !std::mem::replace(is_running, true) {
            self.clock.spawn(self.clone().run());
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.clock.sleep(PERIOD).await;
            self.send_all(self.collect(CHECK_INTERVAL, MAX_CHECK_COUNT)).await;
            let (senders, mut sources) = (self.senders.lock(), self.sources.lock());
            let is_cache_dropped =
                Arc::strong_count(&self) == 1 && senders.totals.waiting_count == 0;
            if sources.0.is_empty() && (senders.by_record.is_empty() || is_cache_dropped) {
                return sources.1 = false;
            }
        }
    }

    /// Waits until the store has all that was added before.
    pub async fn flush(&self) {
        while !self.push().await {
            self.clock.sleep(RETRY_PAUSE).await;
        }
    }

    /// Sends what has been added or evicted so far, and says whether the store has taken it.
    pub(crate) async fn push(&self) -> bool {
        self.send_all(self.collect(Duration::ZERO, usize::MAX)).await
    }

    /// Takes the threads' counts. Returns the records that have waiting counts, and up to
    /// `max_check_count` others whose last reply is at least `check_interval` old.
    fn collect(&self, check_interval: Duration, max_check_count: usize) -> Vec<RecordKey> {
        let Senders { by_record, totals } = &mut *self.senders.lock();
        let (sources, had_losses) =
            (std::mem::take(&mut self.sources.lock().0), totals.lost_count > 0);
        for source in sources {
            source.drain(self.id, &mut |space, id, amount| match id {
                Some(id) => by_record
                    .entry((source.name(), space.clone()))
                    .or_default()
                    .add(id, amount, totals),
                None => totals.lost_count += 1,
            });
        }
        if totals.lost_count > 0 && !had_losses {
            tracing::error!(
                "a counter has dropped counts: too many ids wait for the store, or an id has no JSON form"
            );
        }
        by_record.retain(|_, sender| !sender.is_empty());
        let now = self.clock.now();
        let (mut selected, mut unchecked): (Vec<_>, Vec<_>) =
            by_record.iter().partition(|(_, sender)| sender.has_waiting_counts());
        unchecked.retain(|(_, sender)| sender.last_reply_time + check_interval <= now);
        unchecked.sort_unstable_by_key(|(_, sender)| sender.last_reply_time);
        selected.extend(unchecked.into_iter().take(max_check_count));
        selected.into_iter().map(|(record, _)| record.clone()).collect()
    }

    async fn send_all(&self, records: Vec<RecordKey>) -> bool {
        let (mut queue, mut is_done) =
            (Vec::from_iter(records.into_iter().map(|record| (record, 0))), true);
        while !queue.is_empty() {
            let (mut requests, mut jobs) = (Vec::new(), Vec::new());
            for (record, conflict_count) in
                queue.split_off(queue.len().saturating_sub(MAX_CONCURRENT_REQUESTS))
            {
                let Senders { by_record, totals } = &mut *self.senders.lock();
                let Some(sender) = by_record.get_mut(&record) else { continue };
                // A flusher finds the record through the list, which can be evicted too.
                let name = record.1.counter(record.0).0;
                jobs.extend([
                    (name, sender.build_request(self.id, totals)),
                    build_listing_job(&record),
                ]);
                requests.push((record, sender.revision, conflict_count));
            }
            if jobs.is_empty() {
                continue;
            }
            let replies = self.store().send(jobs).await;
            let Senders { by_record, totals } = &mut *self.senders.lock();
            for ((record, revision, conflict_count), [reply, listed]) in
                requests.into_iter().zip(replies.as_chunks().0)
            {
                let Some(sender) = by_record.get_mut(&record) else { continue };
                let Some(reply) = HashReply::parse(reply).ok().filter(|_| listed.is_ok()) else {
                    is_done &= !sender.has_waiting_counts();
                    continue;
                };
                if sender.revision == revision {
                    sender.apply_reply(&reply, self.server.is_some(), totals);
                    sender.last_reply_time = self.clock.now();
                }
                let conflict_count = if reply.is_applied { 0 } else { conflict_count + 1 };
                if sender.has_waiting_counts() && conflict_count < MAX_CONFLICT_COUNT {
                    queue.push((record, conflict_count));
                } else {
                    is_done &= !sender.has_waiting_counts();
                }
            }
        }
        is_done
    }

    pub(crate) async fn get_pending(
        &self,
        record: RecordKey,
        id: String,
        in_threads: impl Fn() -> i64,
    ) -> i64 {
        let mut op = HashOp::default();
        op.read(&get_field(SENDER, self.id.to_be_bytes()));
        for kind in
            GENERATION_COUNTS.into_iter().chain([HELD_COUNT, BATCHED_COUNT, FORMAT_2_BATCHED_COUNT])
        {
            op.read(&get_field(kind, &id));
        }
        let (name, op, mut total) = (record.1.counter(record.0).0, op.build(), 0);
        for _ in 0..PENDING_ATTEMPTS {
            let (unsent, (chunk_number, in_chunk), chunk_count) = {
                let senders = self.senders.lock();
                let waiting =
                    senders.by_record.get(&record).map(|sender| sender.get_waiting_count(&id));
                let (unsent, chunk) = waiting.unwrap_or_default();
                (unsent.saturating_add(in_threads()), chunk, senders.totals.chunk_count)
            };
            let Ok(reply) = HashReply::parse(&self.store().one(&name, op.clone()).await) else {
                return unsent.saturating_add(in_chunk);
            };
            let last_number = SenderMark::parse(reply.get_values::<1>()[0]).chunk_number;
            let in_chunk = (chunk_number > last_number).then_some(in_chunk);
            total = reply
                .iter_items()
                .skip(1)
                .map(parse_integer)
                .chain(in_chunk)
                .fold(unsent, i64::saturating_add);
            // Otherwise some of what was here has reached the store meanwhile, and is in both sums.
            if last_number <= chunk_count {
                break;
            }
        }
        total
    }
}

/// Adds the record's partition to the list of its counter.
pub(super) fn build_listing_job((counter, space): &RecordKey) -> Job {
    let member = format!("/{}", space.partitions()).into();
    (space.counter(counter).1, Op::AddMember { member, ttl: HASH_TTL })
}

impl Outstanding for CounterBuffer {
    fn count(&self) -> usize {
        let senders = self.senders.lock();
        senders.totals.waiting_count + self.sources.lock().0.len()
    }

    /// Retained counts need a last check for an eviction.
    fn is_idle(&self) -> bool {
        self.count() == 0 && self.senders.lock().by_record.is_empty()
    }

    fn deliver(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.flush().await })
    }

    fn loss(&self) -> &'static str {
        "counts were lost, because the store did not take them before the process exited"
    }
}
