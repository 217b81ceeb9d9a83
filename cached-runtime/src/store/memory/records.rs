//! Records that expire and may be evicted. A name is looked for in the map, and then in the tier.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::quality::RandomState;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::hashes::Hash;
use super::members::Members;
use crate::entry::{Body, Head, Millis, Token, is_version_current};
use crate::key::Name;
use crate::local::{Removed, Tier};
use crate::store::contract::Listener;
use crate::store::op::Answer;

/// About what the map and the allocator add to a record.
const OVERHEAD: usize = 160;
/// The fewest writes between two sweeps for expired records.
const SWEEP_FLOOR: usize = 1024;

pub(super) enum Data {
    Bytes(Vec<u8>),
    Members(Box<Members>),
}

struct Record {
    data: Data,
    expires: Millis,
}

#[derive(Clone)]
struct Size;

impl Weighter<Name, Record> for Size {
    fn weight(&self, name: &Name, record: &Record) -> u64 {
        let size = match &record.data {
            Data::Bytes(bytes) => bytes.capacity(),
            Data::Members(members) => members.size(),
        };
        (OVERHEAD + name.len() + size) as u64
    }
}

pub(super) struct Records {
    map: Cache<Name, Record, Size, RandomState>,
    writes_until_sweep: usize,
    tokens_made: u64,
    pub hashes: HashMap<Name, Hash>,
    pub now: Millis,
    pub listeners: Vec<Arc<dyn Listener>>,
    pub tier: Arc<Tier>,
    pub removed: Removed,
    /// The end of the last marker.
    pub markers_until: Millis,
}

impl Records {
    pub fn new(capacity: u64, tier: Arc<Tier>) -> Self {
        Self {
            map: Cache::with(capacity, Size, RandomState::default(), Default::default()),
            writes_until_sweep: SWEEP_FLOOR,
            tokens_made: 0,
            hashes: HashMap::new(),
            now: 0,
            listeners: Vec::new(),
            tier,
            removed: Removed::new(),
            markers_until: 0,
        }
    }

    pub fn token(&mut self, nonce: u64) -> Token {
        self.tokens_made += 1;
        (u128::from(nonce) << 64 | u128::from(self.tokens_made)).to_be_bytes()
    }

    pub fn get(&self, name: &str) -> Option<&Data> {
        self.map.get(name).filter(|record| record.expires > self.now).map(|record| &record.data)
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        match self.get(name)? {
            Data::Bytes(bytes) => Some(bytes),
            Data::Members(_) => None,
        }
    }

    pub fn weight(&self) -> u64 {
        self.map.weight()
    }

    pub fn is_vacant(&self, name: &str, now: Millis) -> bool {
        let is_absent = |name: &str| self.map.peek(name).is_none_or(|record| record.expires <= now);
        let root = &self.tier.changes.root;
        let has_no_marker = || {
            is_absent(&root.get_marker_name(name))
                && is_absent(&root.get_group_marker_name(root.group_of(name)))
        };
        self.map.is_empty() || (is_absent(name) && (self.markers_until <= now || has_no_marker()))
    }

    /// Any string record. An entry in the tier is given one if it has none.
    pub fn read<T>(&self, name: &str, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match self.bytes(name) {
            Some(bytes) => Some(read(bytes)),
            None if self.is_entry(name) => self.tier.read_record(name, self.now, read),
            None => None,
        }
    }

    /// Changes the record of an entry, if it has one, which then stays for at least `ttl`.
    pub fn edit_entry<T>(
        &mut self,
        name: &str,
        ttl: Millis,
        edit: impl Fn(&mut [u8]) -> T,
    ) -> Option<T> {
        let in_map = self.edit_bytes(name, ttl, |bytes| edit(bytes));
        in_map.or_else(|| {
            self.is_entry(name).then(|| self.tier.edit_record(name, self.now, ttl, edit))?
        })
    }

    fn is_entry(&self, name: &str) -> bool {
        !name.get(self.tier.changes.root.namespace().len()..).is_none_or(|own| own.starts_with('!'))
    }

    /// Changes a live record, which then stays for at least `ttl`.
    pub fn edit<T>(
        &mut self,
        name: &str,
        ttl: Millis,
        edit: impl FnOnce(&mut Data) -> Option<T>,
    ) -> Option<T> {
        let now = self.now;
        let mut record = self.map.peek_mut(name).filter(|record| record.expires > now)?;
        record.expires = record.expires.max(now + ttl);
        edit(&mut record.data)
    }

    pub fn edit_bytes<T>(
        &mut self,
        name: &str,
        ttl: Millis,
        edit: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> Option<T> {
        self.edit(name, ttl, |data| match data {
            Data::Bytes(bytes) => Some(edit(bytes)),
            Data::Members(_) => None,
        })
    }

    pub fn put(&mut self, name: Name, data: Data, ttl: Millis) {
        let now = self.now;
        if self.is_entry(&name) {
            self.tier.remove_entry(&name, &mut self.removed);
        }
        self.map.insert(name, Record { data, expires: now + ttl });
        self.writes_until_sweep -= 1;
        if self.writes_until_sweep == 0 {
            self.map.retain(|_, record| record.expires > now);
            self.writes_until_sweep = self.map.len().max(SWEEP_FLOOR);
        }
    }

    /// Deletes an expired record, and an entry that records a version which is gone. It counts as no
    /// use of a version.
    pub fn drop_if_ended(&mut self, name: &str) {
        let now = self.now;
        self.map.remove_if(name, |record| record.expires <= now);
        let Some(record) = self.edit_entry(name, 0, |record| record.to_vec()) else { return };
        let is_gone = |(name, version): &(&str, Token)| {
            let record = self.map.peek(*name).filter(|record| record.expires > now);
            !matches!(record, Some(Record { data: Data::Bytes(bytes), .. }) if is_version_current(version, bytes[..].try_into().ok()))
        };
        let body = Head::split(&record).and_then(|(_, body)| Body::parse(body));
        if body.is_some_and(|body| body.versions.iter().any(is_gone)) {
            self.wake(name, Head::split(&record).map(|(head, _)| head));
            self.delete(name);
        }
    }

    /// Says whether there was a record.
    pub fn delete(&mut self, name: &str) -> bool {
        self.delete_from_map(name)
            | (self.is_entry(name) && self.tier.remove_entry(name, &mut self.removed))
    }

    pub fn delete_from_map(&mut self, name: &str) -> bool {
        !self.map.is_empty() && self.map.remove(name).is_some()
    }

    /// Of the records in the map.
    pub fn names(&self) -> Vec<Name> {
        self.map.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Of those in the map that [`Self::drop_if_ended`] could delete.
    pub fn names_of_entries_and_expired(&self, now: Millis) -> Vec<Name> {
        let some =
            self.map.iter().filter(|(name, record)| record.expires <= now || self.is_entry(name));
        some.map(|(name, _)| name.clone()).collect()
    }

    pub fn change_group(&mut self, name: &str, member: Option<&str>) -> Answer {
        let revision = self.token(0);
        let change = |version: &mut Vec<u8>| version[..8].copy_from_slice(&revision[8..]);
        if self.edit_bytes(name, 0, change).is_none() {
            return Answer::No;
        }
        let root = &self.tier.changes.root;
        for pattern in member.into_iter().flat_map(|member| root.list_pattern_names(member)) {
            self.map.remove(&pattern);
        }
        self.announce(name)
    }

    pub fn announce(&self, name: &str) -> Answer {
        self.tier.changes.record(name);
        Answer::Yes
    }

    pub fn wake(&self, name: &str, head: Option<Head>) {
        if head.is_some_and(|head| head.has_waiters) {
            self.listeners.iter().for_each(|listener| listener.unlocked(name));
        }
    }
}
