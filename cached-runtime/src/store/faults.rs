//! A store that misbehaves in the ways that a real one may, for this project's own tests.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use parking_lot::Mutex;

use super::contract::{Cursor, Health, Listener, Page, Properties, Sharding, SharedStore, Store};
use super::op::{Answer, Claim, Intent, Job, Op, Reply, Unavailable};
use super::replies::ReplyFuture;
use crate::clock::Clock;
use crate::entry::{HEAD_LEN, Head, Token};
use crate::key::{KeySpace, Name};
use crate::local::Tier;

/// What goes wrong between a cache and its store. Each number is a chance for each operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Seeds the draws.
    pub seed: u64,
    /// The operation, or its reply, is late.
    pub delay: f64,
    /// By at most this.
    pub max_delay: Duration,
    /// It also runs a second time, perhaps later.
    pub duplicate: f64,
    /// Its record is deleted just before, and nobody is told.
    pub evict: f64,
    /// It fails, before or after it has run.
    pub lose: f64,
    /// Each operation goes its own way, as if its record had a shard to itself.
    pub shards: bool,
    /// A rule of the protocol is taken out, which a consistency checker must notice.
    pub without: Option<Rule>,
}

/// A rule of the protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// A fill is refused unless its fence is still there.
    Fence,
    /// A body gets a key's version before it reads the entry.
    VersionBeforeRead,
    /// A writer deletes a key's version no earlier than its entry.
    EntryBeforeVersion,
    /// A refresh deletes the key's version after it has stored the value.
    FillBeforeVersion,
    /// A refresh stores its value under a new fence.
    NewFence,
    /// A clear deletes the versions of the keys that it has purged.
    ClearVersions,
    /// A writer changes the version of its key's group.
    Groups,
    /// A writer deletes the versions of its key's patterns.
    Patterns,
    /// A writer whose commit may come late says so in the store.
    Markers,
}

#[derive(Clone)]
pub(crate) struct Faulty {
    pub inner: SharedStore,
    pub faults: Faults,
    pub clock: Clock,
    pub rng: Arc<Mutex<Rng>>,
    /// How often it has been sent jobs.
    pub round_trips: Arc<AtomicUsize>,
    /// How often it has let a load begin without a claim.
    pub quick_loads: Arc<AtomicUsize>,
    pub is_stopped: Arc<AtomicBool>,
}

impl Faulty {
    fn happens(&self, chance: f64) -> bool {
        !self.is_stopped.load(SeqCst) && self.rng.lock().f64() < chance
    }

    async fn pause(&self) {
        let span = self.faults.max_delay.mul_f64(self.rng.lock().f64());
        self.clock.sleep(span).await;
    }

    async fn maybe_pause(&self) {
        if self.happens(self.faults.delay) {
            self.pause().await;
        }
    }

    async fn run(self, step: Vec<Job>) -> Vec<Reply> {
        let lost = vec![Err(Unavailable); step.len()];
        self.maybe_pause().await;
        if self.happens(self.faults.lose) {
            return lost;
        }
        if self.happens(self.faults.duplicate) {
            let (late, step) = (self.clone(), step.clone());
            self.clock.spawn(async move {
                late.maybe_pause().await;
                late.inner.send(step).await;
            });
        }
        for (name, _) in &step {
            // Losing a pending-commit marker is one of the stated limits.
            if self.happens(self.faults.evict) && !name.ends_with("doubt") {
                _ = self.inner.one(name, Op::Discard).await;
            }
        }
        let replies = match self.faults.without {
            Some(rule) => self.send_without(rule, step).await,
            None => self.inner.send(step).await.to_vec(),
        };
        self.maybe_pause().await;
        if self.happens(self.faults.lose) { lost } else { replies }
    }

    async fn send_without(&self, rule: Rule, mut step: Vec<Job>) -> Vec<Reply> {
        if let (Rule::VersionBeforeRead, [(version, get), (key, Op::ReadAfter)]) = (rule, &step[..])
            && !key.ends_with("doubt")
        {
            let entry = self.inner.one(key, Op::Read).await;
            self.pause().await;
            return vec![self.inner.one(version, get.clone()).await, entry];
        }
        let space = KeySpace::new("");
        for (name, op) in &mut step {
            let is_version = space.owner_of(name) != name;
            match (rule, &mut *op) {
                (Rule::Fence, Op::Fill { record, replaces: None, .. }) => {
                    self.forge_fence(name, record).await;
                }
                (Rule::EntryBeforeVersion, Op::Remove { version: version @ Some(_) }) => {
                    _ = self.inner.each(&version.take(), || Op::Discard).await;
                    self.pause().await;
                }
                (Rule::FillBeforeVersion, Op::Fill { replaces: Some(_), .. }) => {
                    _ = self.inner.one(&space.version_of(name), Op::Discard).await;
                    self.pause().await;
                }
                (Rule::NewFence, Op::Fill { record, replaces: Some(old), .. }) => {
                    set_fence(record, *old)
                }
                (Rule::FillBeforeVersion, Op::Remove { .. })
                | (Rule::ClearVersions, Op::Discard)
                    if is_version =>
                {
                    *op = Op::Read;
                }
                (Rule::Groups, Op::RemoveIfPresent | Op::ChangeGroup { .. })
                | (Rule::Markers, Op::ExtendMarker { .. }) => *op = Op::Read,
                (Rule::Patterns, Op::ChangeGroup { member }) => *member = None,
                _ => {}
            }
        }
        self.inner.send(step).await.to_vec()
    }

    /// Gives the record whatever fence the entry has now, so that its fill is a plain `SET`.
    async fn forge_fence(&self, name: &Name, record: &mut [u8]) {
        let claim = Claim {
            owner: 1,
            lease: 0,
            ttl: 10_000,
            seen: None,
            expects_nothing: false,
            intent: Intent::Renew,
            waits: false,
        };
        let reply = self.inner.one(name, Op::Claim(claim)).await;
        if let Some((head, ..)) = reply.as_ref().ok().and_then(Answer::entry) {
            set_fence(record, head.fence);
        }
    }
}

fn set_fence(record: &mut [u8], fence: Token) {
    record[..HEAD_LEN].copy_from_slice(&Head { fence, ..Head::default() }.encode());
}

impl Store for Faulty {
    fn attach(&self, listener: Arc<dyn Listener>) {
        self.inner.attach(listener);
    }

    /// Each step goes its own way, in a task that outlives a cancelled caller as a sent command
    /// does.
    fn send(&self, jobs: Vec<Job>) -> ReplyFuture {
        self.round_trips.fetch_add(1, SeqCst);
        let is_one_step = self.sharding() == Sharding::None
            && jobs.iter().any(|(_, op)| matches!(op, Op::Remove { .. }));
        // A sweep would never end if each of its thousand deletes could be lost.
        let steps = jobs
            .chunk_by(|_, (_, next)| is_one_step || matches!(next, Op::ReadAfter | Op::Discard));
        // A quick load takes a fence only from a claim that is answered at once.
        let is_immediate =
            self.properties().is_embedded && matches!(jobs.first(), Some((_, Op::Claim(_))));
        let start = |step: &[Job]| {
            let lost = vec![Err(Unavailable); step.len()];
            let mut running = self.clone().run(step.to_vec()).boxed();
            match is_immediate.then(|| running.as_mut().now_or_never()).flatten() {
                Some(replies) => ready(replies).left_future(),
                None => crate::clock::callers_runtime()
                    .spawn(running)
                    .map(|replies| replies.unwrap_or(lost))
                    .right_future(),
            }
        };
        ReplyFuture::through(join_all(steps.map(start)).map(|replies| replies.concat()))
    }

    fn is_vacant(&self, name: &str) -> bool {
        let is_vacant = self.inner.is_vacant(name);
        self.quick_loads.fetch_add(is_vacant.into(), SeqCst);
        is_vacant
    }

    fn drop_ended(&self) {
        self.inner.drop_ended();
    }

    fn scan(&self, prefix: &str, cursor: Cursor) -> BoxFuture<'static, Result<Page, Unavailable>> {
        self.inner.scan(prefix, cursor)
    }

    fn properties(&self) -> Properties {
        self.inner.properties()
    }

    fn sharding(&self) -> Sharding {
        if self.faults.shards { Sharding::Cluster } else { self.inner.sharding() }
    }

    fn tier(&self) -> Option<Arc<Tier>> {
        self.inner.tier()
    }

    fn reopen(&self) -> SharedStore {
        Arc::new(Self { inner: self.inner.reopen(), ..self.clone() })
    }

    fn address(&self) -> Option<String> {
        self.inner.address()
    }

    fn health(&self) -> Health {
        self.inner.health()
    }

    fn reaches(&self, name: &str) -> bool {
        self.inner.reaches(name)
    }

    fn listen(&self) {
        self.inner.listen();
    }

    fn copy_slot(&self, key: &str, number: usize, copies: usize) -> Option<&'static str> {
        self.inner.copy_slot(key, number, copies)
    }

    fn info(&self) -> BoxFuture<'static, Vec<String>> {
        self.inner.info()
    }
}
