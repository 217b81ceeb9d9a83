//! Where records are kept: the contract, and the stores that fulfil it.

mod contract;
#[cfg(feature = "fault-injection")]
pub(crate) mod faults;
pub(crate) mod hash;
pub(crate) mod layout;
mod lead;
pub(crate) mod memory;
pub(crate) mod off;
mod op;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod replies;
mod slot_set;

pub(crate) use contract::{
    Cursor, Listener, Properties, ServerSettings, Sharding, SharedStore, StoreFactory,
};
pub use lead::Lead;
pub(crate) use op::{Answer, CHUNK, Claim, Intent, Job, LARGE, Op, Reply, Unavailable};
pub(crate) use replies::{Replies, ReplyFuture};
pub(crate) use slot_set::SlotSet;
