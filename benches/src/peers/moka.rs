//! moka, which is in-process only.

use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::{CAPACITY, TTL, leak};
use crate::harness::Call;
use crate::source::load;

/// aHash in place of SipHash, and plain LRU, which spares each read the frequency sketch.
pub fn in_process() -> impl Call {
    let cache = leak(
        Cache::builder()
            .max_capacity(CAPACITY as u64)
            .time_to_live(TTL)
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(ahash::RandomState::new()),
    );
    // `get_with` alone would allocate its key on a hit.
    move |id: u64| async move {
        cache.get(&id).unwrap_or_else(|| cache.get_with(id, || Arc::new(load(id))))
    }
}
