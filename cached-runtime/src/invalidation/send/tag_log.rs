//! The logs of tag invalidations, for the loads that learn their tags from their results.

use xxhash_rust::xxh3::xxh3_64;

use crate::key::{KeySpace, Name};
use crate::store::Sharding;

/// On a Cluster the log is split, so that one shard neither takes all appends nor stops them all.
const CLUSTER_LOGS: usize = 8;

/// The logs that a store has, or may have if its sharding is not known. The first is always one.
#[derive(Clone, Copy)]
pub(crate) struct TagLogs<'a> {
    pub names: &'a [Name],
}

impl<'a> TagLogs<'a> {
    pub fn all_names(root: &KeySpace) -> Vec<Name> {
        (0..CLUSTER_LOGS).map(|number| root.tag_log(number)).collect()
    }

    pub fn new(sharding: Sharding, all_names: &'a [Name]) -> Self {
        let has_one = matches!(sharding, Sharding::None | Sharding::Hidden);
        Self { names: if has_one { &all_names[..1] } else { all_names } }
    }

    /// The number of the log that names the tag, and the hash that it does so by.
    pub fn get_position(&self, tag: &str) -> (usize, u64) {
        let hash = xxh3_64(tag.as_bytes());
        ((hash % self.names.len() as u64) as usize, hash)
    }
}
