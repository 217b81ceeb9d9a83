//! The tables and background tasks of one engine that need no call.

pub(super) mod cleanup;
pub(super) mod hints;
pub(super) mod listener;
pub(super) mod log_tails;
pub(super) mod sizes;
pub(super) mod unlocker;
