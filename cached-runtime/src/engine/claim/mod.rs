//! Phase 3: takes the fences, locks and versions that a later fill is checked against.

pub(super) mod claims;
pub(super) mod marks;
pub(super) mod pending_commits;
pub(super) mod prepare;
