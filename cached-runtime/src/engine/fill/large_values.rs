//! Encodes large values on threads of their own.
//!
//! Encoding, checking and compressing megabytes takes tens of milliseconds. On the runtime's
//! workers, a burst of such fills would hold up every other task for seconds.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::available_parallelism;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;

use super::loaded::Loaded;
use crate::engine::call::state::Call;
use crate::engine::model::outcome::Outcome;
use crate::key::Template;
use crate::per_process::PerProcess;
use crate::stats::Count;

/// A value that encodes to more bytes than this is worth the trip to another thread.
pub(crate) const LARGE_VALUE: usize = 256 << 10;
/// A value that has waited this long for a thread is returned, and not stored.
const MAX_WAIT: Duration = Duration::from_secs(5);

type Work = Box<dyn FnOnce() + Send>;

struct Encoders {
    /// Only its pool of blocking threads is used, which leaves half of the cores to the application.
    runtime: Runtime,
    lines: Mutex<VecDeque<(&'static Template, VecDeque<Work>)>>,
}

impl Encoders {
    fn new() -> Self {
        let threads = available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(threads)
            .thread_name("cached-encoder")
            .build();
        let runtime = runtime.expect("a runtime without drivers needs nothing from the system");
        Self { runtime, lines: Mutex::default() }
    }
}

/// Does the encoding that was put off.
pub(crate) async fn encode(call: &Call, mut loaded: Vec<Loaded>) -> Vec<Loaded> {
    let (clock, limits, codec) =
        (call.engine().clock, call.engine().settings.limits, call.policy.codec);
    let (counters, until) = (call.counters.clone(), clock.now() + MAX_WAIT);
    let work = move || {
        let is_too_late = clock.now() > until;
        for one in &mut loaded {
            let (Some(encode), Some(Outcome::Value(value))) =
                (one.encode_later.take(), &one.outcome)
            else {
                continue;
            };
            if is_too_late {
                one.keep = false;
                counters.bump(Count::RefusedFills);
                continue;
            }
            let mut encoded = encode(value);
            encoded.outcome = encoded.outcome.and_then(|copy| limits.pack(codec, copy));
            one.encoded = Some(encoded);
        }
        loaded
    };
    let (sender, receiver) = oneshot::channel();
    let work = move || {
        if !sender.is_closed() {
            _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        }
    };
    line_up(call.origin.template, Box::new(work));
    receiver.await.expect("all work is run").unwrap_or_else(|panic| resume_unwind(panic))
}

/// The templates take turns, so that a burst of one's values does not hold up another's.
fn line_up(template: &'static Template, work: Work) {
    static ENCODERS: PerProcess<Encoders> = PerProcess::new();
    let encoders = ENCODERS.get_or_init(|_| Encoders::new());
    let mut lines = encoders.lines.lock();
    match lines.iter_mut().find(|(known, _)| std::ptr::eq(*known, template)) {
        Some((_, line)) => line.push_back(work),
        None => lines.push_back((template, [work].into())),
    }
    drop(lines);
    let next = || {
        let mut lines = encoders.lines.lock();
        let (template, mut line) = lines.pop_front()?;
        let work = line.pop_front();
        lines.extend((!line.is_empty()).then_some((template, line)));
        work
    };
    encoders.runtime.spawn_blocking(move || next().map(|work| work()));
}
