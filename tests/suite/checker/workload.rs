//! Random reads, writes and cancellations.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use cached_runtime::{Cache, testing};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::composites::Node;
use super::database::Database;
use super::history::{History, Moment, Read, Write};
use super::source::{Cell, IDS, Source, Subject, Tenant};
use super::writers::Promise;

const WORKERS: u64 = 96;

/// A cell and its new version.
type Written = ((Tenant, Cell), u32);

pub struct Workload {
    pub caches: Vec<Cache>,
    pub seed: u64,
    pub operations: u64,
    /// Whether the store can fail. What `untracked` reads during an outage may be old for a whole
    /// TTL.
    pub has_outages: bool,
    pub mix: Mix,
    /// With one, half of the writers go straight to the database.
    pub database: Option<Database>,
}

/// What a workload has beside plain reads and writes.
#[derive(Clone, Copy, Default)]
pub struct Mix {
    pub tenants: bool,
    /// Their bound is one of time, so they need a paused clock and a store that evicts nothing.
    pub late_commits: bool,
    /// Makes many writes a `clear`, which is otherwise too rare for its races to show.
    pub clears: bool,
    /// Cancels no writer, since one that has committed and not begun its `refresh` is a wrong one.
    pub audit: bool,
    /// Adds [`Subject::Quick`], and cancels no writer, whose marker would turn quick loads off.
    pub quick_loads: bool,
}

#[derive(Clone)]
struct Worker {
    process: usize,
    source: Source,
    history: Arc<Mutex<History>>,
    started: Instant,
    has_outages: bool,
    mix: Mix,
    database: Option<Database>,
    /// The writes of its process that the store may not have yet.
    undelivered: Arc<Mutex<Vec<Written>>>,
}

impl Workload {
    pub async fn run(self) -> History {
        let (source, history, started) =
            (Source::new(self.seed), Arc::<Mutex<History>>::default(), Instant::now());
        let undelivered = Vec::from_iter(self.caches.iter().map(|_| Arc::default()));
        let mut workers = JoinSet::new();
        for number in 0..WORKERS {
            let process = number as usize % self.caches.len();
            let worker = Worker {
                process,
                source: source.clone(),
                history: history.clone(),
                started,
                has_outages: self.has_outages,
                mix: self.mix,
                database: self.database.clone(),
                undelivered: Arc::clone(&undelivered[process]),
            };
            let rng = Rng::with_seed(self.seed * WORKERS + number);
            workers.spawn(
                self.caches[process].scope(worker.work(rng, self.operations.div_ceil(WORKERS))),
            );
        }
        workers.join_all().await;
        std::mem::take(&mut history.lock().unwrap())
    }
}

impl Worker {
    async fn work(mut self, mut rng: Rng, operations: u64) {
        for _ in 0..operations {
            self.source.tenant = self.mix.tenants.then(|| rng.u8(..2));
            self.source.is_repeatable = self.mix.audit;
            let mut node = Node::any(&mut rng);
            if !self.has_outages && rng.u8(..12) == 0 {
                node = Node::Cell(Cell { subject: Subject::Untracked, id: rng.u8(..IDS) });
            }
            if self.mix.quick_loads && rng.bool() {
                node = Node::Cell(Cell { subject: Subject::Quick, id: rng.u8(..IDS) });
            }
            let polls = if rng.u8(..30) == 0 { rng.usize(1..8) } else { usize::MAX };
            if rng.u8(..20) == 0 {
                self.write(
                    node,
                    if self.mix.audit || self.mix.quick_loads { usize::MAX } else { polls },
                    rng.fork(),
                )
                .await;
            } else {
                cancel_after(polls, self.cache().scope(self.read(node))).await;
            }
            self.note_deliveries();
            tokio::task::yield_now().await;
        }
    }

    fn cache(&self) -> Cache {
        self.source.tenant.map_or_else(Cache::current, |tenant| Cache::current().partition(tenant))
    }

    fn now(&self) -> Moment {
        Moment { order: self.source.next_event(), time: self.started.elapsed() }
    }

    async fn read(&self, node: Node) {
        let began = self.now();
        let cells = self.source.read_node(node).await.unwrap_or_default();
        for loaded in &cells {
            assert_eq!(loaded.tenant, self.source.owner(loaded.cell), "another tenant's value");
        }
        let reads = cells.into_iter().map(|loaded| Read {
            cell: (loaded.tenant, loaded.cell),
            lag: node.lag(),
            process: self.process,
            began,
            version: loaded.version,
            is_hit: loaded.order < began.order,
        });
        self.history.lock().unwrap().reads.extend(reads);
    }

    async fn write(&self, node: Node, polls: usize, mut rng: Rng) {
        let (cell, promise) = (node.first_cell(self.source.seed), Promise::new());
        let has_own_writer = matches!(cell.subject, Subject::Set | Subject::Untracked);
        let (source, is_plain) = (&self.source, has_own_writer || rng.bool());
        if let Some(database) = self.database.as_ref().filter(|_| !is_plain) {
            let version = database.write(source, cell, rng).await;
            return self.note_write((source.owner(cell), cell), version, None);
        }
        let writing = async {
            let cache = if is_plain || rng.bool() { self.cache() } else { Cache::current() };
            if !is_plain && self.mix.clears {
                source.write_and_clear(cell, &promise).await;
            } else if is_plain || !(self.mix.tenants || self.mix.late_commits) {
                cache.scope(source.write(node, cell, rng, &promise)).await;
            } else if self.mix.late_commits {
                cache.scope(source.write_late(cell, rng, &promise)).await;
            } else {
                cache.scope(source.write_by_name(cell, rng, &promise)).await;
            }
        };
        cancel_after(polls, Box::pin(writing)).await;
        let cell = (source.owner(cell), cell);
        if let Some(&version) = promise.get() {
            self.note_write(cell, version, Some(self.process));
            self.undelivered.lock().unwrap().push((cell, version));
        }
    }

    /// With an empty queue, the store has every write that has ended in this process.
    fn note_deliveries(&self) {
        let mut undelivered = self.undelivered.lock().unwrap();
        if !undelivered.is_empty() && testing::queued(&Cache::current()) == 0 {
            undelivered.drain(..).for_each(|(cell, version)| self.note_write(cell, version, None));
        }
    }

    fn note_write(&self, cell: (Tenant, Cell), version: u32, process: Option<usize>) {
        let writes = &mut self.history.lock().unwrap().writes;
        writes.push(Write { cell, process, ended: self.now(), version });
    }
}

/// Drops `future` after so many polls, and then returns `None`.
pub async fn cancel_after<F: Future>(mut polls: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|task| {
        polls -= 1;
        match future.as_mut().poll(task) {
            Poll::Pending if polls == 0 => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
