//! Finds the primaries, and routes each job to its node.

pub(super) mod discovery;
pub(super) mod layout;
pub(super) mod node;
pub(super) mod router;
pub(super) mod scan;
