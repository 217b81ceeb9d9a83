//! A connection: commands out, and replies in. A reply is a slice of the bytes that were received.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncReadExt, AsyncWrite};

use super::common::Common;
use super::logins::Grant;
use super::status::Identity;
use super::stream::Stream;
use super::transport::with_deadline;
use crate::store::redis::protocol::command::Command;
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::frame::{Decoder, Frame};
use crate::store::redis::protocol::location::{Address, Login};

const BUFFER: usize = 64 << 10;
/// With less room than this, a read gets a new buffer.
const MIN_READ: usize = 4 << 10;

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    /// What it has last logged in with.
    grant: Option<Arc<Grant>>,
    /// Kept for its buffers.
    command: Command,
    unsent: Vec<u8>,
    /// How much of `unsent` the stream has taken.
    written: usize,
    decoder: Decoder,
    pub bytes_read: usize,
    /// Why the last read failed, unless the server just hung up.
    failure: Option<std::io::Error>,
}

impl Connection {
    fn new(stream: Box<dyn Stream>) -> Self {
        let (command, decoder) = (Command::default(), Decoder::default());
        Self {
            stream,
            grant: None,
            command,
            unsent: Vec::new(),
            written: 0,
            decoder,
            bytes_read: 0,
            failure: None,
        }
    }

    /// Fails unless it reaches the server that the monitor is watching.
    pub async fn open_to(
        common: &Common,
        address: &Address,
        identity: &Identity,
    ) -> Result<Self, RedisError> {
        let (connection, run_id) =
            Self::open(common, address, identity.socket, identity.run_id.is_some()).await?;
        if run_id == identity.run_id { Ok(connection) } else { Err(RedisError::REPLACED) }
    }

    pub async fn open(
        common: &Common,
        address: &Address,
        socket: Option<SocketAddr>,
        wants_run_id: bool,
    ) -> Result<(Self, Option<String>), RedisError> {
        let grant = common.logins.valid(common.connect_timeout).await?;
        let open = async {
            let mut connection = Self::new(common.open(address, socket).await?.0);
            connection.grant = Some(grant.clone());
            let info = connection
                .handshake(&grant.login, wants_run_id.then_some(["INFO", "server"]))
                .await?;
            Ok((connection, info.as_ref().and_then(run_id_in)))
        };
        with_deadline(common.connect_timeout, open).await
    }

    /// Also says where it went. In RESP3, a subscribed connection can still run commands.
    pub async fn open_for_control(
        common: &Common,
        address: &Address,
        login: &Login,
        speaks_resp3: bool,
    ) -> Result<(Self, Option<SocketAddr>), RedisError> {
        let open = async {
            let (stream, socket) = common.open(address, None).await?;
            let mut connection = Self::new(stream);
            match connection.handshake(login, speaks_resp3.then_some(["HELLO", "3"])).await {
                Ok(hello) => hello.map(Frame::granted).transpose().map(|_| (connection, socket)),
                Err(redis_error) if redis_error == RedisError::CLOSED => {
                    let cause =
                        connection.failure.map(|error| format!(" ({error})")).unwrap_or_default();
                    let text =
                        format!("it closed a new connection{cause}: check whether it uses TLS");
                    Err(RedisError::new(text, Severity::Broken))
                }
                Err(redis_error) => Err(redis_error),
            }
        };
        with_deadline(common.connect_timeout, open).await
    }

    /// Logs in and selects the database. Returns the reply to `question`, which goes along.
    async fn handshake(
        &mut self,
        login: &Login,
        question: Option<[&str; 2]>,
    ) -> Result<Option<Frame>, RedisError> {
        let auth = login.command().map(|auth| self.queue(|command| *command = auth));
        let select = (login.database != 0)
            .then(|| self.queue(|command| _ = command.arg("SELECT").number(login.database)));
        question.inspect(|words| self.queue(|command| _ = command.args(words)));
        let demands = auth.into_iter().chain(select).count();
        let arrival = self.wait_for(demands + usize::from(question.is_some())).await;
        // A server may give its reason, and hang up.
        self.replies().take(demands).try_for_each(|reply| reply.granted().map(drop))?;
        let answer = self.replies().next();
        if answer.is_some() { Ok(answer) } else { arrival.map(|()| None) }
    }

    /// Queues an `AUTH` if there is a password that it has yet to send.
    pub fn renew_login(&mut self, common: &Common) -> bool {
        let current = common.logins.current();
        if self.grant.as_ref().is_some_and(|used| Arc::ptr_eq(used, &current)) {
            return false;
        }
        self.grant = Some(Arc::clone(&current));
        current.login.command().map(|auth| self.queue(|command| *command = auth)).is_some()
    }

    pub fn queue(&mut self, write: impl FnOnce(&mut Command)) {
        write(&mut self.command);
        self.command.move_to(&mut self.unsent, BUFFER);
    }

    /// Sends what is queued, and reads until there are this many replies. It can be cancelled.
    pub fn wait_for(&mut self, replies: usize) -> impl Future<Output = Result<(), RedisError>> {
        poll_fn(move |task| {
            if let Poll::Ready(Err(_)) = self.poll_send(task) {
                return Poll::Ready(Err(RedisError::CLOSED));
            }
            while self.decoder.replies.len() < replies {
                ready!(self.poll_receive(task))?;
            }
            Poll::Ready(Ok(()))
        })
    }

    /// Takes the replies that have arrived, one at a time.
    pub fn replies(&mut self) -> impl Iterator<Item = Frame> {
        std::iter::from_fn(|| self.decoder.replies.pop_front())
    }

    fn poll_send(&mut self, task: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        if self.unsent.is_empty() {
            return Poll::Ready(Ok(()));
        }
        // A stream that is always behind must not make the buffer keep all that it has taken. The
        // buffer is empty only once the stream has been flushed.
        if (self.unsent.len() / 2..self.unsent.len()).contains(&self.written) {
            self.unsent.drain(..std::mem::take(&mut self.written));
        }
        while let rest @ [_, ..] = &self.unsent[self.written..] {
            match ready!(Pin::new(&mut self.stream).poll_write(task, rest))? {
                0 => return Poll::Ready(Err(std::io::ErrorKind::WriteZero.into())),
                written => self.written += written,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(task))?;
        self.unsent.clear();
        self.unsent.shrink_to(BUFFER);
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_receive(&mut self, task: &mut Context<'_>) -> Poll<Result<(), RedisError>> {
        let received = &mut self.decoder.received;
        if received.capacity() - received.len() < MIN_READ {
            received.reserve(BUFFER.max(received.len()));
        }
        let count = ready!(pin!(self.stream.read_buf(received)).poll(task));
        let count = count
            .map_err(|error| self.failure = Some(error))
            .ok()
            .filter(|count| *count > 0)
            .ok_or(RedisError::CLOSED)?;
        self.bytes_read = self.bytes_read.wrapping_add(count);
        Poll::Ready(self.decoder.decode())
    }
}

/// Some services give a constant, such as zero, in place of the usual 40 random digits.
pub(crate) fn run_id_in(info: &Frame) -> Option<String> {
    info.line("run_id").filter(|id| id.trim_start_matches('0').len() > 16).map(String::from)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream, duplex};

    use super::{Connection, Frame};

    /// As TLS does, the stream takes a command whole, and holds what the socket has no room for.
    #[tokio::test(start_paused = true)]
    async fn a_stream_with_a_buffer_is_flushed_to_the_end() {
        let (near, mut server) = duplex(4);
        let mut connection = Connection::new(Box::new(BufStream::new(near)));
        connection.queue(|command| _ = command.arg("PING"));
        let answer = async {
            let mut command = [0; 14];
            server.read_exact(&mut command).await.unwrap();
            assert_eq!(&command, b"*1\r\n$4\r\nPING\r\n");
            server.write_all(b"+OK\r\n").await.unwrap();
        };
        let exchange = async { tokio::join!(connection.wait_for(1), answer).0 };
        let result = tokio::time::timeout(std::time::Duration::from_secs(1), exchange).await;
        assert_eq!((result, connection.replies().next()), (Ok(Ok(())), Some(Frame::Okay)));
    }
}
