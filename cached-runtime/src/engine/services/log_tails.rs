//! Copies of the tag logs' recent parts, for the loads that are running.
//!
//! A log is a ring, which a busy system goes round in a second or two. Reading it as it grows lets
//! a longer load still tell whether one of its tags was written.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Clock;
use crate::key::Name;
use crate::store::layout::{LogMark, hashes_in};
use crate::store::{Answer, Op, SharedStore};

const PERIOD: Duration = Duration::from_millis(200);
/// For all logs together. Past it, the oldest loads are not stored.
const MAX_HASHES: usize = 4 << 20;

pub(crate) struct LogTails {
    store: SharedStore,
    clock: Clock,
    names: Vec<Name>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each load's mark in each log, in the order of their beginnings.
    loads: BTreeMap<u64, Vec<Option<LogMark>>>,
    loads_begun: u64,
    /// One for each log while the task runs, and otherwise none.
    tails: Vec<Option<Tail>>,
}

struct Tail {
    start: LogMark,
    hashes: VecDeque<u64>,
}

/// The logs are followed from a load's marks until this is dropped.
pub(crate) struct Following(Arc<LogTails>, u64);

impl LogTails {
    pub fn new(store: SharedStore, clock: Clock, names: Vec<Name>) -> Arc<Self> {
        Arc::new(Self { store, clock, names, state: Mutex::default() })
    }

    pub fn follow(self: &Arc<Self>, marks: Vec<Option<LogMark>>) -> Following {
        let mut state = self.state.lock();
        state.loads_begun += 1;
        let (number, is_first) = (state.loads_begun, state.tails.is_empty());
        state.loads.insert(number, marks);
        state.tails.resize_with(self.names.len(), || None);
        drop(state);
        if is_first {
            self.clock.spawn(self.clone().run());
        }
        Following(self.clone(), number)
    }

    /// Those of the `tag_hashes` hashes that the copy has after the mark, and where the copy ends.
    pub fn search(
        &self,
        log: usize,
        mark: LogMark,
        tag_hashes: &HashSet<u64>,
    ) -> (HashSet<u64>, LogMark) {
        let state = self.state.lock();
        let tail = state.tails.get(log).and_then(Option::as_ref);
        let Some((tail, skipped)) = tail.and_then(|tail| Some((tail, tail.get_position(mark)?)))
        else {
            return (HashSet::new(), mark);
        };
        (
            tail.hashes
                .range(skipped..)
                .copied()
                .filter(|hash| tag_hashes.contains(hash))
                .collect(),
            tail.end(),
        )
    }

    /// A new primary may have other hashes at the same places.
    pub fn forget(&self) {
        self.state.lock().tails.fill_with(|| None);
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.clock.sleep(PERIOD).await;
            let Some(ends) = self.trim() else { return };
            let jobs =
                ends.iter().map(|&(log, mark)| (self.names[log].clone(), Op::ReadLog { mark }));
            let replies = self.store.send(jobs.collect()).await;
            let State { loads, tails, .. } = &mut *self.state.lock();
            for (&(log, _), reply) in ends.iter().zip(&*replies) {
                match (reply, &mut tails[log]) {
                    (Ok(Answer::Bytes(bytes)), Some(tail)) => {
                        tail.hashes.extend(hashes_in(bytes));
                        tail.skip(tail.hashes.len().saturating_sub(MAX_HASHES / ends.len()));
                    }
                    // The ring was quicker. Only the newest load can still be saved.
                    (Ok(_), tail) => {
                        *tail =
                            loads.values().rev().find_map(|marks| *marks.get(log)?).map(Tail::at)
                    }
                    (Err(_), _) => {}
                }
            }
        }
    }

    /// Drops what no load needs, and returns each log's number and the end of its copy. `None` if
    /// there are no loads, and then the task has to end.
    fn trim(&self) -> Option<Vec<(usize, LogMark)>> {
        let State { loads, tails, .. } = &mut *self.state.lock();
        if loads.is_empty() {
            tails.clear();
            return None;
        }
        let trim = |(log, tail): (usize, &mut Option<Tail>)| {
            let marks = loads.values().filter_map(|marks| *marks.get(log)?);
            let epoch = marks.clone().next_back()?.epoch;
            // A load from before the copy's start has been given up.
            let old = tail.take().filter(|tail| tail.start.epoch == epoch);
            let floor = old.as_ref().map_or(0, |tail| tail.start.count);
            let oldest = marks
                .filter(|mark| mark.epoch == epoch && mark.count >= floor)
                .min_by_key(|mark| mark.count)?;
            let kept = old.and_then(|mut tail| {
                tail.skip(tail.get_position(oldest)?);
                Some(tail)
            });
            Some((log, tail.insert(kept.unwrap_or_else(|| Tail::at(oldest))).end()))
        };
        Some(tails.iter_mut().enumerate().filter_map(trim).collect())
    }
}

impl Tail {
    fn at(start: LogMark) -> Self {
        Self { start, hashes: VecDeque::new() }
    }

    fn end(&self) -> LogMark {
        LogMark { count: self.start.count + self.hashes.len() as u64, ..self.start }
    }

    /// How many of its hashes come before the mark, if it reaches that far.
    fn get_position(&self, mark: LogMark) -> Option<usize> {
        let index = usize::try_from(mark.count.checked_sub(self.start.count)?).ok()?;
        (mark.epoch == self.start.epoch && index <= self.hashes.len()).then_some(index)
    }

    fn skip(&mut self, count: usize) {
        self.hashes.drain(..count);
        self.start.count += count as u64;
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.state.lock().loads.remove(&self.1);
    }
}
