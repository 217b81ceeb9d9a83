//! Write-behind counters.
//!
//! An `add` goes to its thread's table in `handle`, and from there to `counter_store`. The `flusher`
//! takes batches from the store, and passes them to the user's closure.

mod flusher;
mod handle;

pub use flusher::Batch;
pub use handle::Counter;
