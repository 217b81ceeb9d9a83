//! What is known of one server: the state of its circuit breaker, and its clock.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::Notify;

use super::control::Control;
use super::inbox::Inbox;
use super::lane::Lane;
use crate::clock::{Clock, Tick, ticks};
use crate::entry::Millis;
use crate::store::SlotSet;
use crate::store::redis::protocol::location::Address;

/// Counts the times that the server was found fit. A connection from an earlier one is not used.
pub(crate) type Generation = u64;

pub(crate) type PipelineId = (runtime::Id, Lane);

const STARTING: u64 = 0;
const DOWN: u64 = u64::MAX;
/// How long after its last use a node is still watched closely.
const AWAKE: Duration = Duration::from_secs(4);
/// How long after a delete it is, so that a failover which loses the delete is noticed at once.
const AFTER_A_DELETE: Duration = Duration::from_secs(30);
/// How long it can take every process to learn of a new primary, and to listen to it.
const INTRODUCTION: Duration = Duration::from_secs(10);

pub(crate) enum State {
    /// Calls wait for the attempt to reach it.
    Starting,
    Up(Generation),
    Down,
}

/// What the monitor's connection has reached, and every other one has to reach too.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub socket: Option<SocketAddr>,
    /// Changes with the server's process. `None` if it has none that can be believed.
    pub run_id: Option<String>,
}

/// What the node's monitor and pipelines share.
pub(crate) struct Status {
    pub address: Address,
    /// `STARTING`, `DOWN` or a generation.
    state: AtomicU64,
    /// Those that it may have taken deletes for, as their primary or while it imported them.
    pub slots: Mutex<SlotSet>,
    /// Those that it is the primary of now.
    pub owned: ArcSwap<SlotSet>,
    pub identity: Mutex<Identity>,
    /// Asks the monitor to look at once.
    pub check_now: Notify,
    /// After this the monitor is nearly silent, and has to check the server before it is used again.
    /// That is also so after the process has stood still.
    awake_until: AtomicU64,
    watched_until: AtomicU64,
    introduced_at: AtomicU64,
    /// Whether a call waits for that check.
    pub is_requested: AtomicBool,
    /// The server's clock less the system's, in microseconds.
    offset: AtomicI64,
    /// Until when its announcements are known to have arrived.
    pub heard: Mutex<Option<Tick>>,
    /// When it last answered a heartbeat, on the system's clock. `None` until it has been up.
    pub last_seen: Mutex<Option<Duration>>,
    pub pipelines: ArcSwap<Vec<(PipelineId, Arc<Inbox>)>>,
    /// The monitor's connection, for the commands that have no key.
    pub control: Mutex<Option<Control>>,
}

impl Status {
    pub fn new(address: Address, owned: SlotSet) -> Self {
        Self {
            address,
            state: STARTING.into(),
            slots: Mutex::default(),
            owned: ArcSwap::from_pointee(owned),
            identity: Mutex::default(),
            check_now: Notify::new(),
            awake_until: 0.into(),
            watched_until: 0.into(),
            introduced_at: Tick::MAX.into(),
            is_requested: false.into(),
            offset: 0.into(),
            heard: Mutex::default(),
            last_seen: Mutex::default(),
            pipelines: ArcSwap::default(),
            control: Mutex::default(),
        }
    }

    pub fn generation(&self) -> Option<Generation> {
        Some(self.state.load(SeqCst)).filter(|state| ![STARTING, DOWN].contains(state))
    }

    pub fn is_starting(&self) -> bool {
        self.state.load(SeqCst) == STARTING
    }

    /// False if that changes nothing.
    pub fn set(&self, state: State) -> bool {
        let state = match state {
            State::Starting => STARTING,
            State::Up(generation) => generation,
            State::Down => DOWN,
        };
        self.state.swap(state, SeqCst) != state
    }

    /// Marks the node as down. False if that generation had ended already.
    pub fn end(&self, generation: Generation) -> bool {
        self.state.compare_exchange(generation, DOWN, SeqCst, SeqCst).is_ok()
    }

    pub fn is_awake(&self) -> bool {
        Clock::system().tick() < self.awake_until.load(Relaxed)
    }

    /// Whether a failure has to be noticed without waiting for the next call.
    pub fn is_watched(&self) -> bool {
        self.is_awake() || Clock::system().tick() < self.watched_until.load(Relaxed)
    }

    pub fn note_delete(&self) {
        self.watched_until.store(Clock::system().tick() + ticks(AFTER_A_DELETE), Relaxed);
    }

    pub fn note_primary(&self) {
        self.introduced_at.fetch_min(Clock::system().tick() + ticks(INTRODUCTION), Relaxed);
    }

    /// Whether it has been a primary for so long that every listener is subscribed to it.
    pub fn is_introduced(&self) -> bool {
        self.introduced_at.load(Relaxed) <= Clock::system().tick()
    }

    /// For the monitor, which has found the server fit at that time.
    pub fn wake(&self, checked: Tick) {
        self.awake_until.fetch_max(checked + ticks(AWAKE), Relaxed);
    }

    /// Notes a use. False if that has to wait for the monitor, which is told.
    #[inline]
    pub fn keep_awake(&self) -> bool {
        let (now, until) = (Clock::system().tick(), self.awake_until.load(Relaxed));
        if now >= until {
            if !self.is_requested.swap(true, SeqCst) {
                self.check_now.notify_one();
            }
            return false;
        }
        // Written seldom, since every call reads it.
        if until - now < ticks(AWAKE) * 3 / 4 {
            self.wake(now);
        }
        true
    }

    /// The server's time, as our monotonic clock extends its last reading.
    pub fn now(&self) -> Millis {
        ((self.offset.load(Relaxed) + micros(Clock::system().now())) / 1000) as Millis
    }

    /// Moves the estimate only as far as a reading taken between `asked` and now demands.
    pub fn set_clock(&self, server_micros: i64, asked: Duration) {
        let (least, most) =
            (server_micros - micros(Clock::system().now()), server_micros - micros(asked));
        self.offset.store(self.offset.load(Relaxed).clamp(least, most), Relaxed);
    }
}

fn micros(time: Duration) -> i64 {
    time.as_micros() as i64
}
