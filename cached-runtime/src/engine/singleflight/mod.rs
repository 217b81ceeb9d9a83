//! Which callers of this process wait for which loads and permits.

pub(super) mod flights;
pub(super) mod permits;
pub(super) mod wait_graph;
