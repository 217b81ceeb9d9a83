//! The layouts of the tag log, the Bloom filter and the pending-commit marker, which every store shares with
//! the Lua scripts.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_128;

use crate::entry::{Millis, Token};

/// A log is its epoch, the count of all appends, and a ring of this many tag hashes.
pub(crate) const LOG_CAPACITY: u64 = 16_384;
pub(crate) const LOG_HEAD_LEN: usize = 24;
pub(crate) const LOG_TTL: Millis = 3_600_000;

/// A place in a tag log: its head at some moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogMark {
    pub epoch: Token,
    pub count: u64,
}

impl LogMark {
    /// From the start of a log.
    pub fn parse(log: &[u8]) -> Option<Self> {
        let (epoch, mut rest) = log.split_first_chunk()?;
        Some(Self { epoch: *epoch, count: rest.try_get_u64().ok()? })
    }
}

/// From a part of a log's ring.
pub(crate) fn hashes_in(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes)
}

/// A filter is its format, token, "loaded" mark, probe count and size in bits, then the bits.
pub(crate) const FILTER_HEAD_LEN: usize = 25;
pub(crate) const FILTER_FORMAT: u8 = 1;

/// How often a back-off doubles.
pub(crate) const BACK_OFF_DOUBLINGS: u8 = 4;
/// How many expired members one new member prunes.
pub(crate) const PRUNED_AT_ONCE: usize = 16;

/// A pending-commit marker: what the loads under a name have to allow for, because a write's commit may come
/// after its invalidation. Each field is a time on the store's clock, or zero. In the operation
/// that extends the record, each is a span from now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PendingCommit {
    /// A load that begins before this is not stored.
    pub unstored_until: Millis,
    /// Before this, a value lives no longer than the time since the write.
    pub shortened_until: Millis,
    /// A value whose load begins before this ends then.
    pub replica_until: Millis,
}

impl PendingCommit {
    pub const NONE: Self = Self { unstored_until: 0, shortened_until: 0, replica_until: 0 };
    /// The commit may still be on its way, or may follow on the same connection.
    pub const LATE_COMMIT: Self = Self { shortened_until: 600_000, ..Self::NONE };
    /// The commit is known to be still to come.
    pub const OPEN_TRANSACTION: Self = Self { unstored_until: 1000, ..Self::LATE_COMMIT };

    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }

    /// Both at once.
    pub fn and(self, other: Self) -> Self {
        Self::from_fields(std::array::from_fn(|field| {
            self.fields()[field].max(other.fields()[field])
        }))
    }

    pub fn get_max_span(self) -> Millis {
        self.fields().into_iter().fold(0, Millis::max)
    }

    pub fn fields(self) -> [Millis; 3] {
        [self.unstored_until, self.shortened_until, self.replica_until]
    }

    pub fn from_fields([unstored_until, shortened_until, replica_until]: [Millis; 3]) -> Self {
        Self { unstored_until, shortened_until, replica_until }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.fields().into_iter().for_each(|time| bytes.put_uint(time, 6));
        bytes
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == 18).then(|| Self::from_fields([(); 3].map(|()| bytes.get_uint(6))))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FilterShape {
    pub bits: u64,
    pub probes: u8,
}

/// Two hashes of 46 bits, so that every probe's sum is exact in Lua's doubles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct IdHash(pub u64, pub u64);

impl IdHash {
    pub fn from_id(id: &str) -> Self {
        let hash = xxh3_128(id.as_bytes());
        Self((hash >> 82) as u64, (hash as u64) >> 18)
    }

    /// The byte and the mask of each probe, with bits numbered as Redis numbers them.
    pub fn probes(self, shape: FilterShape) -> impl Iterator<Item = (usize, u8)> {
        (0..u64::from(shape.probes)).map(move |probe| {
            let bit = (self.0 + probe * self.1) % shape.bits;
            ((bit / 8) as usize, 0x80 >> (bit % 8))
        })
    }
}
