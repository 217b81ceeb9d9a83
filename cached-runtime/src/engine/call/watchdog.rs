//! Finds the calls whose futures are no longer polled, as in a `buffered` stream that is not read.
//!
//! A future that is woken gets polled, unless its owner has put it aside. So the watchdog wakes
//! each waiting call that holds something, and takes that away if no poll follows.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime;

use super::held_resources::HeldResources;
use super::state::Call;
use crate::clock::Clock;
use crate::engine::singleflight::wait_graph::Owner;
use crate::random;

const ROUND: Duration = Duration::from_millis(200);
/// How many rounds a call has for its poll, once its runtime is known to be running tasks.
const GRACE_ROUNDS: u32 = 2;
/// A runtime that is busy or blocked polls nothing, and its calls keep what they have for this
/// long.
const BLOCKED_ROUNDS: u32 = 15;

pub(crate) struct Watchdog {
    clock: Clock,
    /// Its task runs for as long as there are any.
    calls: Mutex<Vec<Weak<Watched>>>,
}

/// A call's held resources, and how long it has gone without a poll.
pub(crate) struct Watched {
    held_resources: HeldResources,
    pulse: Mutex<Pulse>,
    has_waited: AtomicBool,
}

#[derive(Default)]
struct Pulse {
    /// Set at the first wait, when the watchdog learns of the call.
    waker: Option<Waker>,
    runtime: Option<runtime::Handle>,
    /// Since the last poll returned. `None` while one is under way, however long it blocks.
    rounds: Option<u32>,
    last_round: u32,
}

impl Watchdog {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self { clock, calls: Mutex::default() })
    }

    fn add(self: &Arc<Self>, call: Weak<Watched>) {
        let mut calls = self.calls.lock();
        calls.push(call);
        if calls.len() == 1 {
            drop(calls);
            self.clock.spawn(self.clone().run());
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.clock.sleep(ROUND).await;
            let live: Vec<Arc<Watched>> = {
                let mut calls = self.calls.lock();
                calls.retain(|call| call.strong_count() > 0);
                if calls.is_empty() {
                    return calls.shrink_to(1024);
                }
                calls.iter().filter_map(Weak::upgrade).collect()
            };
            live.iter().for_each(Watched::inspect);
        }
    }
}

impl Watched {
    pub fn new(call: Arc<Call>) -> Arc<Self> {
        Self::with_owner(random::nonce(), call)
    }

    pub fn with_owner(owner: Owner, call: Arc<Call>) -> Arc<Self> {
        let held_resources = HeldResources::new(owner, call);
        Arc::new(Self { held_resources, pulse: Mutex::default(), has_waited: false.into() })
    }

    /// Each future in which the call can wait has to run inside this.
    pub fn watch<F: Future>(self: Arc<Self>, future: F) -> Watch<F> {
        Watch { future, call: self }
    }

    /// The same for one poll, which says whether the call has to wait.
    pub fn watch_poll(self: &Arc<Self>, waker: &Waker, poll: impl FnOnce() -> bool) {
        if self.has_waited.load(Relaxed) {
            self.pulse.lock().rounds = None;
        }
        if poll() && self.is_holding() {
            self.has_waited.store(true, Relaxed);
            self.note_wait(waker);
        }
    }

    fn note_wait(self: &Arc<Self>, waker: &Waker) {
        let mut pulse = self.pulse.lock();
        (pulse.rounds, pulse.last_round) = (Some(0), BLOCKED_ROUNDS);
        if let Some(known) = &mut pulse.waker {
            return known.clone_from(waker);
        }
        (pulse.waker, pulse.runtime) = (Some(waker.clone()), crate::clock::polling_runtime());
        drop(pulse);
        self.call.engine().watchdog.add(Arc::downgrade(self));
    }

    fn inspect(self: &Arc<Self>) {
        let mut pulse = self.pulse.lock();
        let Some(rounds) = pulse.rounds.map(|rounds| rounds.saturating_add(1)) else { return };
        pulse.rounds = Some(rounds);
        let (waker, runtime, last_round) =
            (pulse.waker.clone(), pulse.runtime.clone(), pulse.last_round);
        drop(pulse);
        match (rounds, runtime) {
            (1, _) => waker.into_iter().for_each(Waker::wake),
            (2, Some(runtime)) => {
                let call = Arc::downgrade(self);
                runtime.spawn(async move { _ = call.upgrade().inspect(|call| call.start_grace()) });
            }
            (2, None) => self.start_grace(),
            _ if rounds == last_round => self.forfeit(),
            _ => {}
        }
    }

    fn start_grace(&self) {
        let mut pulse = self.pulse.lock();
        if let Some(rounds) = pulse.rounds.filter(|rounds| *rounds >= 2) {
            pulse.last_round = pulse.last_round.min(rounds + GRACE_ROUNDS);
        }
    }
}

impl Deref for Watched {
    type Target = HeldResources;

    fn deref(&self) -> &HeldResources {
        &self.held_resources
    }
}

pin_project_lite::pin_project! {
    /// Tells the watchdog of its polls.
    pub(crate) struct Watch<F> {
        #[pin]
        future: F,
        call: Arc<Watched>,
    }
}

impl<F: Future> Future for Watch<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<F::Output> {
        let (this, mut output) = (self.project(), Poll::Pending);
        this.call.watch_poll(task.waker(), || {
            output = this.future.poll(task);
            output.is_pending()
        });
        output
    }
}
