//! URLs, commands, replies, scripts and errors. Nothing here does I/O.

pub(super) mod command;
pub(super) mod error;
pub(super) mod frame;
pub(super) mod location;
pub(super) mod request;
pub(super) mod scripts;
pub(super) mod slots;
