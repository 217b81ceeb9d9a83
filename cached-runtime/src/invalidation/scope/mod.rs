//! Invalidations that wait for the end of a writer, a transaction or a refresh.

pub(super) mod deferred;
pub(super) mod failure;
pub(super) mod pending;
pub(super) mod write_set;
