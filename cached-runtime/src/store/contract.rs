//! The contract between the engine and a store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::op::{Job, Op, Reply, Unavailable};
use super::replies::ReplyFuture;
use super::slot_set::SlotSet;
use crate::clock::Tick;
use crate::credentials::Provider;
use crate::error::Error;
use crate::key::Name;
use crate::local::Tier;

pub(crate) trait Store: Send + Sync {
    /// Called before anything else.
    fn attach(&self, listener: Arc<dyn Listener>);

    /// Starts the jobs at once, in no particular order but for [`Op::ReadAfter`]. Yields one reply
    /// for each, in their order, within the store's deadline.
    ///
    /// With [`Sharding::None`], the removals, log appends and markers among them are one atomic
    /// step, if there are no more than [`CHUNK`].
    fn send(&self, jobs: Vec<Job>) -> ReplyFuture;

    /// Like [`Self::send`], for jobs whose replies are expected to have about so many bytes.
    fn send_large_reads(&self, jobs: Vec<Job>, _expected_bytes: usize) -> ReplyFuture {
        self.send(jobs)
    }

    /// A page of the names that start with `prefix`, and the cursor of the next page. A cursor
    /// stays good after an error, and until a failover.
    fn scan(&self, prefix: &str, cursor: Cursor) -> BoxFuture<'static, Result<Page, Unavailable>>;

    fn properties(&self) -> Properties;

    /// As far as it is known. It can change with the server.
    fn sharding(&self) -> Sharding {
        Sharding::None
    }

    fn health(&self) -> Health;

    /// One with the same settings that shares no connection, lock or memory with this one.
    fn reopen(&self) -> SharedStore;

    /// False while the record's shard is known to be down.
    fn reaches(&self, _name: &str) -> bool {
        true
    }

    /// Where it keeps its entries, if that is in this process.
    fn tier(&self) -> Option<Arc<Tier>> {
        None
    }

    /// Whether it knows without a round trip that it has no record of the entry, and no marker for it. Its
    /// jobs are then answered at once, too.
    fn is_vacant(&self, _name: &str) -> bool {
        false
    }

    /// Frees the values in this process's memory that can no longer be served.
    fn drop_ended(&self) {}

    /// Asks for [`Listener::changed`] from other processes too.
    fn listen(&self) {}

    /// The hash tag that puts one of a key's copies in a slot far from the others.
    fn copy_slot(&self, _key: &str, _number: usize, _copies: usize) -> Option<&'static str> {
        None
    }

    /// The same for the processes that are set up to reach one server. `None` if nobody else can.
    fn address(&self) -> Option<String> {
        None
    }

    fn factory(&self) -> Option<StoreFactory> {
        None
    }

    /// The value of a setting on each server that tells.
    fn setting(&self, _name: &'static str) -> BoxFuture<'static, Vec<String>> {
        Box::pin(async { Vec::new() })
    }

    /// The text of `INFO` from each server that answers.
    fn info(&self) -> BoxFuture<'static, Vec<String>> {
        Box::pin(async { Vec::new() })
    }
}

/// What the rest of the library may know about a store. None of it changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Properties {
    /// For `Debug` output.
    pub name: &'static str,
    /// False if it holds nothing, and takes no invalidations.
    pub is_enabled: bool,
    /// Whether its entries are the values in [`Store::tier`].
    pub is_embedded: bool,
    /// Whether it can lose a write that it has acknowledged.
    pub can_fail_over: bool,
    /// What [`Listener::failed_over`] goes by.
    pub slot_of: fn(&str) -> usize,
}

impl Properties {
    pub(super) const SERVER: Self = Self {
        name: "Server",
        is_enabled: true,
        is_embedded: false,
        can_fail_over: true,
        slot_of: |_| 0,
    };
}

/// How a store's records are spread.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a server has shards"))]
pub(crate) enum Sharding {
    /// The server has yet to answer.
    Unknown,
    /// One server has them all.
    None,
    /// Over shards behind one endpoint, or so it has to be assumed. Other processes may not know.
    Hidden,
    /// Over the slots of a Cluster, as every process knows.
    Cluster,
}

#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "the embedded store has one page"))]
pub(crate) struct Cursor {
    pub shard: usize,
    pub position: u64,
    /// A hash of which shard had which slots when the scan began.
    pub layout: Option<u64>,
}

pub(crate) type Page = (Vec<Name>, Option<Cursor>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Health {
    pub some_down: bool,
    pub all_down: bool,
    /// Grows whenever a shard comes, goes or is replaced.
    pub changes: u64,
    /// Whether waiters get no wake-up messages.
    pub lacks_pub_sub: bool,
    pub last_error: Option<String>,
}

/// What a store tells the process without being asked.
#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only a server can fall silent"))]
pub(crate) trait Listener: Send + Sync {
    /// The record was invalidated or replaced. The empty name stands for all of them.
    fn changed(&self, name: &str);
    /// The lock of the entry is free.
    fn unlocked(&self, name: &str);
    /// Every change until then has been reported. `None`: changes may be missed.
    fn heard(&self, until: Option<Tick>);
    /// A server is about to be used for these slots that may lack writes which its predecessor
    /// acknowledged. That one last answered this long ago.
    fn failed_over(&self, ago: Duration, slots: SlotSet);
}

impl dyn Store {
    pub async fn one(&self, name: &Name, op: Op) -> Reply {
        self.send(vec![(name.clone(), op)]).await[0].clone()
    }

    /// Runs the same kind of operation on each name.
    pub fn each<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
        mut op: impl FnMut() -> Op,
    ) -> ReplyFuture {
        self.send(names.into_iter().map(|name| (name.clone(), op())).collect())
    }
}

pub(crate) type SharedStore = Arc<dyn Store>;

/// How to open a store again.
#[derive(Clone)]
pub(crate) struct StoreFactory {
    /// Its URL and settings.
    pub server: Arc<(String, ServerSettings)>,
    /// Takes those, and a namespace.
    pub open: fn(&str, &ServerSettings, &str) -> Result<SharedStore, Error>,
}

/// How to reach a server, beyond its URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ServerSettings {
    pub timeout: Duration,
    pub connect_timeout: Duration,
    pub username: Option<String>,
    pub password: Option<String>,
    pub provider: Option<Provider>,
    pub server_name: Option<String>,
    pub fingerprints: Option<String>,
    pub roots: Option<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_millis(250),
            connect_timeout: Duration::from_secs(1),
            username: None,
            password: None,
            provider: None,
            server_name: None,
            fingerprints: None,
            roots: None,
            identity: None,
        }
    }
}
