//! Bounds the number of pending-commit markers that a process keeps in the store.
//!
//! A marker lasts ten minutes, so a bulk insert would fill the server with them. Past
//! [`MAX_MARKER_COUNT`] names of one template, a marker lasts only as long as it took to write that
//! many. The marker of its group covers the name after that.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::clock::millis;
use crate::entry::Millis;
use crate::invalidation::target::Target;
use crate::store::layout::PendingCommit;

const MAX_MARKER_COUNT: usize = 4096;
/// A name's own marker has to outlast the delivery, since that of its group is read in no
/// particular order with the claim.
const MIN_MARKER_TTL: Millis = 100;

/// By the text of the template.
#[derive(Default)]
pub(crate) struct MarkerLimit(HashMap<&'static str, RecentNames>);

/// The hashes of the last names that were given a marker.
#[derive(Default)]
struct RecentNames {
    by_time: VecDeque<(Millis, u64)>,
    hashes: HashSet<u64>,
}

impl MarkerLimit {
    /// Counts the target's marker. Returns its TTL if that has to be shorter than usual.
    pub fn add_marker(&mut self, target: &Target, now: Duration) -> Option<Millis> {
        let RecentNames { by_time, hashes } = self.0.entry(target.template?.text).or_default();
        let (now, hash) = (millis(now), xxh3_64(target.name.as_bytes()));
        if hashes.insert(hash) {
            by_time.push_back((now, hash));
        }
        while let Some(&(time, oldest)) = by_time.front()
            && (by_time.len() > MAX_MARKER_COUNT
                || time + PendingCommit::LATE_COMMIT.shortened_until <= now)
        {
            by_time.pop_front();
            hashes.remove(&oldest);
        }
        let (oldest_time, _) = by_time.front().filter(|_| by_time.len() == MAX_MARKER_COUNT)?;
        Some(now.saturating_sub(*oldest_time).max(MIN_MARKER_TTL))
    }
}
