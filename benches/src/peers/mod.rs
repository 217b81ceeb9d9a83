//! The other caches, each in its fastest configuration that has a size bound and a TTL.
//!
//! Every doubt goes their way: they get the bare id as a key, and a synchronous call where they
//! have one. Handles are leaked, so that callers share them without a reference count.

pub mod amalgam;
pub mod bare;
pub mod cached;
pub mod moka;

use std::time::Duration;

const TTL: Duration = Duration::from_secs(3600);
/// Twice the ids of any row, so that no uneven shard evicts.
const CAPACITY: usize = 20_000;

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
