//! The stores that rows run against.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;
use test_servers::{Cluster, Proxy, Sentinel, Server};

const ADDED_ROUND_TRIP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Embedded,
    Redis,
    /// Three shards.
    Cluster,
    /// Redis behind a proxy that adds 1 ms to each round trip.
    Delayed,
    /// A primary with a replica, found through a Sentinel, over TLS.
    SentinelTls,
}

impl Store {
    pub const ALL: [Self; 5] =
        [Self::Embedded, Self::Redis, Self::Cluster, Self::Delayed, Self::SentinelTls];

    pub fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Redis => "redis",
            Self::Cluster => "cluster",
            Self::Delayed => "delayed",
            Self::SentinelTls => "sentinel-tls",
        }
    }
}

/// Starts each server when a row first needs it.
#[derive(Default)]
pub struct Servers {
    proxy: OnceCell<Proxy>,
    standalone: OnceCell<Server>,
    cluster: OnceCell<Cluster>,
    /// With its certificate authority.
    sentinel: OnceCell<(Sentinel, NamedTempFile)>,
}

impl Servers {
    /// The URL of a store, and the servers behind it.
    pub fn locate(&self, store: Store) -> (String, Vec<&Server>) {
        let standalone = || self.standalone.get_or_init(Server::start);
        match store {
            Store::Embedded => ("memory://".to_owned(), Vec::new()),
            Store::Redis => (standalone().url(), vec![standalone()]),
            Store::Cluster => {
                let cluster = self.cluster.get_or_init(|| Cluster::start(3, 0));
                (cluster.url(), cluster.nodes().iter().collect())
            }
            Store::Delayed => {
                let proxy = self.proxy.get_or_init(|| Proxy::start(standalone().port()));
                proxy.delay(ADDED_ROUND_TRIP / 2);
                (proxy.url(), vec![standalone()])
            }
            Store::SentinelTls => {
                let (sentinel, _) = self.sentinel.get_or_init(start_sentinel);
                (sentinel.url(), vec![sentinel.primary()])
            }
        }
    }

    /// The file of root certificates that a row has to trust, once a server has TLS.
    pub fn roots(&self) -> Option<&Path> {
        self.sentinel.get().map(|(_, roots)| roots.path())
    }

    /// The name and version of the server, if a row needed one.
    pub fn version(&self) -> Option<String> {
        let server = self.standalone.get().or_else(|| self.cluster.get()?.nodes().first())?;
        let info: String = server.command(&["INFO", "SERVER"]);
        // Valkey reports a Redis version too.
        [("Valkey", "valkey_version:"), ("Redis", "redis_version:")].iter().find_map(
            |(name, field)| {
                let version = info.lines().find_map(|line| line.strip_prefix(field))?;
                Some(format!("{name} {version}"))
            },
        )
    }
}

fn start_sentinel() -> (Sentinel, NamedTempFile) {
    let (sentinel, roots) = (Sentinel::with_tls(), NamedTempFile::new().expect("a temporary file"));
    fs::write(&roots, &sentinel.certificates().ca).expect("write the certificate");
    (sentinel, roots)
}
