//! The Lua versions of the embedded store's operations, and their arguments.

use std::sync::LazyLock;

use bytes::BufMut;

use super::command::Command;
use crate::entry::Millis;
use crate::random;
use crate::store::hash::{HASH_TTL, PAGE_SIZE};
use crate::store::layout::{BACK_OFF_DOUBLINGS, LOG_CAPACITY, LOG_TTL, PRUNED_AT_ONCE};
use crate::store::op::Op;

macro_rules! scripts {
    ($($name:ident: $($file:literal)+,)+) => {
        /// In the order in which a pipeline runs them. A release comes after the claim that it
        /// undoes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Script {
            $($name),+
        }

        const SOURCES: &[&str] = &[$(concat!(
            include_str!("lua/prelude.lua"),
            $(include_str!(concat!("lua/", $file, ".lua")),)+
            include_str!("lua/epilogue.lua"),
        )),+];
    };
}

scripts! {
    Claim: "claim",
    Renew: "renew",
    Fill: "announce" "fill",
    Remove: "announce" "log" "remove",
    Purge: "purge",
    Version: "extend_ahead" "version",
    AddMember: "extend_ahead" "add_member",
    MarkLog: "log" "mark_log",
    ReadLog: "log" "read_log",
    ResetFilter: "filter" "reset_filter",
    MergeFilter: "filter" "merge_filter",
    InsertId: "filter" "insert_id",
    TestId: "filter" "test_id",
    Hash: "hash",
    Release: "release",
}

impl Script {
    /// `None` for an operation that is a plain command.
    pub fn from_op(op: &Op) -> Option<Self> {
        Some(match op {
            Op::Claim(_) => Self::Claim,
            Op::Renew { .. } => Self::Renew,
            Op::Release { .. } => Self::Release,
            Op::Fill { .. } => Self::Fill,
            Op::Remove { .. }
            | Op::RemoveIfPresent
            | Op::ChangeGroup { .. }
            | Op::ExtendMarker { .. }
            | Op::AppendLog { .. } => Self::Remove,
            Op::Purge { .. } => Self::Purge,
            Op::Version { .. } => Self::Version,
            Op::AddMember { .. } => Self::AddMember,
            Op::MarkLog { .. } => Self::MarkLog,
            Op::ReadLog { .. } => Self::ReadLog,
            Op::ResetFilter { .. } => Self::ResetFilter,
            Op::MergeFilter { .. } => Self::MergeFilter,
            Op::InsertId(_) => Self::InsertId,
            Op::TestId(_) => Self::TestId,
            Op::Hash(_) => Self::Hash,
            Op::Read
            | Op::Peek
            | Op::ReadAfter
            | Op::Measure
            | Op::Discard
            | Op::Announce
            | Op::Members
            | Op::Detach { .. }
            | Op::TakeMembers
            | Op::Put { .. } => return None,
        })
    }

    pub fn source(self) -> &'static str {
        SOURCES[self as usize]
    }

    pub fn digest(self) -> &'static str {
        static DIGESTS: LazyLock<Vec<String>> = LazyLock::new(|| {
            SOURCES
                .iter()
                .map(|source| sha1_smol::Sha1::from(source).digest().to_string())
                .collect()
        });
        &DIGESTS[self as usize]
    }
}

/// Adds the two arguments that every script begins with.
pub(crate) fn add_header(prefix: &str, now: Millis, node_channel: &str, command: &mut Command) {
    let mut fields = Fields::default();
    fields.number(now).nonce(random::nonce()).bytes(node_channel.as_bytes());
    command.arg(prefix).arg(&fields.0[..]);
}

/// Adds the operation's two arguments: its fields, packed as its script unpacks them, and its
/// payload.
pub(crate) fn add_arguments(op: &Op, command: &mut Command) {
    let mut fields = Fields::default();
    let mut number = [0; 8];
    let (_, payload): (_, &[u8]) = match op {
        Op::Claim(claim) => {
            number = claim.seen.unwrap_or_default().to_be_bytes();
            let fields = fields.nonce(claim.owner).number(claim.lease).number(claim.ttl);
            (
                fields.bytes(&[claim.intent as u8, claim.waits.into()]),
                claim.seen.map_or(&[], |_| &number),
            )
        }
        Op::Renew { fence, owner, lease, ttl } => {
            (fields.bytes(fence).nonce(*owner).number(*lease).number(*ttl), &[])
        }
        Op::Release { owner, back_off, has_failed } => (
            fields
                .nonce(*owner)
                .number(*back_off)
                .bytes(&[BACK_OFF_DOUBLINGS, (*has_failed).into()]),
            &[],
        ),
        Op::Fill { record, ttl, replaces: None, .. } => (fields.bytes(b"0").text(*ttl), record),
        Op::Fill { record, ttl, replaces: Some(fence), .. } => {
            (fields.bytes(b"1").bytes(fence).text(*ttl), record)
        }
        Op::ExtendMarker { spans, ttl } => (fields.bytes(&spans.encode()).number(*ttl), &[]),
        Op::RemoveIfPresent => (fields.bytes(b"?"), &[]),
        Op::ChangeGroup { .. } => (fields.bytes(b"~"), &[]),
        Op::Purge { version: Some(version) } => (&mut fields, version),
        Op::Version { nonce, ttl } => (fields.nonce(*nonce).number(*ttl), &[]),
        Op::AddMember { member, ttl } => {
            (fields.number(*ttl).bytes(&[PRUNED_AT_ONCE as u8]), member.as_bytes())
        }
        Op::MarkLog { nonce } => (fields.nonce(*nonce).number(LOG_TTL), &[]),
        Op::AppendLog { hash } => {
            number.copy_from_slice(&hash.to_be_bytes());
            (fields.number(LOG_CAPACITY), &number)
        }
        Op::ReadLog { mark } => (fields.number(LOG_CAPACITY).nonce(mark.count), &mark.epoch),
        Op::ResetFilter { nonce, shape, ttl } => {
            (fields.nonce(*nonce).bytes(&[shape.probes]).number(shape.bits).number(*ttl), &[])
        }
        Op::MergeFilter { token, offset, bits, last } => {
            (fields.bytes(token).number(*offset as u64).bytes(&[(*last).into()]), bits)
        }
        Op::InsertId(id) | Op::TestId(id) => (fields.number(id.0).number(id.1), &[]),
        Op::Hash(instructions) => (fields.number(HASH_TTL).number(PAGE_SIZE as u64), instructions),
        _ => (&mut fields, &[]),
    };
    command.arg(&fields.0[..]).arg(payload);
}

#[derive(Default)]
struct Fields(smallvec::SmallVec<u8, 40>);

impl Fields {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    /// Stays a string in Lua, whose numbers are doubles.
    fn nonce(&mut self, nonce: u64) -> &mut Self {
        self.bytes(&nonce.to_be_bytes())
    }

    fn text(&mut self, number: u64) -> &mut Self {
        self.bytes(itoa::Buffer::new().format(number).as_bytes())
    }

    fn number(&mut self, number: u64) -> &mut Self {
        let mut bytes = [0; 6];
        (&mut bytes[..]).put_uint(number, 6);
        self.bytes(&bytes)
    }
}
