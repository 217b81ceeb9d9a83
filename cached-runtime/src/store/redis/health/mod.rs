//! Decides whether a server may be used, and receives its messages.

pub(super) mod admission;
pub(super) mod monitor;
pub(super) mod probe;
pub(super) mod subscription;
