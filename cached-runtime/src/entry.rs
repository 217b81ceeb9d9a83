//! The stored format of an entry. `docs/architecture.md` has the layout as a table, and the Lua
//! scripts know the head.

use bytes::{Buf, BufMut};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::codec::{Codec, Packing};
use crate::key::Name;

/// A fence, a version or a log's epoch: client randomness, then the store's time.
pub(crate) type Token = [u8; 16];
/// Milliseconds, on the store's clock where it is a point in time.
pub(crate) type Millis = u64;

const MAGIC: u8 = 0xCA;
const FORMAT: u8 = 1;
const MILLIS_LEN: usize = 6;
const CHECKSUM_LEN: usize = 8;
pub(crate) const HEAD_LEN: usize = 34;

/// Whether any release of this library can have written the record.
pub(crate) fn is_entry(record: &[u8]) -> bool {
    record.len() >= HEAD_LEN && record[0] == MAGIC
}

/// The part of an entry that the store changes: the fence and the lock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Head {
    pub fence: Token,
    /// Zero while nobody holds the lock.
    pub owner: u64,
    /// The end of the lease or, with no owner, of the back-off after a failed refresh.
    pub until: Millis,
    pub has_waiters: bool,
    /// Loads in a row that have left no value: failed refreshes, and failures that waiters could
    /// not share.
    pub failures: u8,
}

impl Head {
    /// Returns the head and the bytes after it, which are empty under a bare fence.
    pub fn split(record: &[u8]) -> Option<(Self, &[u8])> {
        let mut rest = record.strip_prefix(&[MAGIC, FORMAT]).filter(|_| is_entry(record))?;
        let head = Self {
            fence: take_token(&mut rest)?,
            owner: rest.get_u64(),
            until: take_millis(&mut rest)?,
            has_waiters: rest.get_u8() != 0,
            failures: rest.get_u8(),
        };
        Some((head, rest))
    }

    pub fn encode(&self) -> [u8; HEAD_LEN] {
        let mut bytes = [0; HEAD_LEN];
        let mut out = &mut bytes[..];
        out.put_slice(&[MAGIC, FORMAT]);
        out.put_slice(&self.fence);
        out.put_u64(self.owner);
        out.put_uint(self.until, MILLIS_LEN);
        out.put_slice(&[self.has_waiters.into(), self.failures]);
        bytes
    }

    pub fn is_locked(&self, now: Millis) -> bool {
        self.owner != 0 && self.until > now
    }

    /// Whether another caller is loading it, or has just failed to.
    pub fn is_being_refreshed(&self, now: Millis) -> bool {
        self.until > now
    }

    pub fn is_backing_off(&self, now: Millis) -> bool {
        self.owner == 0 && self.until > now
    }
}

/// Tells one body from another without parsing it. Zero where there is none.
pub(crate) fn checksum(body: &[u8]) -> u64 {
    body.first_chunk().map_or(0, |checksum| u64::from_be_bytes(*checksum))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Content {
    Value = 0,
    Absent = 1,
    Error = 2,
}

/// When a value was loaded, and how long it may be served.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Life {
    pub loaded_at: Millis,
    pub fresh_for: Millis,
    /// How long after expiry the stale options may serve it.
    pub grace: Millis,
    pub load_micros: u32,
}

impl Life {
    pub fn age(&self, now: Millis) -> Millis {
        now.saturating_sub(self.loaded_at)
    }

    pub fn expiry(&self) -> Millis {
        self.loaded_at + self.fresh_for
    }
}

/// The part of an entry that only a fill writes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Body<'a> {
    pub content: Content,
    pub packing: Packing,
    /// A hash of the function's type arguments, or zero without any.
    pub instance: u64,
    pub life: Life,
    /// Nothing that is built from the value may be served past this.
    pub deadline: Option<Millis>,
    /// A hash of the fields and types that the value was encoded from.
    pub shape: Option<u64>,
    /// The records that must be unchanged for it to be valid: its own tags, then its dependencies.
    pub versions: SmallVec<(&'a str, Token), 2>,
    /// How many of those are dependencies.
    pub dependencies: usize,
    pub payload: &'a [u8],
}

impl<'a> Body<'a> {
    /// `None` for anything damaged, or written in a way that this release does not know.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut rest = body.get(CHECKSUM_LEN..).filter(|rest| xxh3_64(rest) == checksum(body))?;
        let flags = rest.try_get_u8().ok()?;
        let content = *[Content::Value, Content::Absent, Content::Error].get(flags as usize & 3)?;
        let codec = Codec::from_number(flags >> 2 & 7)?;
        let life = Life {
            loaded_at: take_millis(&mut rest)?,
            fresh_for: take_millis(&mut rest)?,
            grace: take_millis(&mut rest)?,
            load_micros: rest.try_get_u32().ok()?,
        };
        let instance = if flags & GENERIC == 0 { 0 } else { rest.try_get_u64().ok()? };
        let extensions = match flags & EXTENDED {
            0 => 0,
            _ => rest.try_get_u8().ok().filter(|bits| (1..=KNOWN_EXTENSIONS).contains(bits))?,
        };
        let has = |extension| extensions & extension != 0;
        let deadline = if has(DEADLINE) { Some(take_millis(&mut rest)?) } else { None };
        let dependencies = if has(DEPENDENCIES) { rest.try_get_u32().ok()? as usize } else { 0 };
        let shape = if has(SHAPE) { Some(rest.try_get_u64().ok()?) } else { None };
        let mut versions = SmallVec::new();
        for _ in 0..rest.try_get_u32().ok()? {
            let version = take_token(&mut rest)?;
            let len = rest.try_get_u32().ok()? as usize;
            versions.push((str::from_utf8(rest.split_off(..len)?).ok()?, version));
        }
        let packing = Packing { codec, compressed: flags & COMPRESSED != 0 };
        let payload = (dependencies <= versions.len()).then_some(rest)?;
        Some(Self {
            content,
            packing,
            instance,
            life,
            deadline,
            shape,
            versions,
            dependencies,
            payload,
        })
    }

    /// The whole record.
    pub fn record(&self, head: Head) -> Vec<u8> {
        let mut out = Vec::with_capacity(96 + 64 * self.versions.len() + self.payload.len());
        out.put_slice(&head.encode());
        out.put_bytes(0, CHECKSUM_LEN);
        let compressed = if self.packing.compressed { COMPRESSED } else { 0 };
        let generic = if self.instance == 0 { 0 } else { GENERIC };
        let extensions = (DEADLINE * u8::from(self.deadline.is_some()))
            | (DEPENDENCIES * u8::from(self.dependencies > 0))
            | (SHAPE * u8::from(self.shape.is_some()));
        let extended = if extensions == 0 { 0 } else { EXTENDED };
        let kind = self.content as u8 | (self.packing.codec as u8) << 2;
        out.put_u8(kind | compressed | generic | extended);
        for time in [self.life.loaded_at, self.life.fresh_for, self.life.grace] {
            out.put_uint(time, MILLIS_LEN);
        }
        out.put_u32(self.life.load_micros);
        if self.instance != 0 {
            out.put_u64(self.instance);
        }
        if extensions != 0 {
            out.put_u8(extensions);
        }
        if let Some(deadline) = self.deadline {
            out.put_uint(deadline, MILLIS_LEN);
        }
        if self.dependencies > 0 {
            out.put_u32(self.dependencies as u32);
        }
        if let Some(shape) = self.shape {
            out.put_u64(shape);
        }
        out.put_u32(self.versions.len() as u32);
        for (name, version) in &self.versions {
            out.put_slice(version);
            out.put_u32(name.len() as u32);
            out.put_slice(name.as_bytes());
        }
        out.put_slice(self.payload);
        seal(&mut out[HEAD_LEN..]);
        out
    }

    /// How many of its versions are those of its own tags.
    pub fn own_tags(&self) -> usize {
        self.versions.len() - self.dependencies
    }

    pub fn version_names(&self) -> impl Iterator<Item = Name> {
        self.versions.iter().map(|(name, _)| Name::from(*name))
    }
}

const COMPRESSED: u8 = 1 << 5;
const GENERIC: u8 = 1 << 6;
/// Format 2: a byte follows that says which of the optional fields there are.
const EXTENDED: u8 = 1 << 7;

const DEADLINE: u8 = 1 << 0;
const DEPENDENCIES: u8 = 1 << 1;
const SHAPE: u8 = 1 << 2;
const KNOWN_EXTENSIONS: u8 = DEADLINE | DEPENDENCIES | SHAPE;

/// Writes the checksum of a body into its first bytes.
pub(crate) fn seal(body: &mut [u8]) {
    if let Some((checksum, rest)) = body.split_first_chunk_mut() {
        *checksum = xxh3_64(rest).to_be_bytes();
    }
}

fn take_token(rest: &mut &[u8]) -> Option<Token> {
    rest.split_off(..size_of::<Token>())?.try_into().ok()
}

/// `Buf::get_uint` would call `memcpy`, four times for each hit.
fn take_millis(rest: &mut &[u8]) -> Option<Millis> {
    let [a, b, c, d, e, f] = rest.split_off(..MILLIS_LEN)?.try_into().ok()?;
    Some(Millis::from_be_bytes([0, 0, a, b, c, d, e, f]))
}

/// The version that a value records of a group whose patterns it depends on.
///
/// The first half of a group's token changes with each write to the group. The second half, its
/// *epoch*, changes only when the record is deleted, which is what a writer of format 2 does.
pub(crate) fn get_epoch(mut version: Token) -> Token {
    version[..8].fill(0);
    version
}

pub(crate) fn is_epoch(recorded: &Token) -> bool {
    get_epoch(*recorded) == *recorded
}

/// Whether a value that has `recorded` a version is valid while the store has `current`.
#[inline]
pub(crate) fn is_version_current(recorded: &Token, current: Option<Token>) -> bool {
    current.is_some_and(|current| current == *recorded || get_epoch(current) == *recorded)
}
