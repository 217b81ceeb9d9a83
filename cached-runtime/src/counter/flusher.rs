//! Takes batches of counts from the store, and gives them to the user's closure.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::cache::Cache;
use crate::counter_store::buffer::CounterBuffer;
use crate::counter_store::record::{MAX_BATCH_LEN, RecordKey, StoredBatch, parse_lines};
use crate::counter_store::round::{Interrupted, Round, reconcile_batches, remove_idle_records};
use crate::engine::Handle;
use crate::key::KeySpace;
use crate::random;
use crate::store::{Answer, Lead, Op};

const LEASE: Duration = Duration::from_secs(3);
const CLAIM_PERIOD: Duration = Duration::from_secs(1);
/// A closure that takes longer no longer keeps the other processes from its batch.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_PERIOD: Duration = Duration::from_millis(10);
/// The ids of a rejected batch go into up to this many batches from then on.
const SPLIT_FACTOR: usize = 32;
/// After this many rejections in a row, the database is probably down.
const MAX_REJECTION_COUNT: usize = 2;

/// Sums that are to be added in the database.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch<K> {
    /// 32 hex digits. A batch that is offered again has the same id and the same counts, so record
    /// the id in the transaction that adds them, and skip one that is there already.
    pub id: String,
    /// The tenants of the partition that they were added in, from the outside in, or none.
    pub tenants: Vec<String>,
    /// Each id once, in one order for all batches, so that their transactions cannot deadlock.
    pub counts: Vec<(K, i64)>,
}

pub(super) struct Flusher<K, W> {
    name: &'static str,
    cache: Handle,
    buffer: Arc<CounterBuffer>,
    write: W,
    /// When the closure was called, while it runs.
    writing_since: Arc<Mutex<Option<Duration>>>,
    has_warned_of_type: AtomicBool,
    ids: PhantomData<fn() -> K>,
}

impl<K: DeserializeOwned, E: Display, W: AsyncFnMut(Batch<K>) -> Result<(), E>> Flusher<K, W> {
    pub fn new(name: &'static str, cache: Handle, write: W) -> Self {
        let buffer = cache.engine.counter_buffer.clone();
        Self {
            name,
            cache,
            buffer,
            write,
            writing_since: Arc::default(),
            has_warned_of_type: false.into(),
            ids: PhantomData,
        }
    }

    pub async fn run(mut self, every: Duration) {
        let (clock, space) = (self.cache.engine.clock, &self.cache.space);
        let job = &space.counter(self.name).0[space.namespace().len() + 1..];
        let lead = Lead::new(self.buffer.store().clone(), space.lead_of(job));
        let (has_failed, writing_since, counter) =
            (AtomicBool::new(false), self.writing_since.clone(), self.name);
        let keep_bidding = async {
            loop {
                let is_stuck =
                    writing_since.lock().is_some_and(|since| clock.now() - since > WRITE_TIMEOUT);
                if is_stuck && !has_failed.swap(true, Relaxed) {
                    tracing::warn!(
                        counter,
                        "a batch of counts takes long to write, so another process may take it"
                    );
                }
                if !has_failed.load(Relaxed) {
                    lead.claim(LEASE).await;
                }
                clock.sleep(CLAIM_PERIOD).await;
            }
        };
        let rounds = async {
            loop {
                clock.sleep(every.max(MIN_PERIOD)).await;
                // A full store gives no lock, and has to be emptied all the more.
                has_failed.store(false, Relaxed);
                if lead.claim(LEASE).await == Some(false) {
                    self.reconcile_ledgers().await;
                } else if !self.round().await {
                    // Another process may be able to reach the database.
                    has_failed.store(true, Relaxed);
                    lead.resign().await;
                }
            }
        };
        tokio::join!(keep_bidding, rounds);
    }

    /// Says whether all went well.
    pub async fn round(&mut self) -> bool {
        let (mut is_done, own) = (self.buffer.push().await, self.cache.space.clone());
        let Ok(Answer::Names(listed)) =
            self.buffer.store().one(&own.counter(self.name).1, Op::Members).await
        else {
            return false;
        };
        let listed =
            listed.iter().filter_map(|member| Some(own.with_partitions(member.strip_prefix('/')?)));
        let (with_batches, is_reconciled) = self.reconcile_ledgers().await;
        is_done &= is_reconciled;
        let mut seen = HashSet::new();
        let spaces = listed.chain(with_batches).chain([own.clone()]);
        let spaces = spaces.filter(|space| own.contains(space) && seen.insert(space.clone()));
        let records = Vec::from_iter(spaces.map(|space| (self.name, space)));
        for record in remove_idle_records(&self.buffer, records).await {
            is_done &= self.flush_record(record).await.unwrap_or(false);
        }
        is_done
    }

    /// The senders may have forgotten a rejected batch, so this process restores it even when it does not lead.
    /// Returns the partitions that have such batches, and whether the store answered for all.
    async fn reconcile_ledgers(&mut self) -> (Vec<KeySpace>, bool) {
        let (mut spaces, mut is_done) = (Vec::new(), true);
        for record in self.buffer.ledgers.prune(self.buffer.clock.now()) {
            if record.0 == self.name {
                is_done &= reconcile_batches(&self.buffer, &record).await.is_ok();
                spaces.push(record.1);
            }
        }
        (spaces, is_done)
    }

    /// Says whether every batch was written.
    async fn flush_record(&mut self, record: RecordKey) -> Result<bool, Interrupted> {
        let buffer = self.buffer.clone();
        let Some(mut round) = Round::begin(&buffer, &record).await? else { return Ok(true) };
        // The generation of an earlier round comes first, and then the open one.
        let generation_count = if round.is_resumed() { 2 } else { 1 };
        let (mut is_done, mut rejection_count) = (true, 0);
        for _ in 0..generation_count {
            let mut unwritten = round.read_generation().await?;
            // In random order, so that one which is always rejected keeps no other from its retry.
            unwritten.sort_by_cached_key(|_| random::nonce());
            while is_done && let Some(batch) = unwritten.last() {
                is_done = self.write_batch(&round, &record.1, batch).await?;
                rejection_count = usize::from(!is_done);
                unwritten.pop_if(|_| is_done);
            }
            let own_ids = round.list_ids().filter(|id| self.check_id_type(id));
            for ids in group_ids(own_ids, &unwritten) {
                if rejection_count == MAX_REJECTION_COUNT {
                    return Ok(false);
                }
                let batch = round.create_batch(&ids).await?;
                let is_written = self.write_batch(&round, &record.1, &batch).await?;
                rejection_count = if is_written { 0 } else { rejection_count + 1 };
                is_done &= is_written;
            }
            round.drain_generation().await?;
        }
        Ok(is_done)
    }

    fn check_id_type(&self, id: &str) -> bool {
        let is_own = serde_json::from_str::<K>(id).is_ok();
        if !is_own && !self.has_warned_of_type.swap(true, Relaxed) {
            tracing::warn!(
                counter = self.name,
                "some ids are not of this counter's type, and stay in the store: give each type a name of its own"
            );
        }
        is_own
    }

    /// Offers the batch to the closure, and deletes it if that returns `Ok`.
    async fn write_batch(
        &mut self,
        round: &Round<'_>,
        space: &KeySpace,
        batch: &StoredBatch,
    ) -> Result<bool, Interrupted> {
        let mut lines =
            Vec::from_iter(parse_lines(&batch.lines).filter(|(_, amount)| *amount != 0));
        lines.sort_unstable();
        let counts = Vec::from_iter(
            lines.iter().filter_map(|(id, amount)| Some((serde_json::from_str(id).ok()?, *amount))),
        );
        if !counts.is_empty() && !round.is_written(batch) {
            let id = format!("{:032x}", u128::from_be_bytes(batch.id));
            let offered = Batch { id, tenants: space.tenants(), counts };
            *self.writing_since.lock() = Some(self.buffer.clock.now());
            let scope = Cache(self.cache.in_space(space.clone()));
            let result = scope.scope(async { (self.write)(offered).await }).await;
            *self.writing_since.lock() = None;
            if let Err(error) = result {
                tracing::warn!(counter = self.name, %error, "a batch of counts was not written, and will be offered again");
                return Ok(false);
            }
        }
        round.delete_batch(batch, |id| serde_json::from_str::<K>(id).is_err()).await?;
        Ok(true)
    }
}

/// Divides ids among new batches, so that an id which the closure always rejects ends up alone.
///
/// A rejected batch cannot be split, since its transaction may have committed. But later counts of
/// its ids are kept apart from the others, in smaller batches. An id that was rejected alone goes
/// into none, so the number of rejected batches is bounded.
fn group_ids<'a>(ids: impl Iterator<Item = &'a str>, rejected: &[StoredBatch]) -> Vec<Vec<String>> {
    // For each id: the length of its smallest rejected batch, that batch, and its part of it.
    let mut groups_by_id = HashMap::<&str, (usize, usize, usize)>::new();
    for (batch_index, batch) in rejected.iter().enumerate() {
        let len = parse_lines(&batch.lines).count();
        for (index, (id, _)) in parse_lines(&batch.lines).enumerate() {
            let group = (len, batch_index, index * SPLIT_FACTOR / len);
            groups_by_id.entry(id).and_modify(|other| *other = group.min(*other)).or_insert(group);
        }
    }
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for id in ids {
        let group = groups_by_id.get(id);
        if !matches!(group, Some((1, ..))) {
            groups.entry(group).or_default().push(id.to_owned());
        }
    }
    groups.values().flat_map(|ids| ids.chunks(MAX_BATCH_LEN)).map(<[String]>::to_vec).collect()
}
