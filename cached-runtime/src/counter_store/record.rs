//! The fields of a counter's hash.
//!
//! Senders add to the open *generation*. A flusher closes it, moves its counts into batches, and
//! marks it drained. Only then do the senders forget their counts. The hash has a random *epoch*,
//! so a sender that finds another knows that its counts were evicted, and restores them.

use std::collections::HashMap;
use std::fmt::Write;

use bytes::{Buf, BufMut};

use crate::entry::{Millis, Token};
use crate::key::KeySpace;
use crate::random;

/// The most ids in a batch, and in one command of a sender.
pub(crate) const MAX_BATCH_LEN: usize = 1000;

/// A [`State`].
pub(crate) const STATE: &[u8] = b"=state";
/// A random value that each step of a flusher replaces, so that only one flusher makes progress.
pub(crate) const REVISION: &[u8] = b"=revision";
/// Present if anything was added since the last generation was closed.
pub(crate) const CHUNK_COUNT: &[u8] = b"=parcels";
pub(crate) const BATCH_COUNT: &[u8] = b"=batches";
/// A line for each id whose count has stayed behind: the first generation that it is from, and the id.
pub(crate) const HELD_IDS: &[u8] = b"=held";
/// The one batch of format 2: its id, a flag byte, and its lines.
pub(crate) const FORMAT_2_BATCH: &[u8] = b"=batch";

// The other fields are one of these bytes, followed by a name.

/// With an id, its count in an even and in an odd generation.
pub(crate) const GENERATION_COUNTS: [u8; 2] = *b"01";
/// With an id, its count outside all generations: a held one, or one from a sender of format 2.
pub(crate) const HELD_COUNT: u8 = b'c';
/// With an id, its sum in all batches.
pub(crate) const BATCHED_COUNT: u8 = b'd';
pub(crate) const FORMAT_2_BATCHED_COUNT: u8 = b'b';
/// With a sender's id, a [`SenderMark`].
pub(crate) const SENDER: u8 = b's';
/// With a batch's id, its lines.
pub(crate) const BATCH: u8 = b'B';
/// With a sender's id and a chunk's number, [`RestoredCounts`].
pub(crate) const RESTORED: u8 = b'R';

/// A counter's name, and a partition.
pub(crate) type RecordKey = (&'static str, KeySpace);
pub(crate) type Generation = u64;
/// By the JSON of their ids.
pub(crate) type Counts = HashMap<String, i64>;

pub(crate) fn get_field(kind: u8, name: impl AsRef<[u8]>) -> Vec<u8> {
    [&[kind], name.as_ref()].concat()
}

pub(crate) fn get_count_kind(generation: Generation) -> u8 {
    GENERATION_COUNTS[generation as usize % 2]
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct State {
    pub epoch: u64,
    pub open: Generation,
    /// The counts up to this one are in batches, but for the held ids. It is one or two behind.
    pub drained: Generation,
}

impl State {
    pub fn create() -> Self {
        Self { epoch: random::nonce(), open: 1, drained: 0 }
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut take = || bytes.try_get_u64().ok();
        Some(Self { epoch: take()?, open: take()?, drained: take()? })
    }

    pub fn encode(self) -> Vec<u8> {
        [self.epoch, self.open, self.drained].map(u64::to_be_bytes).concat()
    }

    /// The generation that is closed and not drained.
    pub fn get_closed(self) -> Option<Generation> {
        (self.drained + 1 < self.open).then_some(self.drained + 1)
    }
}

/// The number of a sender's last chunk, and the store's time then.
#[derive(Clone, Copy, Default)]
pub(crate) struct SenderMark {
    pub chunk_number: u64,
    pub time: Millis,
}

impl SenderMark {
    pub fn parse(mut bytes: &[u8]) -> Self {
        let mut take = || bytes.try_get_uint(6).unwrap_or(0);
        Self { chunk_number: take(), time: take() }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_uint(self.chunk_number, 6);
        bytes.put_uint(self.time, 6);
        bytes
    }
}

/// Where a sender has added some counts, or has tried to.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub epoch: u64,
    pub generation: Generation,
    pub chunk_number: u64,
}

/// Counts whose record was evicted. A flusher adds those that it has not written before.
pub(crate) struct RestoredCounts {
    pub sender: u64,
    /// The one that they belong to now.
    pub generation: Generation,
    pub earlier_locations: Vec<Location>,
    pub counts: Counts,
}

impl RestoredCounts {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut take = || bytes.try_get_u64().ok();
        let (sender, generation, location_count) = (take()?, take()?, take()?);
        let take_location =
            |_| Some(Location { epoch: take()?, generation: take()?, chunk_number: take()? });
        let earlier_locations = (0..location_count).map(take_location).collect::<Option<_>>()?;
        let counts = parse_lines(bytes).map(|(id, amount)| (id.to_owned(), amount)).collect();
        Some(Self { sender, generation, earlier_locations, counts })
    }

    pub fn encode(&self) -> Vec<u8> {
        let head = [self.sender, self.generation, self.earlier_locations.len() as u64];
        let locations = self
            .earlier_locations
            .iter()
            .map(|location| [location.epoch, location.generation, location.chunk_number]);
        let lines = encode_lines(self.counts.iter().map(|(id, amount)| (id.as_str(), *amount)));
        [head]
            .into_iter()
            .chain(locations)
            .flatten()
            .flat_map(u64::to_be_bytes)
            .chain(lines)
            .collect()
    }
}

/// A batch that has yet to be written.
#[derive(Clone)]
pub(crate) struct StoredBatch {
    pub id: Token,
    pub lines: Vec<u8>,
    /// For [`FORMAT_2_BATCH`], that field's whole value.
    pub format_2_value: Option<Vec<u8>>,
}

/// A line for each id: a number, a space and the id.
pub(crate) fn encode_lines<'a>(numbers: impl IntoIterator<Item = (&'a str, i64)>) -> Vec<u8> {
    let mut lines = String::new();
    numbers.into_iter().for_each(|(id, number)| _ = writeln!(lines, "{number} {id}"));
    lines.into()
}

pub(crate) fn parse_lines(lines: &[u8]) -> impl Iterator<Item = (&str, i64)> {
    let lines = str::from_utf8(lines).unwrap_or_default().lines();
    lines.filter_map(|line| {
        line.split_once(' ').and_then(|(number, id)| Some((id, number.parse().ok()?)))
    })
}

/// The value of [`HELD_IDS`].
pub(crate) fn parse_held_ids(lines: &[u8]) -> HashMap<&str, Generation> {
    parse_lines(lines).map(|(id, since)| (id, since as Generation)).collect()
}
