//! Merges the requests that wait for one server into few commands.

pub(super) mod commands;
pub(super) mod pipeline;
