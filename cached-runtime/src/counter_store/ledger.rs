//! What a flusher remembers of each record, so that an eviction neither loses its batches nor has
//! their counts written twice.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::record::{Generation, Location, RecordKey, StoredBatch};
use crate::entry::Token;

/// A sender that cannot reach the store for longer may restore counts that were written.
const RECEIPT_TTL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Ledgers(Mutex<HashMap<RecordKey, Ledger>>);

#[derive(Default)]
pub(crate) struct Ledger {
    /// By epoch.
    pub receipts: HashMap<u64, Receipt>,
    /// The batches that are not written, and the epoch of the record that has them.
    pub batches: Vec<StoredBatch>,
    pub batches_epoch: u64,
    /// A batch that was written, and that the store may still have.
    pub last_written: Option<Token>,
}

/// Which counts of one epoch have gone into batches.
pub(crate) struct Receipt {
    /// All counts up to this one have, but for `remaining_ids`.
    pub generation: Generation,
    /// Each with the first generation that its count is from.
    pub remaining_ids: HashMap<String, Generation>,
    /// By sender, the number of its last chunk that had arrived.
    pub chunk_numbers: HashMap<u64, u64>,
    pub created_at: Duration,
}

impl Ledgers {
    pub fn edit<T>(&self, record: &RecordKey, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        edit(self.0.lock().entry(record.clone()).or_default())
    }

    /// Forgets old receipts, and returns the records that have batches.
    pub fn prune(&self, now: Duration) -> Vec<RecordKey> {
        let mut ledgers = self.0.lock();
        ledgers.retain(|_, ledger| {
            ledger.receipts.retain(|_, receipt| now < receipt.created_at + RECEIPT_TTL);
            !(ledger.receipts.is_empty() && ledger.batches.is_empty())
        });
        let with_batches = ledgers.iter().filter(|(_, ledger)| !ledger.batches.is_empty());
        with_batches.map(|(record, _)| record.clone()).collect()
    }
}

impl Ledger {
    /// Whether the count that `sender` has sent to `location` went into a batch.
    pub fn is_batched(&self, sender: u64, location: &Location, id: &str) -> bool {
        self.receipts.get(&location.epoch).is_some_and(|receipt| {
            location.generation <= receipt.generation
                && receipt
                    .chunk_numbers
                    .get(&sender)
                    .is_some_and(|last| *last >= location.chunk_number)
                && receipt.remaining_ids.get(id).is_none_or(|since| *since > location.generation)
        })
    }
}
