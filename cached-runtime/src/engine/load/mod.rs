//! Phase 4: runs the body, in the caller's task or in the background.

pub(super) mod adoption;
pub(super) mod audit_comparison;
pub(super) mod background;
pub(super) mod body;
pub(super) mod detached;
pub(super) mod quick;
pub(super) mod running;
