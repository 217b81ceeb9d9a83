//! The plain data of a call: its function, options, dependencies and outcomes.

pub(super) mod dependencies;
pub(super) mod observed;
pub(super) mod origin;
pub(super) mod outcome;
pub(super) mod policy;
pub(super) mod ready_or_boxed;
