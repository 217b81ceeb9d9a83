//! How counts reach the store and leave it, exactly once.
//!
//! A cache's `buffer` collects the threads' counts, and each record's `sender` adds them to the
//! store. A `round` moves one record's counts into batches. `record` describes the stored format,
//! and `ledger` what a flusher remembers in case the record is evicted.

pub(crate) mod buffer;
mod ledger;
pub(crate) mod record;
pub(crate) mod round;
mod sender;
