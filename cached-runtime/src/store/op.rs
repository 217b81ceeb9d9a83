//! The operations on records, and their replies.
//!
//! Every operation stays within one Cluster slot, and is safe to run twice.

use bytes::Bytes;

use super::layout;
use crate::entry::{Head, Millis, Token};
use crate::key::Name;
use crate::local::LocalValue;

/// The most keys that one command names.
pub(crate) const CHUNK: usize = 1000;

/// From this many bytes, a record is moved apart from the small ones.
pub(crate) const LARGE: usize = 64 << 10;

/// The store did not answer or refused, so the operation may or may not have run. The store has
/// logged the cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unavailable;

pub(crate) type Reply = Result<Answer, Unavailable>;
pub(crate) type Job = (Name, Op);

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// A string record. Answers [`Answer::Record`].
    Read,
    /// A read that takes effect after the job before it: a claim or a version in the same slot.
    ReadAfter,
    /// The length of a string record, as [`Answer::Size`].
    Measure,
    /// Only the head of a string record, as [`Answer::Record`].
    Peek,
    /// Plants or adopts the entry's fence, and tries its lock. Answers the head and the checksum of
    /// the body that it found as an [`Answer::Record`], or `No` if the entry has a body other than
    /// the one expected.
    Claim(Claim),
    /// Extends the record under `fence`, and the lease if `owner` has the lock.
    Renew { fence: Token, owner: u64, lease: Millis, ttl: Millis },
    /// Frees the lock if `owner` has it. With a `back_off`, which doubles with each failure in a
    /// row, also keeps refreshes away unless another caller has the lock. `has_failed` counts a
    /// failure even without one, for the waiters to see.
    Release { owner: u64, back_off: Millis, has_failed: bool },
    /// Replaces the entry if it still has the fence of `record`. With `replaces`, that is the fence
    /// that it must have, the one in `record` is new, and the change is announced. Answers `Yes` or
    /// `No`. The embedded store gets the value itself, in `kept`.
    Fill {
        record: Vec<u8>,
        ttl: Millis,
        replaces: Option<Token>,
        kept: Option<Box<LocalValue<'static>>>,
    },
    /// Deletes any record, and its `version` in the same step, and announces it. Answers a tag's
    /// version as `Bytes`, or [`Answer::NotAtomic`].
    Remove { version: Option<Name> },
    /// Deletes a record, and announces it only if it was there.
    RemoveIfPresent,
    /// If a group has a version: changes it but for its epoch, announces it, and in the same step
    /// deletes the patterns of `member`. Without one, no pattern is in use. With a `member`, may answer
    /// [`Answer::NotAtomic`].
    ChangeGroup { member: Option<Name> },
    /// Makes each time in a pending-commit marker at least this far from now, and keeps the record for at
    /// least `ttl`. A full store leaves it undone.
    ExtendMarker { spans: layout::PendingCommit, ttl: Millis },
    /// Deletes a record, and tells nobody.
    Discard,
    /// Deletes the record if it is an entry that records the tag version, or any entry without one.
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "the embedded store has no use for it")
    )]
    Purge { version: Option<Token> },
    /// Tells every listener that the name changed.
    Announce,
    /// Creates the version if there is none, extends it, and answers it as `Bytes`.
    Version { nonce: u64, ttl: Millis },
    /// Adds to a member set, and prunes some members that have expired.
    AddMember { member: Name, ttl: Millis },
    /// Answers the live members as `Names`.
    Members,
    /// Renames a member set within its slot.
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "the embedded store has no use for it")
    )]
    Detach { to: Name },
    /// Takes up to [`CHUNK`] members out of a set, as `Names`.
    TakeMembers,
    /// Creates the tag log if there is none, extends it, and answers its head as `Bytes`.
    MarkLog { nonce: u64 },
    /// Adds a tag's hash to the log if there is one, or else deletes the log. Answers `No` if
    /// there was none.
    AppendLog { hash: u64 },
    /// Answers the hashes since the mark as `Bytes`, or `No` if the log no longer has them all.
    ReadLog { mark: layout::LogMark },
    /// Writes a record that expires at a time on the store's clock.
    Put { record: Vec<u8>, until: Millis },
    /// Replaces a filter by an empty one that is not loaded. Answers its token as `Bytes`.
    ResetFilter { nonce: u64, shape: layout::FilterShape, ttl: Millis },
    /// Adds bits to the filter with this token, and marks it loaded after the last. Answers `Yes`
    /// or `No`.
    MergeFilter { token: Token, offset: usize, bits: Vec<u8>, last: bool },
    /// Sets an id's bits, if there is a filter.
    InsertId(layout::IdHash),
    /// Answers `No` only if a loaded filter lacks the id.
    TestId(layout::IdHash),
    /// The instructions of a [`HashOp`](super::hash::HashOp). Answers `Bytes`, or `No` if the
    /// embedded store has no room.
    Hash(Bytes),
}

impl Op {
    /// For a record that lasts as long as its spans.
    pub fn extend_marker(spans: layout::PendingCommit) -> Self {
        Self::ExtendMarker { spans, ttl: spans.get_max_span() }
    }

    #[cfg(feature = "redis")]
    pub fn payload_len(&self) -> usize {
        match self {
            Self::Fill { record: bytes, .. }
            | Self::Put { record: bytes, .. }
            | Self::MergeFilter { bits: bytes, .. } => bytes.len(),
            Self::Hash(instructions) => instructions.len(),
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub owner: u64,
    /// Zero asks for no lock.
    pub lease: Millis,
    /// The least time for which the record stays.
    pub ttl: Millis,
    /// The checksum of the body that the caller saw. `None` accepts any.
    pub seen: Option<u64>,
    /// Whether there is probably no record, so that a store may try a quicker way first.
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub expects_nothing: bool,
    pub intent: Intent,
    /// Whether to be woken if the lock is taken.
    pub waits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Intent {
    /// The body is of no use: drop it, and with it any back-off.
    Load = 0,
    /// Others may still be served the body. Honours a back-off.
    Renew = 1,
    /// Plants a new fence whatever is there, and takes the lock over.
    Replace = 2,
    /// The body is of no use to this caller, but others may be served it. Ends any back-off.
    Reload = 3,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    No,
    Yes,
    Bytes(Vec<u8>),
    Names(Vec<Name>),
    Size(usize),
    /// The bytes, empty if there are none, and the store's time.
    Record(Bytes, Millis),
    /// Nothing was done: just now the two records cannot be changed in one step.
    NotAtomic,
}

impl Answer {
    pub fn token(&self) -> Option<Token> {
        match self {
            Self::Bytes(bytes) => bytes[..].try_into().ok(),
            Self::Record(bytes, _) => bytes[..].try_into().ok(),
            _ => None,
        }
    }

    /// The head, the body and the store's time, if this is an entry.
    pub fn entry(&self) -> Option<(Head, &[u8], Millis)> {
        let Self::Record(record, now) = self else { return None };
        Head::split(record).map(|(head, body)| (head, body, *now))
    }
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}
