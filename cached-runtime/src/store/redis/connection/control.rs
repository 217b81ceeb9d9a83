//! A connection for heartbeats, messages and commands without a key, which several tasks share.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};

use super::socket::Connection;
use crate::store::redis::protocol::command::Command;
use crate::store::redis::protocol::error::RedisError;
use crate::store::redis::protocol::frame::Frame;

/// Takes a message's channel and its text.
pub(crate) type OnMessage = Box<dyn Fn(&str, &str) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Control(mpsc::UnboundedSender<(Command, oneshot::Sender<Frame>)>);

impl Control {
    /// The future does the reading and writing, and ends with the connection. It hands on messages
    /// and replies in the order in which they come.
    pub fn new(
        mut connection: Connection,
        on_message: Option<OnMessage>,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (sender, mut commands) = mpsc::unbounded_channel::<(Command, oneshot::Sender<Frame>)>();
        let driver = async move {
            let mut waiting = VecDeque::new();
            loop {
                tokio::select! {
                    biased;
                    next = commands.recv() => {
                        let Some((command, caller)) = next else { return };
                        connection.queue(|queued| *queued = command);
                        waiting.push_back(caller);
                    }
                    arrival = connection.wait_for(1) => if arrival.is_err() {
                        return;
                    },
                }
                for frame in
                    connection.replies().filter(|frame| is_reply(frame, on_message.as_ref()))
                {
                    let Some(caller) = waiting.pop_front() else { return };
                    _ = caller.send(frame);
                }
            }
        };
        (Self(sender), driver)
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }

    /// Sends it at once. Fails only if the connection does.
    pub fn send(
        &self,
        command: Command,
    ) -> impl Future<Output = Result<Frame, RedisError>> + use<> {
        let (caller, reply) = oneshot::channel();
        _ = self.0.send((command, caller));
        async { reply.await.map_err(|_| RedisError::CLOSED) }
    }

    /// Like [`Self::send`], but a refusal is a failure too.
    pub fn ask(&self, words: &[&str]) -> impl Future<Output = Result<Frame, RedisError>> + use<> {
        let reply = self.send(Command::from_words(words));
        async { reply.await?.granted() }
    }
}

/// Hands on the frame if it is a message. Kvrocks sends those as plain lists.
fn is_reply(frame: &Frame, on_message: Option<&OnMessage>) -> bool {
    let [kind, channel, text] = frame.items() else { return !matches!(frame, Frame::Push(_)) };
    match kind.text() {
        Some("message" | "smessage") => {
            if let (Some(on_message), Some(channel), Some(text)) =
                (on_message, channel.text(), text.text())
            {
                on_message(channel, text);
            }
            false
        }
        Some("subscribe" | "ssubscribe") => true,
        _ => !matches!(frame, Frame::Push(_)),
    }
}
