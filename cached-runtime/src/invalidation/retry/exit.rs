//! Delivers the queued invalidations and counts when the process exits.
//!
//! The hook runs after `main` has returned or `exit` was called. Our own thread is still running
//! then, and does the work. The exiting thread has lost its thread-locals, so it only waits.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};

use crate::clock::background;
use crate::per_process::PerProcess;

/// The hook gives up once the store has taken nothing for this long, less [`POLL_INTERVAL`] for
/// the report.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds the wait beside threads that keep adding work.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Invalidations or counts that would be lost with the process.
pub(crate) trait Outstanding: Send + Sync {
    fn count(&self) -> usize;

    fn is_idle(&self) -> bool {
        self.count() == 0
    }

    /// Ends once there are none.
    fn deliver(self: Arc<Self>) -> BoxFuture<'static, ()>;

    /// What follows their number in the message that they were lost.
    fn loss(&self) -> &'static str {
        "cache invalidations were lost, because the store did not take them before the process exited: old values may be served until they expire"
    }
}

fn registered() -> MutexGuard<'static, Vec<Weak<dyn Outstanding>>> {
    static ALL: PerProcess<Mutex<Vec<Weak<dyn Outstanding>>>> = PerProcess::new();
    ALL.get_or_init(|_| Mutex::default()).lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn register(outstanding: Weak<impl Outstanding + 'static>) {
    let mut all = registered();
    if all.len() == all.capacity() {
        all.retain(|known| known.strong_count() > 0);
    }
    all.push(outstanding);
}

// `unsafe` acknowledges that this runs after `main`. It needs no thread-local to be alive, and
// touches no memory that could have been freed, since Rust never drops a `static`.
dtor::declarative::dtor! {
    #[dtor(unsafe)]
    fn at_exit() {
        deliver_all();
    }
}

fn deliver_all() {
    let all = std::mem::take(&mut *registered());
    // Leaked, since dropping a cache here could run code that needs the thread-locals.
    let all: &[_] = Vec::from_iter(all.iter().filter_map(Weak::upgrade)).leak();
    // From the last, since a queue moves only to the detached queues, which is the first.
    if all.iter().rev().all(|outstanding| outstanding.is_idle()) {
        return;
    }
    let delivery = run_in_background(async move {
        _ = join_all(all.iter().cloned().map(Outstanding::deliver)).await
    });
    let (started, mut last_progress, mut last_count) = (Instant::now(), Instant::now(), usize::MAX);
    while last_progress.elapsed() + POLL_INTERVAL < IDLE_TIMEOUT
        && started.elapsed() < TOTAL_TIMEOUT
    {
        let count = all.iter().map(|outstanding| outstanding.count()).sum();
        if count < std::mem::replace(&mut last_count, count) {
            last_progress = Instant::now();
        }
        if delivery.wait(POLL_INTERVAL) {
            return;
        }
    }
    let mut losses = BTreeMap::<_, usize>::new();
    all.iter().for_each(|left| *losses.entry(left.loss()).or_default() += left.count());
    losses
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .for_each(|(loss, count)| report(format!("{count} {loss}")));
}

/// A short job often has no subscriber, and the library's thread may be too busy to log. Neither
/// must lose writes without an error.
fn report(message: String) {
    let message = Arc::new(Mutex::new(Some(message)));
    let take = |message: &Mutex<Option<String>>| {
        message.lock().unwrap_or_else(PoisonError::into_inner).take()
    };
    let shared = message.clone();
    let log = async move {
        if tracing::enabled!(tracing::Level::ERROR) {
            take(&shared).inspect(|message| tracing::error!("{message}"));
        }
    };
    run_in_background(log).wait(POLL_INTERVAL);
    take(&message).inspect(|message| _ = writeln!(std::io::stderr(), "error: {message}"));
}

/// Whether a task has ended. It can be awaited without thread-locals.
#[derive(Default)]
struct Completion(Mutex<bool>, Condvar);

impl Completion {
    fn wait(&self, timeout: Duration) -> bool {
        let is_done = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = self.1.wait_timeout_while(is_done, timeout, |is_done| !*is_done);
        *result.unwrap_or_else(PoisonError::into_inner).0
    }
}

fn run_in_background(task: impl Future<Output = ()> + Send + 'static) -> Arc<Completion> {
    let completion = Arc::<Completion>::default();
    let shared = completion.clone();
    background().spawn(async move {
        task.await;
        *shared.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        shared.1.notify_one();
    });
    completion
}
