//! The engine, the task's context, and the state that all phases of one call share.
//! These types hold each other, so the files of this module import each other too.

pub(super) mod active_load;
pub(super) mod audit;
pub(super) mod context;
pub(super) mod handle;
pub(super) mod held_resources;
pub(super) mod leases;
pub(super) mod state;
pub(super) mod task_local;
pub(super) mod unencoded;
pub(super) mod versions;
pub(super) mod watchdog;
