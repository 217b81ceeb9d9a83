//! Which servers are the primaries, and which slots each of them has.

use crate::store::SlotSet;
use crate::store::redis::protocol::location::Address;

/// One server's idea of who serves what.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Topology {
    /// Sorted.
    pub primaries: Vec<Address>,
    /// For each slot, an index into `primaries`. Empty off a Cluster.
    pub owners: Vec<Option<u16>>,
}

impl Topology {
    /// Of the primary with this index.
    pub fn slots_of(&self, primary: usize) -> SlotSet {
        if self.owners.is_empty() {
            return SlotSet::all();
        }
        let is_its =
            |slot: &usize| self.owners[*slot].is_some_and(|owner| usize::from(owner) == primary);
        (0..self.owners.len()).filter(is_its).collect()
    }
}
