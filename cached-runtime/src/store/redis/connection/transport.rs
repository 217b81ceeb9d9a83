//! Connections, and deadlines that a busy or paused process does not trip over.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;

use super::common::Common;
use super::stream::Stream;
use crate::clock::Clock;
use crate::store::redis::protocol::error::RedisError;
use crate::store::redis::protocol::location::Address;

/// A deadline is this many sleeps. However long the process stands still, it loses only one.
pub(crate) const TICKS: u32 = 10;

pub(crate) async fn with_deadline<T>(
    deadline: Duration,
    future: impl Future<Output = Result<T, RedisError>>,
) -> Result<T, RedisError> {
    let mut future = std::pin::pin!(future);
    for _ in 0..TICKS {
        if let Some(result) = Clock::system().within(deadline / TICKS, &mut future).await {
            return result;
        }
    }
    Err(RedisError::TIMED_OUT)
}

impl Common {
    /// Goes to `socket` if there is one, and otherwise looks the host up. Says where it went.
    pub async fn open(
        &self,
        address: &Address,
        socket: Option<SocketAddr>,
    ) -> Result<(Box<dyn Stream>, Option<SocketAddr>), RedisError> {
        match address {
            Address::Tcp(host, port) => {
                let stream = match socket {
                    Some(socket) => TcpStream::connect(socket).await?,
                    None => TcpStream::connect(&look_up(host, *port).await?[..]).await?,
                };
                stream.set_nodelay(true)?;
                let socket = Some(stream.peer_addr()?);
                match &self.tls {
                    Some(tls) => Ok((tls.wrap(host, stream).await?, socket)),
                    None => Ok((Box::new(stream), socket)),
                }
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                Ok((Box::new(tokio::net::UnixStream::connect(path).await?), None))
            }
            #[cfg(not(unix))]
            Address::Unix(_) => unreachable!("the URL was refused"),
        }
    }
}

pub(crate) async fn look_up(host: &str, port: u16) -> std::io::Result<Vec<SocketAddr>> {
    #[cfg(feature = "fault-injection")]
    if let Some(socket) = HOSTS.lock().get(host) {
        return Ok(vec![*socket]);
    }
    Ok(tokio::net::lookup_host((host, port)).await?.collect())
}

#[cfg(feature = "fault-injection")]
static HOSTS: parking_lot::Mutex<std::collections::BTreeMap<String, SocketAddr>> =
    parking_lot::Mutex::new(std::collections::BTreeMap::new());

/// Makes a host name lead there, whatever the port, as a change in DNS would.
#[cfg(feature = "fault-injection")]
pub fn set_host(host: &str, socket: SocketAddr) {
    HOSTS.lock().insert(host.to_owned(), socket);
}
