//! Phase 5: stores the loaded values, unless an invalidation has voided the claim.

pub(super) mod entry_draft;
pub(super) mod item;
pub(super) mod large_values;
pub(super) mod loaded;
pub(super) mod replacement;
pub(super) mod result_tags;
pub(super) mod widen;
pub(super) mod write;
