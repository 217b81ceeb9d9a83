//! Cached functions that call the subjects and each other at random, and repeat no tag.

use std::collections::HashMap;

use cached_runtime::{Cache, Options, cache, key};
use fastrand::Rng;
use futures_util::future::{BoxFuture, join_all};

use super::source::{Cell, IDS, Loaded, Source};
use super::subjects::{Lag, TRACKED};
use super::workload::cancel_after;
use crate::support::{Down, ms, spawn};

const LEVELS: u8 = 4;
const KINDS: u8 = 6;
const LOCAL: u8 = 2;

type Cells = Result<Vec<Loaded>, Down>;

/// Something that can be read.
#[derive(Clone, Copy, Debug)]
pub enum Node {
    Cell(Cell),
    /// It is built from nodes of lower levels.
    Composite {
        kind: u8,
        level: u8,
    },
}

impl Node {
    /// A cell, or a composite below `level`.
    fn below(level: u8, rng: &mut Rng) -> Self {
        if level > 1 && rng.bool() {
            return Self::Composite { kind: rng.u8(..KINDS), level: rng.u8(1..level) };
        }
        Self::Cell(Cell { subject: rng.choice(TRACKED).unwrap(), id: rng.u8(..IDS) })
    }

    pub fn any(rng: &mut Rng) -> Self {
        Self::below(LEVELS + 1, rng)
    }

    pub fn lag(self) -> Lag {
        match self {
            Self::Cell(cell) => cell.subject.lag(),
            Self::Composite { kind: LOCAL, .. } => Lag::Elsewhere,
            Self::Composite { .. } => Lag::Nowhere,
        }
    }

    /// A cell that every load of it reads.
    pub fn first_cell(self, seed: u64) -> Cell {
        match self {
            Self::Cell(cell) => cell,
            Self::Composite { kind, level } => first_child(seed, kind, level).first_cell(seed),
        }
    }
}

fn first_child(seed: u64, kind: u8, level: u8) -> Node {
    Node::below(level, &mut Rng::with_seed(seed << 16 | u64::from(kind) << 8 | u64::from(level)))
}

impl Source {
    #[cache(key = "v1:built:<level>", ttl = 1m, skip(self))]
    async fn built(&self, level: u8) -> Cells {
        self.build(0, level).await
    }

    #[cache(key = "v1:built-locked:<level>", ttl = 1m, lock(lease = 40ms, wait = 200ms), skip(self))]
    async fn built_locked(&self, level: u8) -> Cells {
        self.build(1, level).await
    }

    #[cache(key = "v1:built-local:<level>", ttl = 1m, local = 1m, skip(self))]
    async fn built_local(&self, level: u8) -> Cells {
        self.build(LOCAL, level).await
    }

    #[cache(key = "v1:built-stale:<level>", ttl = 30ms, stale = 1m, stale_if_error = 1m, skip(self))]
    async fn built_stale(&self, level: u8) -> Cells {
        self.build(3, level).await
    }

    /// Both ids of a level get the same cells.
    #[cache(key = "v1:built-batch:<level>:<ids[]>", ttl = 1m, batch, skip(self))]
    async fn built_batch(&self, level: u8, ids: &[u8]) -> Result<HashMap<u8, Vec<Loaded>>, Down> {
        let cells = self.build(4, level).await?;
        Ok(ids.iter().map(|&id| (id, cells.clone())).collect())
    }

    /// Reads the first child and up to two others: in turn, at once, or in other tasks.
    async fn build(&self, kind: u8, level: u8) -> Cells {
        let fixed = self
            .is_repeatable
            .then(|| Rng::with_seed(u64::from_le_bytes([kind, level, 1, 0, 0, 0, 0, 0])));
        let mut rng = fixed.unwrap_or_else(|| self.rng().fork());
        let others = Vec::from_iter((0..rng.u8(..3)).map(|_| Node::below(level, &mut rng)));
        let children = [first_child(self.seed, kind, level)].into_iter().chain(others);
        let mut reads: Vec<_> = children.map(|child| self.read_node(child)).collect();
        if !self.is_repeatable && rng.u8(..6) == 0 {
            reads.push(self.read_with_fallback(Node::below(level, &mut rng), rng.usize(1..12)));
        }
        let mut results = Vec::new();
        match rng.u8(..3) {
            0 => results = join_all(reads).await,
            1 => {
                for task in Vec::from_iter(reads.into_iter().map(spawn)) {
                    results.push(task.await.map_err(|_| Down)?);
                }
            }
            _ => {
                for read in reads {
                    results.push(read.await);
                }
            }
        }
        self.dawdle().await;
        if self.is_repeatable && results.iter().any(Result::is_err) {
            return Err(Down);
        }
        // Only the first one's error is passed on.
        let mut cells = results.remove(0)?;
        cells.extend(results.into_iter().flatten().flatten());
        Ok(cells)
    }

    /// Cancels the read after so many polls, and then returns the first cell straight from the
    /// source. That stands for a fallback, which a write to the cell has to invalidate as it would the value.
    fn read_with_fallback(&self, node: Node, poll_count: usize) -> BoxFuture<'static, Cells> {
        let (source, cell) = (self.clone(), node.first_cell(self.seed));
        Box::pin(async move {
            let read = cancel_after(poll_count, source.read_node(node)).await;
            read.unwrap_or_else(|| Ok(vec![source.row(cell, source.get_version(cell))]))
        })
    }

    pub fn read_node(&self, node: Node) -> BoxFuture<'static, Cells> {
        let source = self.clone();
        Box::pin(async move {
            match node {
                Node::Cell(cell) => source.read(cell).await,
                Node::Composite { kind: 0, level } => source.built(level).await,
                Node::Composite { kind: 1, level } => source.built_locked(level).await,
                Node::Composite { kind: LOCAL, level } => source.built_local(level).await,
                Node::Composite { kind: 3, level } => source.built_stale(level).await,
                Node::Composite { kind: 4, level } => {
                    let ids = &[0, 1][..source.rng().usize(1..=2)];
                    Ok(source.built_batch(level, ids).await?.into_values().flatten().collect())
                }
                Node::Composite { kind, level } => {
                    let (key, options) =
                        (key!("v1:built-by-hand:<level>"), Options::ttl(ms(60_000)));
                    Cache::current().get_or_load(key, options, || source.build(kind, level)).await
                }
            }
        })
    }
}
