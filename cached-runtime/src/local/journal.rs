//! The names that changed in one period. Unlike a stripe, it does not confuse two names.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use xxhash_rust::xxh3::xxh3_64;

use crate::key::{Group, KeySpace};

/// Past this many names, the journal says that all have changed.
const MAX_NAME_COUNT: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Journal {
    name_hashes: HashSet<u64, RandomState>,
    groups: HashSet<Group, RandomState>,
    contains_all: bool,
}

impl Journal {
    /// The empty name stands for all.
    pub(super) fn add(&mut self, root: &KeySpace, name: &str) {
        self.contains_all |= name.is_empty() || self.name_hashes.len() == MAX_NAME_COUNT;
        if !self.contains_all {
            self.name_hashes.insert(xxh3_64(root.owner_of(name).as_bytes()));
            self.groups.insert(root.group_of(name));
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.contains_all && self.name_hashes.is_empty()
    }

    /// A key's version counts as the key, and a group's version as each member of the group.
    pub fn contains(&self, root: &KeySpace, name: &str) -> bool {
        self.contains_all
            || match root.as_group(name) {
                Some(group) => self.groups.contains(&group),
                None => self.name_hashes.contains(&xxh3_64(root.owner_of(name).as_bytes())),
            }
    }
}
