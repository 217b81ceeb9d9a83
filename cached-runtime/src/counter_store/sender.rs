//! One process's counts for one record, from their first send until a flusher has them.
//!
//! They go in numbered chunks, one at a time. Each is conditional on the record's state and on the
//! sender's mark as they were last seen, so a repeated command changes nothing.

use std::time::Duration;

use super::record::{
    CHUNK_COUNT, Counts, HELD_IDS, Location, MAX_BATCH_LEN, RESTORED, RestoredCounts, SENDER,
    STATE, SenderMark, State, get_count_kind, get_field, parse_held_ids,
};
use crate::entry::Millis;
use crate::random;
use crate::store::Op;
use crate::store::hash::{HashOp, HashReply};

/// What the waiting counts of a cache may take, by [`get_weight`]. The retained ones may take as much.
pub(super) const CAPACITY: usize = 64 << 20;

/// Of all the senders of a cache.
#[derive(Default)]
pub(super) struct Totals {
    pub chunk_count: u64,
    /// The ids that the store does not have.
    pub waiting_count: usize,
    waiting_weight: usize,
    retained_weight: usize,
    pub lost_count: u64,
}

#[derive(Default)]
pub(super) struct Sender {
    unsent: Counts,
    /// Those whose record was evicted, in parts that fit a chunk.
    evicted: Vec<Segment>,
    /// Its number, and its counts. It was sent on the condition of `view`.
    chunk: Option<(u64, Segment)>,
    /// In the store, and not drained.
    retained: Vec<Segment>,
    view: Option<View>,
    /// Changes with each reply. The reply to a request from an earlier revision may be out of date.
    pub revision: u64,
    /// On the cache's clock.
    pub last_reply_time: Duration,
}

struct Segment {
    /// Each location that the counts have been sent to, the latest last.
    locations: Vec<Location>,
    counts: Counts,
}

/// The record, as the last reply showed it.
struct View {
    state: State,
    mark: Vec<u8>,
    now: Millis,
}

fn get_weight(id: &str) -> usize {
    id.len() + 64
}

fn get_total_weight(counts: &Counts) -> usize {
    counts.keys().map(|id| get_weight(id)).sum()
}

impl Sender {
    pub fn add(&mut self, id: String, amount: i64, totals: &mut Totals) {
        if let Some(count) = self.unsent.get_mut(&id) {
            *count = count.saturating_add(amount);
        } else if totals.waiting_weight + get_weight(&id) > CAPACITY {
            totals.lost_count += 1;
        } else {
            totals.waiting_count += 1;
            totals.waiting_weight += get_weight(&id);
            self.unsent.insert(id, amount);
        }
    }

    pub fn has_waiting_counts(&self) -> bool {
        self.chunk.is_some() || !self.unsent.is_empty() || !self.evicted.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_waiting_counts() && self.retained.is_empty()
    }

    /// The id's count that has not been sent; and its count in the chunk, with that one's number.
    pub fn get_waiting_count(&self, id: &str) -> (i64, (u64, i64)) {
        let unsent = self.evicted.iter().map(|segment| &segment.counts).chain([&self.unsent]);
        let in_chunk = self
            .chunk
            .as_ref()
            .and_then(|(number, segment)| Some((*number, *segment.counts.get(id)?)));
        (
            unsent.filter_map(|counts| counts.get(id).copied()).fold(0, i64::saturating_add),
            in_chunk.unwrap_or_default(),
        )
    }

    /// Sends a chunk if there are waiting counts, and reads the record's state in any case.
    pub fn build_request(&mut self, sender: u64, totals: &mut Totals) -> Op {
        let (mut op, mark_field) = (HashOp::default(), get_field(SENDER, sender.to_be_bytes()));
        match &self.view {
            _ if !self.has_waiting_counts() => {}
            None => _ = op.guard(STATE, b"").set(STATE, &State::create().encode()),
            Some(View { state, mark, now }) => {
                let (chunk_number, segment) = self.chunk.get_or_insert_with(|| {
                    totals.chunk_count += 1;
                    let take_unsent = || {
                        let counts =
                            self.unsent.extract_if(|_, _| true).take(MAX_BATCH_LEN).collect();
                        Segment { locations: Vec::new(), counts }
                    };
                    (totals.chunk_count, self.evicted.pop().unwrap_or_else(take_unsent))
                });
                op.guard(STATE, &state.encode()).guard(&mark_field, mark).increment(CHUNK_COUNT, 1);
                op.set(
                    &mark_field,
                    &SenderMark { chunk_number: *chunk_number, time: *now }.encode(),
                );
                if segment.locations.is_empty() {
                    let kind = get_count_kind(state.open);
                    segment
                        .counts
                        .iter()
                        .for_each(|(id, amount)| _ = op.increment(&get_field(kind, id), *amount));
                } else {
                    let restored = RestoredCounts {
                        sender,
                        generation: state.open,
                        earlier_locations: segment.locations.clone(),
                        counts: segment.counts.clone(),
                    };
                    let name = [sender, *chunk_number].map(u64::to_be_bytes).concat();
                    op.set(&get_field(RESTORED, name), &restored.encode());
                }
            }
        }
        op.read(STATE).read(&mark_field).read(HELD_IDS).build()
    }

    /// `can_be_evicted` says that the counts have to be retained.
    pub fn apply_reply(&mut self, reply: &HashReply, can_be_evicted: bool, totals: &mut Totals) {
        let [state, mark, held_ids] = reply.get_values();
        let state = State::parse(state);
        let view = state.map(|state| View { state, mark: mark.to_vec(), now: reply.now });
        self.revision = random::nonce();
        let Some(View { state: old_state, .. }) = std::mem::replace(&mut self.view, view) else {
            return;
        };
        let state = state.filter(|state| state.epoch == old_state.epoch);
        // After an eviction, only a flusher can tell whether the chunk had arrived.
        let is_sent = |(number, _): &mut (u64, _)| {
            state.is_none() || SenderMark::parse(mark).chunk_number >= *number
        };
        if let Some((chunk_number, mut segment)) = self.chunk.take_if(is_sent) {
            segment.locations.push(Location {
                epoch: old_state.epoch,
                generation: old_state.open,
                chunk_number,
            });
            if state.is_none() {
                self.evicted.push(segment);
            } else {
                let weight = get_total_weight(&segment.counts);
                totals.waiting_count -= segment.counts.len();
                totals.waiting_weight -= weight;
                if can_be_evicted && totals.retained_weight + weight <= CAPACITY {
                    self.retain(segment, totals);
                }
            }
        }
        match state {
            Some(state) => self.release_drained(state, held_ids, totals),
            None => self.move_to_evicted(totals),
        }
    }

    /// Merges it with the last one if they have the same generation, and neither was restored.
    fn retain(&mut self, mut segment: Segment, totals: &mut Totals) {
        totals.retained_weight += get_total_weight(&segment.counts);
        if let Some(last) = self.retained.last_mut()
            && let ([own], [other]) = (&last.locations[..], &segment.locations[..])
            && own.generation == other.generation
        {
            for (id, amount) in segment.counts.drain() {
                match last.counts.get_mut(&id) {
                    Some(count) => {
                        *count = count.saturating_add(amount);
                        totals.retained_weight -= get_weight(&id);
                    }
                    None => _ = last.counts.insert(id, amount),
                }
            }
        } else {
            self.retained.push(segment);
        }
    }

    /// A held count leaves with the next generation that has its id, so it moves up to the last
    /// drained one. That keeps one segment for them, and not one for each generation.
    fn release_drained(&mut self, state: State, held_ids: &[u8], totals: &mut Totals) {
        let get_generation =
            |segment: &Segment| segment.locations.last().map_or(0, |last| last.generation);
        if self.retained.iter().all(|segment| get_generation(segment) > state.drained) {
            return;
        }
        let held_ids = parse_held_ids(held_ids);
        let (drained, undrained): (Vec<_>, Vec<_>) =
            self.retained.drain(..).partition(|segment| get_generation(segment) <= state.drained);
        for mut segment in drained {
            let generation = get_generation(&segment);
            totals.retained_weight -= get_total_weight(&segment.counts);
            segment
                .counts
                .retain(|id, _| held_ids.get(&**id).is_some_and(|since| *since <= generation));
            if let Some(last) = segment.locations.last_mut().filter(|_| !segment.counts.is_empty())
            {
                last.generation = state.drained;
                self.retain(segment, totals);
            }
        }
        self.retained.extend(undrained);
    }

    fn move_to_evicted(&mut self, totals: &mut Totals) {
        for Segment { locations, mut counts } in self.retained.drain(..) {
            let weight = get_total_weight(&counts);
            totals.retained_weight -= weight;
            totals.waiting_weight += weight;
            totals.waiting_count += counts.len();
            let mut counts = counts.drain().peekable();
            while counts.peek().is_some() {
                let counts = counts.by_ref().take(MAX_BATCH_LEN).collect();
                self.evicted.push(Segment { locations: locations.clone(), counts });
            }
        }
    }
}
