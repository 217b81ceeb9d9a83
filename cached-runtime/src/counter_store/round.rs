//! A flusher's steps on one record.
//!
//! Each step that moves counts is conditional on the record's state and revision. So it fails if
//! the record was evicted or another flusher has made a step, and the round ends there.

use std::collections::{BTreeMap, HashMap};

use super::buffer::{CounterBuffer, build_listing_job};
use super::ledger::{Ledger, Receipt};
use super::record::{
    BATCH, BATCH_COUNT, BATCHED_COUNT, CHUNK_COUNT, FORMAT_2_BATCH, FORMAT_2_BATCHED_COUNT,
    Generation, HELD_COUNT, HELD_IDS, RESTORED, REVISION, RecordKey, RestoredCounts, SENDER, STATE,
    SenderMark, State, StoredBatch, encode_lines, get_count_kind, get_field, parse_held_ids,
    parse_lines,
};
use crate::key::Name;
use crate::random;
use crate::store::hash::{HASH_TTL, HashOp, HashReply, SCAN_BOUNDARY, parse_integer};
use crate::store::{CHUNK, Op, Unavailable};

/// The store did not answer, or the record is no longer as it was read.
pub(crate) struct Interrupted;

pub(crate) struct Round<'a> {
    buffer: &'a CounterBuffer,
    record: &'a RecordKey,
    name: Name,
    state: State,
    revision: Vec<u8>,
    /// The ids of the closed generation that are in no batch.
    counts: BTreeMap<String, UnbatchedCount>,
    /// The marks of the senders that have been silent for as long as a record lasts.
    expired_marks: Vec<Vec<u8>>,
}

#[derive(Default)]
struct UnbatchedCount {
    in_generation: i64,
    held: i64,
    /// The first generation that it is from.
    since: Generation,
}

impl From<Unavailable> for Interrupted {
    fn from(_: Unavailable) -> Self {
        Self
    }
}

impl<'a> Round<'a> {
    /// `None` if the record has nothing to write.
    pub async fn begin(
        buffer: &'a CounterBuffer,
        record: &'a RecordKey,
    ) -> Result<Option<Self>, Interrupted> {
        let name = record.1.counter(record.0).0;
        let reply = HashReply::parse(&buffer.store().one(&name, build_status_request()).await)?;
        if !has_work(&reply) {
            return Ok(None);
        }
        let [stored_state, revision] = reply.get_values();
        let state = State::parse(stored_state).unwrap_or_else(State::create);
        let (revision, counts, expired_marks) = (revision.to_vec(), BTreeMap::new(), Vec::new());
        let round = Self { buffer, record, name, state, revision, counts, expired_marks };
        if stored_state.is_empty() {
            round
                .require(
                    HashOp::default().guard(STATE, b"").delete(STATE).set(STATE, &state.encode()),
                )
                .await?;
        }
        Ok(Some(round))
    }

    async fn send(&self, op: &mut HashOp) -> Result<HashReply, Interrupted> {
        Ok(HashReply::parse(&self.buffer.store().one(&self.name, op.build()).await)?)
    }

    async fn require(&self, op: &mut HashOp) -> Result<HashReply, Interrupted> {
        Some(self.send(op).await?).filter(|reply| reply.is_applied).ok_or(Interrupted)
    }

    fn build_guards(&self) -> HashOp {
        let mut op = HashOp::default();
        op.guard(STATE, &self.state.encode()).guard(REVISION, &self.revision);
        op
    }

    /// It begins with a delete, since a full server has to be emptied all the more.
    fn begin_step(&mut self) -> HashOp {
        let mut op = self.build_guards();
        self.revision = random::nonce().to_be_bytes().into();
        op.delete(REVISION).set(REVISION, &self.revision);
        op
    }

    fn edit_ledger<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        self.buffer.ledgers.edit(self.record, edit)
    }

    /// Whether an earlier round has closed a generation and not drained it.
    pub fn is_resumed(&self) -> bool {
        self.state.get_closed().is_some()
    }

    /// Closes the open generation unless one is closed, and reads it. Returns the batches that
    /// earlier rounds have left.
    pub async fn read_generation(&mut self) -> Result<Vec<StoredBatch>, Interrupted> {
        if !self.is_resumed() {
            let mut op = self.begin_step();
            self.state.open += 1;
            self.require(op.set(STATE, &self.state.encode()).delete(CHUNK_COUNT)).await?;
        }
        let (generation, (fields, now)) = (self.state.drained + 1, self.scan().await?);
        let (mut batches, mut chunk_numbers) = (Vec::new(), HashMap::new());
        for (field, value) in &fields {
            let Some((&kind, name)) = field.split_first() else { continue };
            let get_id = || String::from_utf8_lossy(name).into_owned();
            match kind {
                HELD_COUNT => self.counts.entry(get_id()).or_default().held = parse_integer(value),
                _ if kind == get_count_kind(generation) => {
                    self.add_count(get_id(), parse_integer(value))
                }
                RESTORED => self.merge_restored(field, value, generation).await?,
                SENDER if let Ok(sender) = name.try_into() => {
                    let mark = SenderMark::parse(value);
                    chunk_numbers.insert(u64::from_be_bytes(sender), mark.chunk_number);
                    self.expired_marks.extend((mark.time + HASH_TTL < now).then(|| field.clone()));
                }
                BATCH if let Ok(id) = name.try_into() => {
                    batches.push(StoredBatch { id, lines: value.clone(), format_2_value: None });
                }
                _ if field == FORMAT_2_BATCH
                    && let Some((&id, [_, lines @ ..])) = value.split_first_chunk() =>
                {
                    batches.push(StoredBatch {
                        id,
                        lines: lines.to_vec(),
                        format_2_value: Some(value.clone()),
                    });
                }
                _ => {}
            }
        }
        let held_ids = parse_held_ids(fields.get(HELD_IDS).map_or(&[], |lines| lines));
        for (id, count) in &mut self.counts {
            count.since = held_ids.get(&**id).copied().unwrap_or(generation);
        }
        let remaining_ids =
            self.counts.iter().map(|(id, count)| (id.clone(), count.since)).collect();
        let receipt = Receipt {
            generation,
            remaining_ids,
            chunk_numbers,
            created_at: self.buffer.clock.now(),
        };
        self.edit_ledger(|ledger| {
            // The record was evicted after `reconcile_batches`, which has to run again.
            if ledger.batches_epoch != self.state.epoch && !ledger.batches.is_empty() {
                return Err(Interrupted);
            }
            ledger.receipts.insert(self.state.epoch, receipt);
            (ledger.batches, ledger.batches_epoch) = (batches.clone(), self.state.epoch);
            Ok(batches)
        })
    }

    /// Returns all fields, and the store's time.
    async fn scan(&self) -> Result<(HashMap<Vec<u8>, Vec<u8>>, u64), Interrupted> {
        let (mut fields, mut cursor) = (HashMap::new(), SCAN_BOUNDARY.to_vec());
        loop {
            let reply = self.require(self.build_guards().scan(&cursor)).await?;
            let mut items = reply.iter_items().map(<[u8]>::to_vec);
            cursor = items.next().ok_or(Interrupted)?;
            fields.extend(std::iter::from_fn(|| items.next().zip(items.next())));
            if cursor == SCAN_BOUNDARY {
                return Ok((fields, reply.now));
            }
        }
    }

    fn add_count(&mut self, id: String, amount: i64) {
        let count = &mut self.counts.entry(id).or_default().in_generation;
        *count = count.saturating_add(amount);
    }

    /// Adds the restored counts that went into no batch before their record was evicted.
    async fn merge_restored(
        &mut self,
        field: &[u8],
        value: &[u8],
        generation: Generation,
    ) -> Result<(), Interrupted> {
        let Some(RestoredCounts { sender, earlier_locations, mut counts, .. }) =
            RestoredCounts::parse(value).filter(|restored| restored.generation <= generation)
        else {
            return Ok(());
        };
        self.edit_ledger(|ledger| {
            counts.retain(|id, _| {
                !earlier_locations.iter().any(|location| ledger.is_batched(sender, location, id))
            });
        });
        let mut op = self.begin_step();
        for (id, amount) in counts {
            op.increment(&get_field(get_count_kind(generation), &id), amount);
            self.add_count(id, amount);
        }
        self.require(op.delete(field)).await.map(drop)
    }

    /// The ids that are in no batch, sorted.
    pub fn list_ids(&self) -> impl Iterator<Item = &str> {
        self.counts.keys().map(String::as_str)
    }

    /// Moves the counts of `ids` into a new batch.
    pub async fn create_batch(&mut self, ids: &[String]) -> Result<StoredBatch, Interrupted> {
        let (mut op, kind, mut amounts) =
            (self.begin_step(), get_count_kind(self.state.drained + 1), Vec::new());
        for id in ids {
            let UnbatchedCount { in_generation, held, .. } =
                self.counts.remove(id).unwrap_or_default();
            op.delete(&get_field(kind, id));
            // Not a delete, since a sender of format 2 may have added to it since the scan.
            if held != 0 {
                op.increment(&get_field(HELD_COUNT, id), held.saturating_neg());
            }
            amounts.push((id.as_str(), in_generation.saturating_add(held)));
        }
        let batch =
            StoredBatch { id: random::token(), lines: encode_lines(amounts), format_2_value: None };
        self.require(add_batch(&mut op, &batch)).await?;
        self.edit_ledger(|ledger| {
            if let Some(receipt) = ledger.receipts.get_mut(&self.state.epoch) {
                ids.iter().for_each(|id| _ = receipt.remaining_ids.remove(id));
            }
            ledger.batches.push(batch.clone());
        });
        Ok(batch)
    }

    pub fn is_written(&self, batch: &StoredBatch) -> bool {
        self.edit_ledger(|ledger| ledger.last_written == Some(batch.id))
    }

    /// Deletes a batch that was written. The counts of the ids that `is_foreign` stay in the record.
    pub async fn delete_batch(
        &self,
        batch: &StoredBatch,
        is_foreign: impl Fn(&str) -> bool,
    ) -> Result<(), Interrupted> {
        self.edit_ledger(|ledger| {
            ledger.batches.retain(|other| other.id != batch.id);
            ledger.last_written = Some(batch.id);
        });
        let (mut op, field) = (HashOp::default(), get_field(BATCH, batch.id));
        match &batch.format_2_value {
            Some(value) => op.guard(FORMAT_2_BATCH, value).delete(FORMAT_2_BATCH),
            None => op.guard(&field, &batch.lines).delete(&field).increment(BATCH_COUNT, -1),
        };
        for (id, amount) in parse_lines(&batch.lines) {
            let kind =
                if batch.format_2_value.is_some() { FORMAT_2_BATCHED_COUNT } else { BATCHED_COUNT };
            op.increment(&get_field(kind, id), amount.saturating_neg());
            if is_foreign(id) {
                op.increment(&get_field(HELD_COUNT, id), amount).increment(CHUNK_COUNT, 1);
            }
        }
        self.send(&mut op).await.map(drop)
    }

    /// Marks the generation drained. The ids that are in no batch are held for a later one.
    pub async fn drain_generation(&mut self) -> Result<(), Interrupted> {
        let mut op = self.begin_step();
        self.state.drained += 1;
        let (counts, kind) = (std::mem::take(&mut self.counts), get_count_kind(self.state.drained));
        for (id, count) in counts.iter().filter(|(_, count)| count.in_generation != 0) {
            op.delete(&get_field(kind, id))
                .increment(&get_field(HELD_COUNT, id), count.in_generation);
        }
        self.expired_marks.drain(..).for_each(|field| _ = op.delete(&field));
        let held_ids =
            encode_lines(counts.iter().map(|(id, count)| (id.as_str(), count.since as i64)));
        self.require(op.set(HELD_IDS, &held_ids).set(STATE, &self.state.encode())).await.map(drop)
    }
}

fn build_status_request() -> Op {
    let mut op = HashOp::default();
    for field in [STATE, REVISION, CHUNK_COUNT, BATCH_COUNT, HELD_IDS, FORMAT_2_BATCH] {
        op.read(field);
    }
    op.build()
}

fn has_work(status: &HashReply) -> bool {
    let [state, _, signs_of_work @ ..] = status.get_values::<6>();
    State::parse(state).and_then(State::get_closed).is_some()
        || signs_of_work.iter().any(|value| !value.is_empty())
}

/// Leaves out the records that have nothing to write, in one round trip for [`CHUNK`] records.
pub(crate) async fn remove_idle_records(
    buffer: &CounterBuffer,
    records: Vec<RecordKey>,
) -> Vec<RecordKey> {
    let mut remaining = Vec::new();
    for chunk in records.chunks(CHUNK) {
        let jobs =
            chunk.iter().map(|(name, space)| (space.counter(name).0, build_status_request()));
        let replies = buffer.store().send(jobs.collect()).await;
        for (record, reply) in chunk.iter().zip(replies.iter()) {
            let is_idle = HashReply::parse(reply).is_ok_and(|status| !has_work(&status));
            remaining.extend((!is_idle).then(|| record.clone()));
        }
    }
    remaining
}

/// Compares the batches in this process's ledger with the record. It forgets those that another
/// flusher has written, and restores those that were evicted.
pub(crate) async fn reconcile_batches(
    buffer: &CounterBuffer,
    record: &RecordKey,
) -> Result<(), Interrupted> {
    let name = record.1.counter(record.0).0;
    let (batches, epoch) =
        buffer.ledgers.edit(record, |ledger| (ledger.batches.clone(), ledger.batches_epoch));
    let mut op = HashOp::default();
    op.guard(STATE, b"").delete(STATE).set(STATE, &State::create().encode()).read(STATE);
    let reply = HashReply::parse(&buffer.store().one(&name, op.build()).await)?;
    let state = State::parse(reply.get_values::<1>()[0]).ok_or(Interrupted)?;
    let checked_ids = Vec::from_iter(batches.iter().map(|batch| batch.id));
    let mut remaining = Vec::new();
    for mut batch in batches {
        let (mut op, field) = (HashOp::default(), get_field(BATCH, batch.id));
        if state.epoch != epoch {
            batch.format_2_value = None;
            op.guard(STATE, &state.encode()).guard(&field, b"").delete(&field);
            add_batch(&mut op, &batch);
        }
        op.read(STATE).read(&field).read(FORMAT_2_BATCH);
        let reply = HashReply::parse(&buffer.store().one(&name, op.build()).await)?;
        let [stored_state, lines, format_2_value] = reply.get_values();
        if State::parse(stored_state) != Some(state) {
            return Err(Interrupted);
        }
        let is_stored = !lines.is_empty() || format_2_value.starts_with(&batch.id);
        remaining.extend(is_stored.then_some(batch));
    }
    buffer.ledgers.edit(record, |ledger| {
        // A concurrent round in this process may have created other batches meanwhile.
        ledger.batches.retain(|batch| !checked_ids.contains(&batch.id));
        // Those may be from before the eviction, and then the next call restores them.
        if ledger.batches.is_empty() {
            ledger.batches_epoch = state.epoch;
        }
        ledger.batches.extend(remaining);
    });
    // The flusher that leads finds the record through the list, which may have been evicted too.
    let (list, op) = build_listing_job(record);
    buffer.store().one(&list, op).await?;
    Ok(())
}

fn add_batch<'a>(op: &'a mut HashOp, batch: &StoredBatch) -> &'a mut HashOp {
    for (id, amount) in parse_lines(&batch.lines) {
        op.increment(&get_field(BATCHED_COUNT, id), amount);
    }
    op.increment(BATCH_COUNT, 1).set(&get_field(BATCH, batch.id), &batch.lines)
}
