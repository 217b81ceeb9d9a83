//! Which of a runtime's two connections to a node a request takes, and when it may go out.
//!
//! The server answers each connection in order, and takes turns between connections. So small
//! requests do not wait behind the large ones, which have a connection of their own.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::store::op::{Job, LARGE, Op};
use crate::store::redis::protocol::request::Request;

/// What jobs cost the server besides their payloads, as bytes that it would move in that time.
const READ_COST: usize = 32;
const WRITE_COST: usize = 512;
/// The server holds each reply until it is read, and evicts to make room. With this much on its
/// way, the bulk lane sends no more of a class.
const BULK_BUDGET: usize = 4 << 20;
/// Lighter requests, such as most batches, are a class of their own, and so overtake the others.
const HEAVY: usize = 1 << 20;
/// The reads of one record that go out together get one reply. A record that nobody knew to be
/// large is therefore in the server's buffers at most this often.
pub(crate) const MAX_BATCHES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    Quick,
    Bulk,
}

/// Zero for jobs that take the quick lane.
pub(crate) fn bulk_cost(jobs: &[Job], expected_bytes: usize) -> usize {
    let cost = |(_, op): &Job| match op {
        Op::Read | Op::ReadAfter | Op::Measure | Op::Peek => READ_COST,
        _ => WRITE_COST + op.payload_len(),
    };
    Some(expected_bytes + jobs.iter().map(cost).sum::<usize>())
        .filter(|cost| *cost >= LARGE)
        .unwrap_or(0)
}

/// The cost of the bulk requests that have no reply yet: the light ones, and the heavy ones.
pub(crate) type Costs = [usize; 2];

impl Lane {
    /// Takes the requests that may go out beside so many batches, and gives what they add.
    pub fn take(
        self,
        waiting: &mut Vec<Request>,
        batches: usize,
        on_wire: Costs,
    ) -> (Vec<Request>, Costs) {
        let (mut added, mut reads) = (Costs::default(), HashSet::new());
        if batches >= MAX_BATCHES {
            return (Vec::new(), added);
        } else if self == Self::Quick {
            return (std::mem::take(waiting), added);
        }
        let is_taken = |Request { jobs, flags, .. }: &mut Request| {
            let class = usize::from(flags.is_large_read || flags.bulk_cost >= HEAVY);
            let has_room = on_wire[class] + added[class] < BULK_BUDGET;
            if !has_room && (reads.is_empty() || !flags.is_large_read) {
                return false;
            }
            let names =
                || jobs.iter().fold(0, |hash, (name, _)| xxh3_64_with_seed(name.as_bytes(), hash));
            let read = flags.is_large_read.then(names);
            // It shares the reply of an equal one, which is sent after both were made.
            let is_repeat = read.is_some_and(|read| reads.contains(&read));
            if has_room && !is_repeat {
                added[class] += flags.bulk_cost;
                reads.extend(read);
            }
            has_room || is_repeat
        };
        let taken = waiting.extract_if(.., is_taken).collect();
        (taken, added)
    }
}
