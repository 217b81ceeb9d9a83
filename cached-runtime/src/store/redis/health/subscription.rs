//! The channels that a monitor's connection listens on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;

use super::probe::Probe;
use crate::clock::Clock;
use crate::key::Name;
use crate::store::redis::connection::common::{CHANGED, Common, WAKE};
use crate::store::redis::connection::control::{Control, OnMessage};
use crate::store::redis::connection::socket::Connection;
use crate::store::redis::connection::status::Status;
use crate::store::redis::protocol::command::Command;
use crate::store::redis::protocol::error::RedisError;
use crate::store::redis::protocol::frame::Frame;

/// How long a test message may take, before it is given up and another is sent.
const ECHO_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Subscription {
    common: Arc<Common>,
    node: Arc<Status>,
    has_channels: bool,
    is_subscribed: bool,
    node_channel: Option<String>,
    echo: Arc<Echo>,
    echo_sent: Option<Duration>,
}

/// A script's message to ourselves. Some servers let a script publish, and deliver nothing.
#[derive(Default)]
struct Echo {
    name: Mutex<Option<Name>>,
    is_heard: AtomicBool,
}

impl Subscription {
    pub fn new(common: Arc<Common>, node: Arc<Status>) -> Self {
        Self {
            common,
            node,
            has_channels: false,
            is_subscribed: false,
            node_channel: None,
            echo: Arc::default(),
            echo_sent: None,
        }
    }

    pub fn on_message(&self) -> OnMessage {
        let (common, echo) = (self.common.clone(), self.echo.clone());
        Box::new(move |channel, name| {
            if !channel.ends_with(CHANGED) {
                common.listener().unlocked(name);
            } else if !echo.is_heard.load(SeqCst) && echo.name.lock().as_deref() == Some(name) {
                echo.is_heard.store(true, SeqCst);
            } else {
                common.listener().changed(name);
            }
        })
    }

    /// Whether the changes on this node arrive.
    pub fn is_hearing(&self) -> bool {
        self.echo.is_heard.load(SeqCst)
    }

    /// Whether [`Self::follow_changes`] has yet to begin, and should.
    pub fn is_overdue(&self) -> bool {
        self.has_channels && !self.is_subscribed && self.common.is_listening.load(SeqCst)
    }

    /// A user who may not publish does not listen either, since its peers would be silent too.
    pub async fn begin(&mut self, control: &Control) -> Result<(), RedisError> {
        let channel = self.common.channel(WAKE);
        // No record has this name, so the message changes nothing.
        let (subscribed, published) = (
            try_to(control, &["SUBSCRIBE", &channel]),
            try_to(control, &["PUBLISH", &channel, "!"]),
        );
        self.has_channels = subscribed.await? & published.await?;
        self.common.lacks_pub_sub.store(!self.has_channels, SeqCst);
        Ok(())
    }

    pub fn warn_if_denied(&self) {
        if !self.has_channels {
            let prefix = &self.common.channel_prefix;
            self.warn(format_args!("the user is denied pub/sub on `{prefix}*`, so the local tier stays off and lock waiters poll"));
        }
    }

    /// Subscribes to the changes once the local tier is in use, and keeps that up to date.
    pub async fn follow_changes(&mut self, control: &Control) -> Result<(), RedisError> {
        if self.is_overdue() {
            self.is_subscribed =
                try_to(control, &["SUBSCRIBE", &self.common.channel(CHANGED)]).await?;
            self.has_channels = self.is_subscribed;
            self.warn_if_denied();
        }
        if !self.is_subscribed {
            return Ok(());
        }
        let node_channel = self.common.node_channel(&self.node);
        if let Some(channel) =
            node_channel.filter(|channel| Some(channel) != self.node_channel.as_ref())
        {
            // Without it, as on Redis 6.2, writers see that they have to use the common channel.
            try_to(control, &["SSUBSCRIBE", &channel]).await?;
            self.node_channel = Some(channel);
        }
        let now = Clock::system().now();
        if self.is_hearing() || self.echo_sent.is_some_and(|sent| now < sent + ECHO_TIMEOUT) {
            return Ok(());
        } else if self.echo_sent.replace(now).is_some() {
            self.warn(format_args!(
                "what its scripts publish does not arrive, so the local tier stays off"
            ));
        }
        let identity = self.node.identity.lock().clone();
        let connection = Connection::open_to(&self.common, &self.node.address, &identity).await?;
        let probe = Probe::new(&self.common, &self.node, connection);
        let name = self.echo.name.lock().insert(probe.name("echo")).clone();
        probe.announce(name).await
    }

    fn warn(&self, finding: std::fmt::Arguments<'_>) {
        self.common
            .warned_of_pub_sub
            .call_once(|| tracing::warn!("cache server {}: {finding}", self.node.address));
    }
}

/// Sends the command at once, and says whether it was granted. Fails only if the connection does.
fn try_to(
    control: &Control,
    words: &[&str],
) -> impl Future<Output = Result<bool, RedisError>> + use<> {
    let reply = control.send(Command::from_words(words));
    async { Ok(!matches!(reply.await?, Frame::Error(_))) }
}
