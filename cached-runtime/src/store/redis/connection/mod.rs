//! Sockets, logins, and the state that all connections to one server share.

pub(super) mod common;
pub(super) mod control;
pub(super) mod inbox;
pub(super) mod lane;
pub(super) mod logins;
pub(super) mod socket;
pub(super) mod status;
pub(super) mod stream;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
pub(super) mod tls;
pub(super) mod transport;
