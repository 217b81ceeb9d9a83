//! What every part of the client shares. It holds no node, so that dropping the store ends every
//! task.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::logins::Logins;
use super::status::{Generation, State, Status};
use super::tls::Tls;
use crate::clock::Tick;
use crate::key::KeySpace;
use crate::store::contract::{Listener, ServerSettings, Sharding};
use crate::store::redis::protocol::error::{Log, RedisError, Severity};
use crate::store::redis::protocol::location::{Deployment, Location};
use crate::store::redis::protocol::slots::hash_tag_of;

/// The ends of the two channels' names. The scripts know them too.
pub(crate) const CHANGED: &str = "changed";
pub(crate) const WAKE: &str = "wake";

pub(crate) struct Common {
    pub location: Location,
    pub logins: Logins,
    pub namespace: String,
    pub root: KeySpace,
    sharding: AtomicU8,
    pub tls: Option<Tls>,
    pub timeout: Duration,
    pub connect_timeout: Duration,
    /// With the database's number, which pub/sub ignores.
    pub channel_prefix: String,
    pub listener: OnceLock<Arc<dyn Listener>>,
    pub is_listening: AtomicBool,
    pub lacks_pub_sub: AtomicBool,
    pub warned_of_pub_sub: Once,
    pub primaries: Mutex<Vec<Arc<Status>>>,
    pub log: Log,
    /// The routes or a node's state have changed.
    pub changed: Notify,
    /// How often.
    pub changes: AtomicU64,
    /// Asks discovery to look at once.
    pub recheck: Notify,
    /// When discovery's last finished survey began.
    pub surveyed: watch::Sender<Tick>,
}

impl Common {
    pub fn new(
        location: Location,
        tls: Option<Tls>,
        settings: &ServerSettings,
        namespace: &str,
    ) -> Self {
        let is_cluster = location.deployment == Deployment::Cluster;
        Self {
            logins: Logins::new(location.login.clone(), settings.provider.is_some()),
            namespace: namespace.to_owned(),
            root: KeySpace::new(namespace.strip_suffix(':').unwrap_or(namespace)),
            sharding: (if is_cluster { Sharding::Cluster } else { Sharding::Unknown } as u8).into(),
            tls,
            timeout: settings.timeout,
            connect_timeout: settings.connect_timeout,
            channel_prefix: format!("{namespace}!{}:", location.login.database),
            location,
            listener: OnceLock::new(),
            is_listening: false.into(),
            lacks_pub_sub: false.into(),
            warned_of_pub_sub: Once::new(),
            primaries: Mutex::default(),
            log: Log::default(),
            changed: Notify::new(),
            changes: 0.into(),
            recheck: Notify::new(),
            surveyed: watch::Sender::new(0),
        }
    }

    pub fn sharding(&self) -> Sharding {
        const ALL: [Sharding; 4] =
            [Sharding::Unknown, Sharding::None, Sharding::Hidden, Sharding::Cluster];
        ALL[usize::from(self.sharding.load(SeqCst))]
    }

    /// Only while no node is up.
    pub fn set_sharding(&self, sharding: Sharding) {
        self.sharding.store(sharding as u8, SeqCst);
    }

    /// The deadline of each exchange that a monitor has with its server.
    pub fn get_control_timeout(&self) -> Duration {
        self.timeout.max(self.connect_timeout)
    }

    pub fn is_cluster(&self) -> bool {
        self.sharding() == Sharding::Cluster
    }

    pub fn set_state(&self, node: &Status, state: State) {
        if node.set(state) {
            self.note_change();
        }
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }

    /// Ends once a change has made this true.
    pub async fn until(&self, is_over: impl Fn() -> bool) {
        loop {
            let change = self.changed.notified();
            if is_over() {
                return;
            }
            change.await;
        }
    }

    /// Opens a node's circuit breaker. Only its monitor closes it.
    pub fn open_breaker(&self, node: &Status, generation: Generation, redis_error: &RedisError) {
        if node.end(generation) {
            self.note_change();
            self.report(&node.address, redis_error);
            node.check_now.notify_one();
        }
    }

    pub fn report(&self, server: &impl std::fmt::Display, redis_error: &RedisError) {
        self.log.redis_error(server, redis_error);
        if redis_error.severity == Severity::Login {
            self.logins.renewal_request.notify_one();
        }
    }

    pub fn listener(&self) -> &dyn Listener {
        &**self.listener.get().expect("no task starts before `attach`")
    }

    pub fn channel(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.channel_prefix)
    }

    /// On a Cluster, a shard channel for changes that is in one of the node's own slots.
    pub fn node_channel(&self, node: &Status) -> Option<String> {
        let slot = self.is_cluster().then(|| node.owned.load().first())??;
        Some([&self.channel_prefix, "{", hash_tag_of(slot), "}", CHANGED].concat())
    }

    /// A change is announced on its key's primary, so the quietest primary counts.
    pub fn report_hearing(&self) {
        let primaries = self.primaries.lock();
        let oldest = primaries.iter().map(|status| *status.heard.lock()).min().flatten();
        self.listener().heard(oldest);
    }
}
