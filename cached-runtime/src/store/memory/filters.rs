//! Bloom filters.

use bytes::{Buf, BufMut};

use super::records::{Data, Records};
use crate::entry::{Millis, Token};
use crate::key::Name;
use crate::store::layout::{FILTER_FORMAT, FILTER_HEAD_LEN, FilterShape, IdHash};
use crate::store::op::Answer;

const LOADED: usize = 17;

impl Records {
    pub fn reset_filter(
        &mut self,
        name: Name,
        nonce: u64,
        shape: FilterShape,
        ttl: Millis,
    ) -> Answer {
        let token = self.token(nonce);
        let len = FILTER_HEAD_LEN + shape.bits.div_ceil(8) as usize;
        let mut filter = Vec::with_capacity(len);
        filter.put_u8(FILTER_FORMAT);
        filter.put_slice(&token);
        filter.put_slice(&[0, shape.probes]);
        filter.put_uint(shape.bits, 6);
        filter.resize(len, 0);
        self.put(name, Data::Bytes(filter), ttl);
        Answer::Bytes(token.into())
    }

    pub fn merge_filter(
        &mut self,
        name: &str,
        token: Token,
        offset: usize,
        bits: &[u8],
        last: bool,
    ) -> Answer {
        let merged = self.edit_bytes(name, 0, |filter| {
            let is_ours = filter[1..LOADED] == token;
            if is_ours {
                let stored = &mut filter[FILTER_HEAD_LEN + offset..];
                stored.iter_mut().zip(bits).for_each(|(stored, bits)| *stored |= bits);
                filter[LOADED] |= u8::from(last);
            }
            is_ours
        });
        (merged == Some(true)).into()
    }

    pub fn insert_id(&mut self, name: &str, id: IdHash) -> Answer {
        self.edit_bytes(name, 0, |filter| {
            id.probes(shape(filter))
                .for_each(|(byte, mask)| filter[FILTER_HEAD_LEN + byte] |= mask);
        });
        Answer::Yes
    }

    pub fn test_id(&self, name: &str, id: IdHash) -> Answer {
        let loaded = self.bytes(name).filter(|filter| filter[LOADED] == 1);
        let may_hold = |filter: &[u8]| {
            id.probes(shape(filter)).all(|(byte, mask)| filter[FILTER_HEAD_LEN + byte] & mask != 0)
        };
        loaded.is_none_or(may_hold).into()
    }
}

fn shape(filter: &[u8]) -> FilterShape {
    let mut fields = &filter[LOADED + 1..];
    FilterShape { probes: fields.get_u8(), bits: fields.get_uint(6) }
}
