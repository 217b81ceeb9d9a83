//! One function under one workload, and the loop that times it.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{Bench, Callers, Ids, Workload};
use crate::source::loads;

/// Calls are timed one in every so many, so that the clock costs a fast one next to nothing.
const TIMING_INTERVAL: Duration = Duration::from_micros(20);
const MAX_STRIDE: u64 = 1024;

/// An async function of an id. The timed loop is compiled for each, so nothing is boxed.
pub trait Call: Fn(u64) -> Self::Future + Copy + Send + Sync + 'static {
    type Future: Future + Send;
}

impl<C: Fn(u64) -> F + Copy + Send + Sync + 'static, F: Future + Send> Call for C {
    type Future = F;
}

pub struct Contender {
    pub(super) name: &'static str,
    pub(super) workload: Workload,
    pub(super) subject: Box<dyn Subject>,
}

impl Workload {
    pub fn by(self, name: &'static str, call: impl Call) -> Contender {
        Contender { name, workload: self, subject: Box::new(call) }
    }
}

/// The calls of one caller in one round.
pub(super) struct Lap {
    pub calls: u64,
    pub started: Instant,
    pub ended: Instant,
    pub latencies: Vec<Duration>,
}

pub(super) trait Subject {
    fn warm(&self, bench: &Bench, ids: Ids);
    fn run(&self, bench: &Bench, workload: Workload, span: Duration) -> Vec<Lap>;
    fn keeps_a_new_entry(&self, bench: &Bench) -> bool;
}

pub(super) fn in_scope<T>(workload: Workload, work: impl FnOnce() -> T) -> T {
    match workload.scope {
        Some(cache) => cached_runtime::blocking::scope(cache, work),
        None => work(),
    }
}

impl<C: Call> Subject for C {
    fn warm(&self, bench: &Bench, ids: Ids) {
        if let Ids::Uniform(count) = ids {
            bench.fill(0..count, self);
        }
    }

    fn run(&self, bench: &Bench, workload: Workload, span: Duration) -> Vec<Lap> {
        let (runtime, deadline) = (&bench.runtime, Instant::now() + span);
        let caller = || call_until(*self, workload.ids, deadline);
        match workload.callers {
            Callers::Threads(count) => thread::scope(|scope| {
                let threads: Vec<_> = (0..count)
                    .map(|_| scope.spawn(|| in_scope(workload, || runtime.block_on(caller()))))
                    .collect();
                threads.into_iter().map(|thread| thread.join().expect("a caller failed")).collect()
            }),
            Callers::Tasks(count) => {
                let laps = runtime.block_on(join_all((0..count).map(|_| runtime.spawn(caller()))));
                laps.into_iter().map(|lap| lap.expect("a caller failed")).collect()
            }
        }
    }

    fn keeps_a_new_entry(&self, bench: &Bench) -> bool {
        let id = Ids::Fresh.next(&mut fastrand::Rng::new());
        bench.block_on(self(id));
        let before = loads();
        bench.block_on(self(id));
        loads() == before
    }
}

async fn call_until(call: impl Call, ids: Ids, deadline: Instant) -> Lap {
    let mut random = fastrand::Rng::new();
    let started = Instant::now();
    let mut lap = Lap { calls: 0, started, ended: started, latencies: Vec::new() };
    let mut stride = 1;
    loop {
        let stride_started = lap.ended;
        for index in 0..stride {
            let id = ids.next(&mut random);
            let timed_from = (index == stride - 1).then(Instant::now);
            black_box(&call(id).await);
            if let Some(timed_from) = timed_from {
                lap.ended = Instant::now();
                lap.latencies.push(lap.ended - timed_from);
            }
        }
        lap.calls += stride;
        if lap.ended >= deadline {
            return lap;
        }
        let is_brief = lap.ended - stride_started < TIMING_INTERVAL;
        stride = if is_brief { stride * 2 } else { stride / 2 }.clamp(1, MAX_STRIDE);
    }
}
