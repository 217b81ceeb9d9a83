//! What happened, in order, and whether any read was older than it may be.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::source::{Cell, Tenant};
use super::subjects::Lag;

/// How late other processes may learn of a write under `local`, and under `copies`.
const BOUND: Duration = Duration::from_secs(1);

/// A place in the order of events, and the time there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub order: u64,
    pub time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Read {
    pub cell: (Tenant, Cell),
    /// What the function that was called allows. It may be one that was built from the cell.
    pub lag: Lag,
    pub process: usize,
    pub began: Moment,
    pub version: u32,
    /// Whether its load had ended before the call began.
    pub is_hit: bool,
}

/// A writer has returned, or was dropped after its commit. With no process, the store is known to
/// have its invalidation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Write {
    pub cell: (Tenant, Cell),
    pub process: Option<usize>,
    pub ended: Moment,
    pub version: u32,
}

#[derive(Default)]
pub struct History {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
}

pub struct Verdict {
    pub reads: usize,
    pub hits: usize,
    pub writes: usize,
    pub violations: Vec<(Read, Write)>,
}

impl History {
    pub fn check(&self) -> Verdict {
        // For each cell and audience, the writes that raised its version, in order.
        let mut floors: HashMap<_, Vec<Write>> = HashMap::new();
        for write in &self.writes {
            let floor = floors.entry((write.cell, write.process)).or_default();
            if floor.last().is_none_or(|last| last.version < write.version) {
                floor.push(*write);
            }
        }
        let violation = |read: &Read, audience: Option<usize>| {
            let is_relaxed =
                read.lag == Lag::Everywhere || (read.lag == Lag::Elsewhere && audience.is_none());
            let binds = |write: &Write| {
                if is_relaxed {
                    write.ended.time + BOUND < read.began.time
                } else {
                    write.ended.order < read.began.order
                }
            };
            let floor = floors.get(&(read.cell, audience))?;
            let newest = floor[..floor.partition_point(binds)].last()?;
            (read.version < newest.version).then_some((*read, *newest))
        };
        Verdict {
            reads: self.reads.len(),
            hits: self.reads.iter().filter(|read| read.is_hit).count(),
            writes: self.writes.iter().filter(|write| write.process.is_some()).count(),
            violations: self
                .reads
                .iter()
                .filter_map(|read| {
                    violation(read, None).or_else(|| violation(read, Some(read.process)))
                })
                .collect(),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reads, hits, writes, violations } = self;
        write!(f, "{reads} reads ({hits} hits), {writes} writes, {} violations", violations.len())
    }
}
