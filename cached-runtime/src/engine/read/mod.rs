//! Phase 1: reads the entries and validates them. What is not a hit becomes `Misses`.

pub(super) mod copies;
pub(super) mod fetch;
pub(crate) mod filter;
pub(super) mod local_copy;
pub(super) mod misses;
pub(super) mod parallel;
pub(super) mod validate;
