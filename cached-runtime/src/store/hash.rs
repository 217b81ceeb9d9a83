//! An atomic, conditional change of one hash. The counters' protocol is built on it, so no store
//! needs to know that protocol.

use bytes::{Buf, BufMut, Bytes};

use super::op::{Answer, Op, Reply, Unavailable};
use crate::entry::Millis;

/// How long a hash outlasts its last change.
pub(crate) const HASH_TTL: Millis = 30 * 86_400_000;
/// About how many fields a page of a scan has.
pub(super) const PAGE_SIZE: usize = 1000;
/// The cursor before the first page, and after the last.
pub(crate) const SCAN_BOUNDARY: &[u8] = b"0";

pub(super) const GUARD: u8 = b'g';
pub(super) const READ: u8 = b'r';
pub(super) const SCAN: u8 = b'n';
pub(super) const INCREMENT: u8 = b'i';
pub(super) const SET: u8 = b's';
pub(super) const DELETE: u8 = b'd';

/// Instructions that run in order. A missing field has the empty value.
///
/// A full server refuses the whole operation, unless its first edit is a delete.
#[derive(Default)]
pub(crate) struct HashOp(Vec<u8>);

impl HashOp {
    fn push(&mut self, kind: u8, field: &[u8], value: &[u8]) -> &mut Self {
        self.0.put_u8(kind);
        put_item(&mut self.0, field);
        put_item(&mut self.0, value);
        self
    }

    /// Skips all later edits unless the field has the value.
    pub fn guard(&mut self, field: &[u8], expected: &[u8]) -> &mut Self {
        self.push(GUARD, field, expected)
    }

    /// Adds the field's value to the reply.
    pub fn read(&mut self, field: &[u8]) -> &mut Self {
        self.push(READ, field, &[])
    }

    /// Adds the next cursor to the reply, and then each field and value of a page.
    pub fn scan(&mut self, cursor: &[u8]) -> &mut Self {
        self.push(SCAN, cursor, &[])
    }

    /// Deletes the field if the sum is zero, and leaves it if the sum would overflow.
    pub fn increment(&mut self, field: &[u8], amount: i64) -> &mut Self {
        self.push(INCREMENT, field, itoa::Buffer::new().format(amount).as_bytes())
    }

    pub fn set(&mut self, field: &[u8], value: &[u8]) -> &mut Self {
        self.push(SET, field, value)
    }

    pub fn delete(&mut self, field: &[u8]) -> &mut Self {
        self.push(DELETE, field, &[])
    }

    pub fn build(&mut self) -> Op {
        Op::Hash(Bytes::from(std::mem::take(&mut self.0)))
    }
}

pub(crate) struct HashReply {
    /// Whether every guard has held.
    pub is_applied: bool,
    /// On the store's clock.
    pub now: Millis,
    items: Vec<u8>,
}

impl HashReply {
    pub fn parse(reply: &Reply) -> Result<Self, Unavailable> {
        let Ok(Answer::Bytes(bytes)) = reply else { return Err(Unavailable) };
        let (head, items) = bytes.split_at_checked(7).ok_or(Unavailable)?;
        Ok(Self { is_applied: head[0] == 1, now: (&head[1..]).get_uint(6), items: items.to_vec() })
    }

    pub fn iter_items(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.items[..];
        std::iter::from_fn(move || take_item(&mut rest))
    }

    /// The values of the first `N` reads.
    pub fn get_values<const N: usize>(&self) -> [&[u8]; N] {
        let mut items = self.iter_items();
        std::array::from_fn(|_| items.next().unwrap_or_default())
    }
}

/// The value of a field that is incremented.
pub(crate) fn parse_integer(value: &[u8]) -> i64 {
    str::from_utf8(value).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub(super) fn put_item(out: &mut Vec<u8>, item: &[u8]) {
    out.put_u32(item.len() as u32);
    out.put_slice(item);
}

pub(super) fn take_item<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.try_get_u32().ok()?;
    rest.split_off(..len as usize)
}
