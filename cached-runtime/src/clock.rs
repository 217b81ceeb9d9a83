//! Monotonic time, timers, and the thread that does the cache's own background work.

use std::cell::Cell;
use std::future::{Future, pending};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::per_process::PerProcess;
use crate::uptime;

/// Longer durations are cut to this, so that no sum of them overflows.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(20 * 365 * 86_400);

/// The coarse clock lags by up to one kernel tick.
pub(crate) const COARSE_LAG: Duration = Duration::from_millis(if cfg!(windows) { 16 } else { 10 });

/// A runtime of our own. Heartbeats, lock renewals and queued invalidations must go on while the
/// user's runtime is blocked, paused or gone.
pub(crate) fn background() -> &'static Handle {
    static HANDLE: PerProcess<Handle> = PerProcess::new();
    HANDLE.get_or_init(|_| {
        let runtime = start_runtime("cached-runtime");
        runtime.spawn(async { IS_BACKGROUND_THREAD.set(true) });
        runtime
    })
}

/// Whether this thread runs the tasks of [`background`].
#[inline]
pub(crate) fn is_background_thread() -> bool {
    IS_BACKGROUND_THREAD.get()
}

/// Runs a user's code on a thread of its own. It may block, and the background thread must not.
pub(crate) fn spawn_apart<T: Send + 'static>(
    task: impl AsyncFnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let runtime = get_user_code_runtime();
    if IS_BLOCKING.get() {
        // The body of a plain function may start a runtime, which it cannot inside another.
        runtime.spawn_blocking(|| block_on(task()))
    } else {
        runtime.spawn_blocking(|| runtime.block_on(task()))
    }
}

/// Runs a user's `Drop` where it may block, spawn tasks or call cached functions.
pub(crate) fn drop_on_blocking_thread(value: impl Send + 'static) {
    get_user_code_runtime().spawn_blocking(|| drop(value));
}

fn get_user_code_runtime() -> &'static Handle {
    static HANDLE: PerProcess<Handle> = PerProcess::new();
    HANDLE.get_or_init(|_| start_runtime("cached-refresh"))
}

/// One that runs for as long as the process, on threads with this name.
fn start_runtime(name: &str) -> Handle {
    let runtime = Builder::new_current_thread().thread_name(name).enable_all().build();
    let runtime = runtime.expect("the process can create an event loop");
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name(name.into());
    let started = thread.spawn(move || runtime.block_on(pending::<()>()));
    started.expect("the process can start a thread");
    handle
}

thread_local! {
    /// Whether a plain function is waiting for the cache. Its runtime may then run nothing.
    static IS_BLOCKING: Cell<bool> = const { Cell::new(false) };
    static IS_BACKGROUND_THREAD: Cell<bool> = const { Cell::new(false) };
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        IS_BLOCKING.set(self.0);
    }
}

/// Waits for the cache on any thread. All that it waits for runs on the library's own.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let _restore = Restore(IS_BLOCKING.replace(true));
    // A task that has used up its budget is woken only once it has yielded.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    // Most calls never wait, and a waker would cost them an allocation.
    future.as_mut().now_or_never().unwrap_or_else(|| pollster::block_on(future))
}

/// Runs a user's code inside [`block_on`] as if it were outside.
pub fn unblocked<T>(body: impl FnOnce() -> T) -> T {
    let _restore = Restore(IS_BLOCKING.replace(false));
    body()
}

/// The runtime that polls the caller, if there is one and the caller does not block it.
#[inline]
pub(crate) fn polling_runtime() -> Option<Handle> {
    if IS_BLOCKING.get() { None } else { Handle::try_current().ok() }
}

/// Lets the runtime's other tasks run.
pub(crate) async fn yield_now() {
    if !IS_BLOCKING.get() {
        tokio::task::yield_now().await;
    }
}

/// The caller's runtime, or ours under another executor.
pub(crate) fn callers_runtime() -> Handle {
    polling_runtime().unwrap_or_else(|| background().clone())
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.min(MAX_DURATION).as_millis() as u64
}

/// A reading of the coarse clock, in nanoseconds.
pub(crate) type Tick = u64;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// When it was made, if it follows tokio's clock.
    tokio_origin: Option<Instant>,
}

impl Clock {
    pub fn system() -> Self {
        Self { tokio_origin: None }
    }

    /// A clock that stands still while tokio's is paused.
    pub fn tokio() -> Self {
        Self { tokio_origin: Some(Instant::now()) }
    }

    #[inline(always)]
    pub fn follows_tokio(&self) -> bool {
        self.tokio_origin.is_some()
    }

    /// Time since some moment in the past.
    pub fn now(self) -> Duration {
        self.tokio_origin.map_or_else(|| span_of(uptime::precise()), |origin| origin.elapsed())
    }

    /// A reading of [`Self::now`] from at most a kernel tick ago, which costs less.
    #[inline]
    pub fn recent(self) -> Duration {
        self.tick_and_recent().1
    }

    #[inline]
    pub fn tick_and_recent(self) -> (Tick, Duration) {
        let tick = self.tick();
        (tick, if cfg!(target_os = "linux") { span_of(tick) } else { self.now() })
    }

    #[inline(always)]
    pub fn tick(&self) -> Tick {
        if self.follows_tokio() { self.tokio_tick() } else { uptime::coarse() }
    }

    #[cold]
    fn tokio_tick(&self) -> Tick {
        ticks(self.now())
    }

    /// A tick that the coarse clock reaches no later than `span` after it read `start`.
    pub fn tick_within(self, start: Tick, span: Duration) -> Tick {
        let lag = if self.follows_tokio() { Duration::ZERO } else { COARSE_LAG };
        start + ticks(span.saturating_sub(lag))
    }

    pub fn sleep(self, span: Duration) -> impl Future<Output = ()> + Send + Sync + use<> {
        let (runtime, span) = (self.runtime(), span.min(MAX_DURATION));
        // Entering a runtime panics in the destructor of a thread-local that outlives tokio's.
        if Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
            let timer = runtime.spawn(async move { tokio::time::sleep(span).await });
            return timer.map(drop).right_future();
        }
        let _entered = runtime.enter();
        tokio::time::sleep(span).left_future()
    }

    /// Runs `future` for at most `span`.
    pub async fn within<F: Future>(self, span: Duration, future: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = async { self.sleep(span).await } => None,
        }
    }

    pub fn spawn(self, task: impl Future<Output = ()> + Send + 'static) {
        // On another runtime, a task would read another clock.
        let own = self.follows_tokio().then(Handle::try_current).and_then(Result::ok);
        own.unwrap_or_else(|| background().clone()).spawn(task);
    }

    fn runtime(self) -> Handle {
        if self.follows_tokio() { callers_runtime() } else { background().clone() }
    }
}

pub(crate) fn ticks(span: Duration) -> Tick {
    span.min(MAX_DURATION).as_nanos() as Tick
}

pub(crate) fn span_of(ticks: Tick) -> Duration {
    Duration::from_nanos(ticks)
}
