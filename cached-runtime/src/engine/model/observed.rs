//! What a read showed of an entry that could not be served.

use crate::entry::Token;

/// A fence, and the versions of the argument tags. While these are in place, no write has
/// overtaken a load that began under them.
#[derive(Clone, PartialEq)]
pub(crate) struct Validators {
    pub fence: Token,
    pub versions: Vec<Token>,
}

#[derive(Default)]
pub(crate) struct Observed {
    pub has_record: bool,
    /// Of the body, or zero without one.
    pub checksum: u64,
    pub validators: Option<Validators>,
    /// The value has expired, and callers outside cached bodies are still served it.
    pub serves_others: bool,
    /// How many loads this process had started when the read was sent.
    pub loads_started: u64,
}
