//! Tag versions, member sets and the log of tag invalidations.

use bytes::Buf;

use super::members::Members;
use super::records::{Data, Records};
use crate::entry::Millis;
use crate::key::Name;
use crate::store::layout::{LOG_CAPACITY, LOG_HEAD_LEN, LOG_TTL, LogMark, PRUNED_AT_ONCE};
use crate::store::op::Answer;

impl Records {
    fn edit_members<T>(
        &mut self,
        name: &str,
        ttl: Millis,
        edit: impl FnOnce(&mut Members) -> T,
    ) -> Option<T> {
        self.edit(name, ttl, |data| match data {
            Data::Members(members) => Some(edit(members)),
            Data::Bytes(_) => None,
        })
    }

    /// The first `len` bytes of a record, which starts as a new token and zeros if it is missing.
    fn head_or_new(&mut self, name: Name, nonce: u64, len: usize, ttl: Millis) -> Answer {
        let found = self.edit_bytes(&name, ttl, |bytes| bytes[..len].to_vec());
        Answer::Bytes(found.unwrap_or_else(|| {
            let mut head = self.token(nonce).to_vec();
            head.resize(len, 0);
            self.put(name, Data::Bytes(head.clone()), ttl);
            head
        }))
    }

    pub fn version(&mut self, name: Name, nonce: u64, ttl: Millis) -> Answer {
        self.head_or_new(name, nonce, 16, ttl)
    }

    pub fn add_member(&mut self, name: Name, member: Name, ttl: Millis) -> Answer {
        let now = self.now;
        if self.get(&name).is_none() {
            self.put(name.clone(), Data::Members(Box::default()), ttl);
        }
        self.edit_members(&name, ttl, |members| {
            members.take(now, PRUNED_AT_ONCE);
            members.insert(member, now + ttl);
        });
        Answer::Yes
    }

    pub fn members(&self, name: &str) -> Answer {
        let Some(Data::Members(members)) = self.get(name) else { return Answer::Names(Vec::new()) };
        Answer::Names(members.after(self.now))
    }

    pub fn mark_log(&mut self, name: Name, nonce: u64) -> Answer {
        self.head_or_new(name, nonce, LOG_HEAD_LEN, LOG_TTL)
    }

    pub fn append_log(&mut self, name: &str, hash: u64) -> Answer {
        let appended = self.edit_bytes(name, 0, |log| {
            let count = count(log);
            let index = index(count);
            log.resize(log.len().max(index.end), 0);
            log[index].copy_from_slice(&hash.to_be_bytes());
            log[16..LOG_HEAD_LEN].copy_from_slice(&(count + 1).to_be_bytes());
        });
        appended.is_some().into()
    }

    pub fn read_log(&self, name: &str, mark: LogMark) -> Answer {
        match self.bytes(name) {
            Some(log) if log[..16] == mark.epoch && count(log) - mark.count <= LOG_CAPACITY => {
                let since = (mark.count..count(log)).flat_map(|position| &log[index(position)]);
                Answer::Bytes(since.copied().collect())
            }
            _ => Answer::No,
        }
    }
}

fn count(log: &[u8]) -> u64 {
    (&log[16..]).get_u64()
}

fn index(position: u64) -> std::ops::Range<usize> {
    let start = LOG_HEAD_LEN + 8 * (position % LOG_CAPACITY) as usize;
    start..start + 8
}
