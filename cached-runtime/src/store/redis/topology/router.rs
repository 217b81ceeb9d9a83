//! Which node a job goes to, and where it goes next when that node sends it on.

use std::collections::HashMap;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::layout::Topology;
use super::node::Node;
use crate::clock::Clock;
use crate::store::SlotSet;
use crate::store::contract::Health;
use crate::store::op::{Job, Op, Reply, Unavailable};
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::lane::bulk_cost;
use crate::store::redis::protocol::location::Address;
use crate::store::redis::protocol::request::{
    Flags, Receipt, Resend, Resender, Response, Submission, Unsent, overtakes,
};
use crate::store::redis::protocol::slots::slot_of;
use crate::store::replies::{Replies, ReplyFuture, SharedReplies};

/// Enough for a lost connection, a moved slot, a migrating key and a missing script in a row.
const MAX_ROUNDS: usize = 8;

#[derive(Default)]
pub(crate) struct Routes {
    pub topology: Topology,
    /// One for each of the topology's primaries.
    pub nodes: Vec<Arc<Node>>,
    /// False while there is a topology on its way.
    is_settled: bool,
}

pub(crate) struct Router {
    this: Weak<dyn Resender>,
    pub common: Arc<Common>,
    pub routes: ArcSwap<Routes>,
    /// The primaries, and any node that a slot is migrating to.
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
}

enum Route {
    Ready(Arc<Node>),
    Pending,
    Closed,
}

/// A node, whether it has to be sent `ASKING`, and the places and jobs for it.
type Group = (Arc<Node>, bool, Vec<usize>, Vec<Job>);

/// The jobs that went to one node.
struct Part {
    positions: Vec<usize>,
    receipt: Receipt,
}

/// One call's jobs on their way.
struct Dispatch {
    replies: Vec<Reply>,
    parts: Vec<Part>,
    unsent: Vec<Unsent>,
    expected_bytes: usize,
}

impl Routes {
    pub fn owner(&self, name: &str) -> Option<&Arc<Node>> {
        let index =
            if self.topology.owners.is_empty() { 0 } else { self.topology.owners[slot_of(name)]? };
        self.nodes.get(usize::from(index))
    }
}

impl Router {
    pub fn new(common: Arc<Common>) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            this: this.clone(),
            common,
            routes: ArcSwap::default(),
            nodes: Mutex::default(),
        })
    }

    /// With an empty one, calls wait for the next.
    pub fn adopt(&self, topology: Topology) {
        let old = self.routes.load_full();
        if old.topology == topology {
            return;
        }
        let node = |(index, address)| self.node_at(address, || topology.slots_of(index));
        let nodes: Vec<_> = topology.primaries.iter().enumerate().map(node).collect();
        self.nodes.lock().retain(|address, _| topology.primaries.contains(address));
        *self.common.primaries.lock() = nodes.iter().map(|node| node.status.clone()).collect();
        self.common.report_hearing();
        // A primary that keeps some slots handed the others over whole. One that is gone may not
        // have.
        let gone =
            old.nodes.iter().filter(|node| !topology.primaries.contains(&node.status.address));
        if let Some(last_seen) = gone.clone().filter_map(|node| *node.status.last_seen.lock()).min()
        {
            // No route meanwhile, or the replay could reach the old primary and count as done.
            self.routes.store(Arc::default());
            let mut slots = SlotSet::default();
            gone.for_each(|node| slots.add_all(&node.status.slots.lock()));
            self.common.listener().failed_over(Clock::system().now() - last_seen, slots);
        }
        for (index, node) in nodes.iter().enumerate() {
            let owned = topology.slots_of(index);
            node.status.slots.lock().add_all(&owned);
            node.status.owned.store(owned.into());
            node.status.note_primary();
        }
        let is_settled = !nodes.is_empty();
        self.routes.store(Arc::new(Routes { topology, nodes, is_settled }));
        self.common.note_change();
    }

    /// Lets calls go to their bodies when the first search has found nothing.
    pub fn stop_waiting(&self) {
        if !self.routes.load().is_settled {
            self.routes.store(Arc::new(Routes { is_settled: true, ..Routes::default() }));
            self.common.note_change();
        }
    }

    pub fn health(&self) -> Health {
        let (changes, routes) = (self.common.changes.load(SeqCst), self.routes.load());
        let up = routes.nodes.iter().filter(|node| node.status.generation().is_some()).count();
        Health {
            some_down: up < routes.nodes.len().max(1),
            all_down: up == 0,
            changes,
            lacks_pub_sub: self.common.lacks_pub_sub.load(SeqCst),
            last_error: self.common.log.last_error(),
        }
    }

    /// The routes, once the first attempt to reach each node has ended.
    pub async fn started(&self) -> Arc<Routes> {
        let is_started = |routes: &Routes| {
            routes.is_settled && !routes.nodes.iter().any(|node| node.status.is_starting())
        };
        self.wait(2 * self.common.connect_timeout, || is_started(&self.routes.load())).await;
        self.routes.load_full()
    }

    /// `expected_bytes` is zero unless the replies are known to be large.
    pub fn send(self: &Arc<Self>, jobs: Vec<Job>, expected_bytes: usize) -> ReplyFuture {
        let routes = self.routes.load();
        let only = jobs
            .first()
            .filter(|_| jobs.len() == 1 || routes.nodes.len() == 1)
            .and_then(|(name, _)| routes.owner(name));
        let Some(node) =
            only.filter(|node| node.status.generation().is_some() && node.status.keep_awake())
        else {
            let mut dispatch = Dispatch { expected_bytes, ..Dispatch::new(jobs.len()) };
            self.submit(
                &mut dispatch,
                jobs.into_iter().enumerate().map(|(position, job)| (position, job, Resend::None)),
                false,
            );
            return ReplyFuture::through(self.clone().finish(dispatch));
        };
        let flags = flags_for(&jobs, expected_bytes);
        let (response, own) = node.submit(Submission { resender: &self.this, jobs, flags });
        Replies::Shared(response, own).into()
    }

    async fn finish(self: Arc<Self>, mut dispatch: Dispatch) -> Vec<Reply> {
        let mut lacks_script = false;
        for round in 1.. {
            for Part { positions, receipt: (response, own) } in std::mem::take(&mut dispatch.parts)
            {
                let mut waker_index = None;
                poll_fn(|task| response.poll(&mut waker_index, task)).await;
                dispatch.note(|position| positions[position], &response, own);
            }
            if dispatch.unsent.is_empty() || round == MAX_ROUNDS {
                break;
            }
            let mut unsent = std::mem::take(&mut dispatch.unsent);
            // A read that overtook its predecessor goes once all else has been answered.
            let overtook = |(.., resend): &Unsent| *resend == Resend::Overtook;
            if !unsent.iter().all(overtook) {
                dispatch.unsent.extend(unsent.extract_if(.., |job| overtook(job)));
            }
            let has_moved = unsent.iter().any(|(.., resend)| matches!(resend, Resend::Moved(_)));
            if has_moved {
                self.common.recheck.notify_one();
            }
            let is_known =
                |job: &Unsent| !matches!(self.route(&self.routes.load(), job), Route::Pending);
            let limit =
                if has_moved { self.common.timeout } else { 2 * self.common.connect_timeout };
            if !self.wait(limit, || unsent.iter().all(is_known)).await {
                unsent.retain(is_known);
            }
            lacks_script |= unsent.iter().any(|(.., resend)| *resend == Resend::NoScript);
            self.submit(&mut dispatch, unsent, lacks_script);
        }
        dispatch.replies
    }

    async fn wait(&self, limit: std::time::Duration, is_over: impl Fn() -> bool) -> bool {
        Clock::system().within(limit, self.common.until(is_over)).await.is_some()
    }

    fn submit(
        self: &Arc<Self>,
        dispatch: &mut Dispatch,
        unsent: impl IntoIterator<Item = Unsent>,
        lacks_script: bool,
    ) {
        let routes = self.routes.load();
        let mut groups: Vec<Group> = Vec::new();
        for job in unsent {
            if overtakes(&job.1, job.0, &dispatch.unsent) {
                dispatch.unsent.push((job.0, (job.1.0, Op::Read), Resend::Overtook));
                continue;
            }
            let node = match self.route(&routes, &job) {
                Route::Ready(node) => node,
                Route::Pending => {
                    dispatch.unsent.push(job);
                    continue;
                }
                Route::Closed => continue,
            };
            let is_asking = matches!(job.2, Resend::Ask(_));
            match groups
                .iter_mut()
                .find(|group| Arc::ptr_eq(&group.0, &node) && group.1 == is_asking)
            {
                Some((.., positions, jobs)) => {
                    positions.push(job.0);
                    jobs.push(job.1);
                }
                None => groups.push((node, is_asking, vec![job.0], vec![job.1])),
            }
        }
        for (node, is_asking, positions, jobs) in groups {
            let flags =
                Flags { is_asking, lacks_script, ..flags_for(&jobs, dispatch.expected_bytes) };
            dispatch.parts.push(Part {
                positions,
                receipt: node.submit(Submission { resender: &self.this, jobs, flags }),
            });
        }
    }

    fn route(&self, routes: &Routes, (_, (name, _), resend): &Unsent) -> Route {
        let node = match resend {
            _ if !routes.is_settled => return Route::Pending,
            Resend::Ask(target) if self.common.is_cluster() => {
                self.node_at(target, SlotSet::default)
            }
            // An unknown primary may be a promoted replica, which is used only after the replay.
            Resend::Moved(target) => {
                match routes.nodes.iter().find(|node| node.status.address == **target) {
                    Some(node) => node.clone(),
                    None => return Route::Pending,
                }
            }
            _ => match routes.owner(name) {
                Some(node) => node.clone(),
                None => return Route::Closed,
            },
        };
        if matches!(resend, Resend::Ask(_) | Resend::Moved(_)) {
            node.status.slots.lock().insert(slot_of(name));
        }
        match (node.status.is_starting(), node.status.generation()) {
            (true, _) => Route::Pending,
            (_, Some(_)) if node.status.keep_awake() => Route::Ready(node),
            (_, Some(_)) => Route::Pending,
            (_, None) => Route::Closed,
        }
    }

    fn node_at(&self, address: &Address, owned: impl FnOnce() -> SlotSet) -> Arc<Node> {
        self.nodes
            .lock()
            .entry(address.clone())
            .or_insert_with(|| Node::new(address.clone(), owned(), self.common.clone()))
            .clone()
    }
}

fn flags_for(jobs: &[Job], expected_bytes: usize) -> Flags {
    Flags {
        bulk_cost: bulk_cost(jobs, expected_bytes),
        is_large_read: expected_bytes > 0,
        ..Flags::default()
    }
}

impl Resender for Router {
    fn resend(
        self: Arc<Self>,
        response: &Response,
        jobs: Range<usize>,
    ) -> BoxFuture<'static, Vec<Reply>> {
        let mut dispatch = Dispatch::new(jobs.len());
        dispatch.note(|position| position, response, jobs);
        Box::pin(self.finish(dispatch))
    }
}

impl Dispatch {
    fn new(jobs: usize) -> Self {
        Self {
            replies: vec![Err(Unavailable); jobs],
            parts: Vec::new(),
            unsent: Vec::new(),
            expected_bytes: 0,
        }
    }

    /// `position` gives the caller's place of each of the jobs in `own`.
    fn note(&mut self, position: impl Fn(usize) -> usize, response: &Response, own: Range<usize>) {
        for (index, job, resend) in response.unsent(&own) {
            self.unsent.push((position(index - own.start), job.clone(), resend.clone()));
        }
        for (index, reply) in response.replies()[own].iter().enumerate() {
            self.replies[position(index)] = reply.clone();
        }
    }
}
