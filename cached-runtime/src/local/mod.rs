//! The local tier: decoded values in this process. In front of a server it serves `local`. For the
//! embedded store it is where the entries are.
//!
//! A key's change removes its value. A tag's change is only recorded in `changes`, where hits on
//! the tag's members then notice it.

mod address;
mod changes;
mod entries;
mod eviction;
mod journal;
mod metadata;
#[cfg(test)]
pub(crate) mod races;
mod removed;
mod shard;
mod slot;
mod thread_tables;
mod tier;

pub(crate) use address::Address;
pub(crate) use changes::ChangeCount;
pub(crate) use journal::Journal;
pub(crate) use metadata::{Function, Reader};
pub(crate) use removed::Removed;
pub(crate) use slot::{Loading, LocalValue, Validity};
pub(crate) use tier::Tier;
