//! Remembers the checks that depend only on a value's type and shape.

use std::any::TypeId;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The hashes of the pairs of type and shape that have passed one check. A pair can be displaced.
pub(super) struct ShapeCache([AtomicU64; 4096]);

impl ShapeCache {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// Runs `check`, unless the pair has passed it before.
    pub fn passes(&self, value_type: TypeId, shape: u64, check: &dyn Fn() -> bool) -> bool {
        let hash = foldhash::quality::FixedState::default().hash_one((value_type, shape));
        let known = &self.0[hash as usize % self.0.len()];
        known.load(Relaxed) == hash || {
            let has_passed = check();
            if has_passed {
                known.store(hash, Relaxed);
            }
            has_passed
        }
    }
}
