//! Finds the primaries: the URL's own host, or those that a Cluster or the Sentinels name.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::layout::Topology;
use super::router::Router;
use crate::clock::Clock;
use crate::random;
use crate::store::Sharding;
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::control::Control;
use crate::store::redis::connection::logins::Grant;
use crate::store::redis::connection::socket::Connection;
use crate::store::redis::connection::transport::{look_up, with_deadline};
use crate::store::redis::health::monitor::{KEEPALIVE, LOOKUP_PERIOD};
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::frame::Frame;
use crate::store::redis::protocol::location::{Address, Deployment};
use crate::store::redis::protocol::slots::SLOTS;

/// A demoted primary takes writes until its Sentinel tells it, so Sentinels are asked often.
const QUICK_POLL: Duration = Duration::from_millis(250);
/// A Cluster says when a slot has moved, so it is asked rarely while all is well.
const SLOW_POLL: Duration = Duration::from_secs(5);
const MIN_GAP: Duration = Duration::from_millis(20);
/// After the first answer, how long to wait for a newer one.
const SECOND_OPINION: Duration = Duration::from_millis(50);
const NODES_ASKED: usize = 3;

struct Report {
    epoch: u64,
    topology: Topology,
    /// Other servers that could be asked.
    peers: Vec<Address>,
}

struct Discovery {
    common: Arc<Common>,
    connections: Mutex<HashMap<Address, Informant>>,
}

struct Informant {
    control: Control,
    /// Dropping it closes the connection.
    _driver: JoinSet<()>,
    grant: Arc<Grant>,
}

/// A standalone URL's host counts as the primary until its monitor finds it to be part of a Cluster.
pub(crate) async fn follow(router: Weak<Router>, common: Arc<Common>) {
    let adopt = |primaries| {
        router.upgrade().map(|router| router.adopt(Topology { primaries, owners: Vec::new() }))
    };
    loop {
        if common.location.deployment == Deployment::Standalone {
            adopt(common.location.seeds.clone());
            common.until(|| common.is_cluster()).await;
            adopt(Vec::new());
        }
        follow_reports(&router, &common).await;
        let Some(()) = adopt(Vec::new()) else { return };
        common.set_sharding(Sharding::Unknown);
        sleep(QUICK_POLL).await;
    }
}

/// Ends with the store, or once a standalone URL no longer leads to a Cluster.
async fn follow_reports(router: &Weak<Router>, common: &Arc<Common>) {
    let discovery = Discovery { common: common.clone(), connections: Mutex::default() };
    let (clock, mut epoch, mut peers) = (Clock::system(), 0, Vec::new());
    let (mut sockets, mut looked_up) = (Vec::new(), clock.now());
    loop {
        let began = clock.tick();
        if clock.now() - looked_up >= LOOKUP_PERIOD {
            looked_up = clock.now();
            let check = discovery.leads_elsewhere(&mut sockets, &peers);
            if timeout(common.connect_timeout, check).await == Ok(true) {
                (epoch, peers) = (0, Vec::new());
            }
        }
        let report = discovery.survey(&peers).await;
        let Some(router) = router.upgrade() else { return };
        let is_troubled = router.health().some_down;
        match report {
            // An older topology is a server's that was cut off, unless ours has stopped working.
            Ok(report)
                if report.epoch >= epoch
                    || is_troubled
                    || report.topology == router.routes.load().topology =>
            {
                (epoch, peers) = (report.epoch, report.peers);
                router.adopt(report.topology);
            }
            Err(problems) => {
                let has_left =
                    problems.iter().any(|(_, redis_error)| *redis_error == RedisError::NO_CLUSTER);
                if has_left && common.location.deployment == Deployment::Standalone {
                    return;
                }
                problems
                    .iter()
                    .for_each(|(address, redis_error)| common.report(address, redis_error));
                router.stop_waiting();
            }
            Ok(_) => router.stop_waiting(),
        }
        drop(router);
        common.surveyed.send_replace(began);
        sleep(MIN_GAP).await;
        let pause = if common.is_cluster() && !is_troubled { SLOW_POLL } else { QUICK_POLL };
        let (surveyed, is_in_use) =
            (clock.now(), || common.primaries.lock().iter().any(|node| node.is_watched()));
        while timeout(pause, common.recheck.notified()).await.is_err()
            && !(is_troubled || is_in_use() || clock.now() - surveyed >= KEEPALIVE)
        {}
    }
}

impl Discovery {
    /// Whether the URL's one host name has moved to another Cluster than that of `peers`, which
    /// may live on. `sockets` is where it led when that was last checked.
    async fn leads_elsewhere(&self, sockets: &mut Vec<SocketAddr>, peers: &[Address]) -> bool {
        let [seed @ Address::Tcp(host, port)] = &self.common.location.seeds[..] else {
            return false;
        };
        if peers.is_empty() {
            return false;
        }
        let Ok(found) = look_up(host, *port).await else { return false };
        if found.iter().all(|socket| sockets.contains(socket)) {
            return false;
        }
        self.connections.lock().remove(seed);
        let Ok(report) = self.ask(seed).await else { return false };
        *sockets = found;
        report.peers.iter().all(|peer| !peers.contains(peer))
    }

    async fn survey(&self, peers: &[Address]) -> Result<Report, Vec<(Address, RedisError)>> {
        let seeds = &self.common.location.seeds;
        let mut asked: Vec<&Address> = seeds.iter().chain(peers).collect();
        asked.sort();
        asked.dedup();
        self.connections.lock().retain(|address, _| asked.contains(&address));
        if !peers.is_empty() {
            asked.sort_by_cached_key(|_| random::nonce());
            asked.truncate(NODES_ASKED);
        }
        let mut answers: FuturesUnordered<_> = asked
            .into_iter()
            .map(|address| async move { (address, self.ask(address).await) })
            .collect();
        let mut problems = Vec::new();
        let mut newest = loop {
            match answers.next().await {
                Some((_, Ok(report))) => break report,
                Some((address, Err(redis_error))) => problems.push((address.clone(), redis_error)),
                None => return Err(problems),
            }
        };
        let mut others = std::pin::pin!(answers.take_until(sleep(SECOND_OPINION)));
        while let Some((_, answer)) = others.next().await {
            newest = answer.ok().filter(|report| report.epoch > newest.epoch).unwrap_or(newest);
        }
        Ok(newest)
    }

    /// A connection is put back only once it has answered.
    async fn ask(&self, address: &Address) -> Result<Report, RedisError> {
        let (common, known) = (&self.common, self.connections.lock().remove(address));
        let service = match &common.location.deployment {
            Deployment::Sentinel { service } => Some(service),
            _ => None,
        };
        let is_usable = |known: &Informant| {
            known.control.is_open()
                && (service.is_some() || Arc::ptr_eq(&known.grant, &common.logins.current()))
        };
        let informant = match known.filter(is_usable) {
            Some(known) => known,
            None => {
                let grant = common.logins.valid(common.connect_timeout).await?;
                let login =
                    if service.is_some() { &common.location.sentinel_login } else { &grant.login };
                let (connection, _) =
                    Connection::open_for_control(common, address, login, false).await?;
                let (control, driver) = Control::new(connection, None);
                Informant { control, _driver: JoinSet::from_iter([driver]), grant }
            }
        };
        let question = async {
            match service {
                Some(service) => ask_sentinel(&informant.control, service).await,
                None => ask_cluster(&informant.control, address).await,
            }
        };
        let report = with_deadline(common.connect_timeout, question).await?;
        self.connections.lock().insert(address.clone(), informant);
        Ok(report)
    }
}

/// During a failover only the second command has the new address.
async fn ask_sentinel(control: &Control, service: &str) -> Result<Report, RedisError> {
    let state = control.ask(&["SENTINEL", "MASTER", service]).await?;
    let address = control.ask(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", service]).await?;
    let primary = address_in(&address).ok_or(RedisError::FOREIGN)?;
    let epoch = state.field("config-epoch").and_then(Frame::number).unwrap_or_default();
    Ok(Report {
        epoch,
        topology: Topology { primaries: vec![primary], owners: Vec::new() },
        peers: Vec::new(),
    })
}

async fn ask_cluster(control: &Control, asked: &Address) -> Result<Report, RedisError> {
    let info = control.ask(&["CLUSTER", "INFO"]).await?;
    let slots = control.ask(&["CLUSTER", "SLOTS"]).await?;
    let (rows, address) = (slots.items(), |node: &Frame| Some(address_in(node)?.or_host_of(asked)));
    // A row is the first and last slot of a range, its primary, and then the replicas.
    let range = |row: &Frame| {
        let [first, last, primary, ..] = row.items() else { return None };
        Some((first.number::<usize>()?..=last.number()?, address(primary)?))
    };
    let ranges: Vec<_> = rows.iter().filter_map(range).collect();
    let mut primaries: Vec<Address> = ranges.iter().map(|(_, primary)| primary.clone()).collect();
    primaries.sort();
    primaries.dedup();
    if primaries.is_empty() {
        return Err(RedisError::new("the Cluster has no slots assigned", Severity::Broken));
    }
    let mut owners = vec![None; SLOTS];
    for (slots, primary) in ranges {
        let owner = primaries.binary_search(&primary).ok().map(|index| index as u16);
        owners.get_mut(slots).unwrap_or_default().fill(owner);
    }
    let peers =
        rows.iter().flat_map(|row| row.items().iter().skip(2)).filter_map(address).collect();
    Ok(Report {
        epoch: info
            .line("cluster_current_epoch")
            .and_then(|epoch| epoch.parse().ok())
            .unwrap_or_default(),
        topology: Topology { primaries, owners },
        peers,
    })
}

fn address_in(node: &Frame) -> Option<Address> {
    let [host, port, ..] = node.items() else { return None };
    Some(Address::Tcp(host.text().unwrap_or_default().to_owned(), port.number()?))
}
