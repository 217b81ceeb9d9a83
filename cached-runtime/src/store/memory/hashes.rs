//! The hashes of counters. They are never evicted.

use std::collections::BTreeMap;

use bytes::BufMut;

use super::records::Records;
use crate::key::Name;
use crate::store::hash::{
    DELETE, GUARD, INCREMENT, PAGE_SIZE, READ, SCAN, SCAN_BOUNDARY, parse_integer, put_item,
    take_item,
};
use crate::store::op::Answer;

/// A hash with this many fields refuses changes as a full server does.
const MAX_FIELD_COUNT: usize = 1_000_000;

pub(super) type Hash = BTreeMap<Vec<u8>, Vec<u8>>;

impl Records {
    pub fn run_hash_op(&mut self, name: Name, mut instructions: &[u8]) -> Answer {
        let hash = self.hashes.entry(name).or_default();
        let (mut reply, mut has_edits) = (vec![1], false);
        reply.put_uint(self.now, 6);
        while let Some(&kind) = instructions.split_off_first() {
            let [field, value] = [(); 2].map(|()| take_item(&mut instructions).unwrap_or_default());
            let current = hash.get(field).map_or(&[][..], Vec::as_slice);
            match kind {
                GUARD => reply[0] &= u8::from(current == value),
                READ => put_item(&mut reply, current),
                SCAN => put_page(hash, field, &mut reply),
                _ if reply[0] == 0 => {}
                DELETE => _ = hash.remove(field),
                _ if !has_edits && hash.len() >= MAX_FIELD_COUNT => return Answer::No,
                INCREMENT => match parse_integer(current).checked_add(parse_integer(value)) {
                    Some(0) => _ = hash.remove(field),
                    Some(sum) => _ = hash.insert(field.to_vec(), sum.to_string().into()),
                    None => {}
                },
                _ => _ = hash.insert(field.to_vec(), value.to_vec()),
            }
            has_edits |= ![GUARD, READ, SCAN].contains(&kind);
        }
        Answer::Bytes(reply)
    }
}

/// A cursor is [`SCAN_BOUNDARY`], followed by the first field of its page.
fn put_page(hash: &Hash, cursor: &[u8], reply: &mut Vec<u8>) {
    let page = || hash.range(cursor[SCAN_BOUNDARY.len()..].to_vec()..);
    let next_field = page().nth(PAGE_SIZE).map_or(&[][..], |(field, _)| field);
    put_item(reply, &[SCAN_BOUNDARY, next_field].concat());
    for (field, value) in page().take(PAGE_SIZE) {
        put_item(reply, field);
        put_item(reply, value);
    }
}
