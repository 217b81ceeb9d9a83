//! Stands in for `tls.rs` without the feature.

use super::stream::Stream;
use crate::error::Error;
use crate::store::contract::ServerSettings;
use crate::store::redis::protocol::error::RedisError;
use crate::store::redis::protocol::location::Location;

#[derive(Clone)]
pub(crate) enum Tls {}

impl Tls {
    pub fn new(_: &Location, _: &ServerSettings) -> Result<Self, Error> {
        Err(Error::invalid(
            "the cache URL asks for TLS, which needs the `tls` feature of cached-runtime",
        ))
    }

    pub async fn wrap(
        &self,
        _: &str,
        _: tokio::net::TcpStream,
    ) -> Result<Box<dyn Stream>, RedisError> {
        match *self {}
    }
}
