//! The commands that delete targets and scan for clears, in the order that readers rely on.

pub(super) mod marker_limit;
pub(super) mod scan;
pub(super) mod sender;
pub(super) mod tag_log;
