//! Redis and Valkey: standalone, behind Sentinels, as a Cluster, or sharded behind one endpoint.
//!
//! The `router` gives each job to a `node`. The node's `pipeline` turns the jobs that are waiting
//! into `commands`, and sends them down its `connection`. A `monitor` for each node, and
//! `discovery` for the whole, run on our own thread, over `control` connections.
//!
//! No client library is used: their reconnections and Cluster retries have no deadline that covers
//! a call, and they copy each value.

mod batch;
mod connection;
mod health;
mod protocol;
mod topology;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, OptionFuture, join_all};
use tokio::task::JoinSet;

use super::contract::{
    Cursor, Health, Listener, Page, Properties, ServerSettings, Sharding, SharedStore, Store,
    StoreFactory,
};
use super::op::{Job, Unavailable};
use super::replies::ReplyFuture;
use crate::clock::background;
use crate::error::Error;
use connection::common::Common;
use connection::tls::Tls;
#[cfg(feature = "fault-injection")]
pub use connection::transport::set_host;
use protocol::frame::Frame;
use protocol::location::Location;
use topology::router::Router;

struct Redis {
    router: Arc<Router>,
    factory: StoreFactory,
    /// Discovery, and the renewal of credentials. They end when this is dropped.
    upkeep: OnceLock<JoinSet<()>>,
}

/// Checks the settings. It connects once it has a listener.
pub(crate) fn open(
    url: &str,
    connection: &ServerSettings,
    namespace: &str,
) -> Result<SharedStore, Error> {
    let location = Location::parse(url, connection)?;
    let tls = location.uses_tls.then(|| Tls::new(&location, connection)).transpose()?;
    let factory = StoreFactory { server: (url.to_owned(), connection.clone()).into(), open };
    Ok(assemble(Common::new(location, tls, connection, namespace), factory))
}

fn assemble(common: Common, factory: StoreFactory) -> SharedStore {
    Arc::new(Redis { router: Router::new(common.into()), factory, upkeep: OnceLock::new() })
}

impl Store for Redis {
    fn attach(&self, listener: Arc<dyn Listener>) {
        let (router, common) = (Arc::downgrade(&self.router), self.router.common.clone());
        common.listener.get_or_init(|| listener);
        let provider = self.factory.server.1.provider.clone();
        let upkeep = async move {
            let renewal =
                provider.map(|provider| common.logins.keep_renewing(provider, &common.log));
            tokio::join!(
                topology::discovery::follow(router, common.clone()),
                OptionFuture::from(renewal)
            );
        };
        self.upkeep.get_or_init(|| {
            let mut tasks = JoinSet::new();
            tasks.spawn_on(upkeep, background());
            tasks
        });
    }

    fn send(&self, jobs: Vec<Job>) -> ReplyFuture {
        self.router.send(jobs, 0)
    }

    fn send_large_reads(&self, jobs: Vec<Job>, expected_bytes: usize) -> ReplyFuture {
        self.router.send(jobs, expected_bytes)
    }

    fn scan(&self, prefix: &str, cursor: Cursor) -> BoxFuture<'static, Result<Page, Unavailable>> {
        Box::pin(topology::scan::page(self.router.clone(), prefix.to_owned(), cursor))
    }

    fn health(&self) -> Health {
        self.router.health()
    }

    fn reaches(&self, name: &str) -> bool {
        self.router.routes.load().owner(name).is_some_and(|node| node.status.generation().is_some())
    }

    fn listen(&self) {
        let common = &self.router.common;
        if !common.is_listening.load(Relaxed) && !common.is_listening.swap(true, SeqCst) {
            common.primaries.lock().iter().for_each(|status| status.check_now.notify_one());
        }
    }

    fn properties(&self) -> Properties {
        Properties { slot_of: protocol::slots::slot_of, ..Properties::SERVER }
    }

    fn sharding(&self) -> Sharding {
        self.router.common.sharding()
    }

    fn reopen(&self) -> SharedStore {
        let Common { location, tls, namespace, .. } = &*self.router.common;
        assemble(
            Common::new(location.clone(), tls.clone(), &self.factory.server.1, namespace),
            self.factory.clone(),
        )
    }

    fn address(&self) -> Option<String> {
        let Location { seeds, deployment, login, .. } = &self.router.common.location;
        let mut parts: Vec<String> = seeds.iter().map(ToString::to_string).collect();
        parts.sort();
        if let protocol::location::Deployment::Sentinel { service } = deployment {
            parts.push(service.clone());
        }
        Some(format!("{}/{}", parts.join(","), login.database))
    }

    fn factory(&self) -> Option<StoreFactory> {
        Some(self.factory.clone())
    }

    fn copy_slot(&self, key: &str, number: usize, copies: usize) -> Option<&'static str> {
        let copies = copies.min(protocol::slots::SLOTS);
        self.router.common.is_cluster().then(|| {
            protocol::slots::hash_tag_of(
                protocol::slots::slot_of(key) + number % copies * protocol::slots::SLOTS / copies,
            )
        })
    }

    fn setting(&self, name: &'static str) -> BoxFuture<'static, Vec<String>> {
        let value = move |reply: &Frame| reply.field(name)?.text().map(String::from);
        Box::pin(ask_all(self.router.clone(), vec!["CONFIG", "GET", name], value))
    }

    fn info(&self) -> BoxFuture<'static, Vec<String>> {
        let text = |reply: &Frame| match reply {
            Frame::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
            _ => None,
        };
        Box::pin(ask_all(self.router.clone(), vec!["INFO"], text))
    }
}

/// What `read` finds in the replies of the primaries that answer.
async fn ask_all(
    router: Arc<Router>,
    words: Vec<&str>,
    read: impl Fn(&Frame) -> Option<String>,
) -> Vec<String> {
    let routes = router.started().await;
    let replies = join_all(routes.nodes.iter().map(|node| node.query(&words))).await;
    replies.iter().flatten().filter_map(read).collect()
}
