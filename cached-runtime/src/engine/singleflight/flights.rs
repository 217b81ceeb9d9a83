//! Single flight: the loads under way in this process, and who may share them.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, SetOnce};

use super::wait_graph::Owner;
use crate::engine::model::dependencies::Provenance;
use crate::engine::model::observed::{Observed, Validators};
use crate::engine::model::outcome::Outcome;
use crate::key::Name;
use crate::local::ChangeCount;

#[derive(Default)]
pub(crate) struct Flights {
    table: Mutex<Table>,
    loads_started: AtomicU64,
}

type FlightsByKey = HashMap<Name, Arc<Flight>, foldhash::fast::RandomState>;

#[derive(Default)]
struct Table {
    flights: FlightsByKey,
    /// No more than there are threads.
    quick: Vec<QuickFlight>,
}

/// That of a quick load. It becomes a [`Flight`] once anyone else has an interest in it.
struct QuickFlight {
    key: Name,
    owner: Owner,
    start: QuickStart,
    flight: Option<Arc<Flight>>,
}

#[derive(Clone, Copy)]
struct QuickStart {
    number: u64,
    /// While its key has not changed since then, no write has overtaken the load.
    seen: ChangeCount,
}

struct Flight {
    /// The table that it is in until its [`Leader`] is gone.
    flights: Arc<Flights>,
    key: Name,
    /// Of its leader.
    owner: Owner,
    /// Whether its leader has run out of `wait`, and so takes no lock.
    is_overdue: bool,
    /// If its load began before its claim.
    quick_start: Option<QuickStart>,
    start: OnceLock<Start>,
    /// Set before the load's result tags and dependencies are checked. That check says nothing
    /// about the writes that a later caller must see.
    is_closed: AtomicBool,
    unlocked: Notify,
    end: SetOnce<End>,
}

enum End {
    Shared(FlightResult),
    /// It has nothing to share, as with an error that is not `Clone`. Nor had the loads just before
    /// it: this many in all.
    Failed(u8),
    Abandoned,
}

struct Start {
    number: u64,
    validators: Option<Validators>,
}

pub(crate) struct FlightResult {
    pub outcome: Outcome,
    pub instance: u64,
    pub provenance: Provenance,
    /// False if it has result tags or dependencies that were not found unchanged after the load.
    pub is_checked: bool,
}

/// On what condition a follower may take a flight's result.
#[derive(Clone, Copy, PartialEq)]
enum JoinCondition {
    /// The load began after the call, so it has seen every write that the caller must see.
    BeganLater,
    /// The caller has itself seen the load's validators still in place.
    SameValidators,
    /// None: it waits, so as not to add a load, and then starts over.
    None,
    /// The load began while the caller's read was on its way, so that read shows nothing about it.
    ReadTooEarly,
}

/// A caller that wants some keys loaded.
pub(crate) struct Joiner {
    pub owner: Owner,
    /// How many loads had been started when its call began.
    pub began: u64,
    pub is_overdue: bool,
    pub has_read: bool,
    pub may_lead: bool,
}

/// Each is given with the number that the caller has for its key.
pub(crate) enum Role {
    Lead(SmallVec<(usize, Leader), 1>),
    Follow(Vec<(usize, Follower)>),
    ReadAgain,
}

impl Flights {
    pub fn loads_started(&self) -> u64 {
        self.loads_started.load(SeqCst)
    }

    pub fn unlocked(&self, name: &str) {
        if let Some(flight) = self.table.lock().flights.get(name) {
            flight.unlocked.notify_one();
        }
    }

    /// Ends the flights that `owner` leads, as if it had been dropped.
    pub fn abandon<'a>(&self, owner: Owner, keys: impl Iterator<Item = &'a Name>) {
        let mut guard = self.table.lock();
        let table = &mut guard.flights;
        let take = |key| {
            table.get(key).is_some_and(|flight| flight.owner == owner).then(|| table.remove(key))?
        };
        let flights: Vec<_> = keys.filter_map(take).collect();
        drop(guard);
        flights.iter().for_each(|flight| _ = flight.end.set(End::Abandoned));
    }

    /// False if the key has a flight.
    pub fn lead_quickly(&self, key: &Name, owner: Owner, seen: ChangeCount) -> bool {
        let mut table = self.table.lock();
        if table.flights.contains_key(key) || table.quick.iter().any(|quick| quick.key == *key) {
            return false;
        }
        let start = QuickStart { number: self.loads_started.fetch_add(1, SeqCst) + 1, seen };
        table.quick.push(QuickFlight { key: key.clone(), owner, start, flight: None });
        true
    }

    pub fn end_quickly(&self, owner: Owner) {
        let quick = self.table.lock().take_quick(owner);
        drop(quick.and_then(|quick| quick.flight).map(Leader::new));
    }

    /// Makes a quick flight like any other.
    pub fn slow_down(self: &Arc<Self>, owner: Owner) -> Option<Leader> {
        let mut table = self.table.lock();
        let mut quick = table.take_quick(owner)?;
        self.publish(&mut quick, &mut table.flights);
        quick.flight.map(Leader::new)
    }

    fn publish(self: &Arc<Self>, quick: &mut QuickFlight, flights: &mut FlightsByKey) {
        quick.flight.get_or_insert_with(|| {
            let flight = Flight {
                quick_start: Some(quick.start),
                ..self.new_flight(&quick.key, quick.owner)
            };
            flights.entry(quick.key.clone()).insert_entry(Arc::new(flight)).get().clone()
        });
    }

    fn new_flight(self: &Arc<Self>, key: &Name, owner: Owner) -> Flight {
        Flight {
            flights: self.clone(),
            key: key.clone(),
            owner,
            is_overdue: false,
            quick_start: None,
            start: OnceLock::new(),
            is_closed: false.into(),
            unlocked: Notify::new(),
            end: SetOnce::new(),
        }
    }

    /// Follows each flight that is in the way. Only if there is none does it lead, and then all of
    /// its keys at once: no caller leads one flight while it follows another.
    pub fn join(
        self: &Arc<Self>,
        joiner: &Joiner,
        keys: &[(usize, &Name, Option<&Observed>)],
        is_unchanged: impl Fn(usize, ChangeCount) -> bool,
    ) -> Role {
        let mut guard = self.table.lock();
        let Table { flights: table, quick } = &mut *guard;
        for quick in
            quick.iter_mut().filter(|quick| keys.iter().any(|(_, key, _)| **key == quick.key))
        {
            self.publish(quick, table);
        }
        let follow = |&(number, key, observed): &(usize, &Name, _)| {
            let flight = table.get(key)?;
            let join_condition =
                flight.join_condition(joiner, observed, |seen| is_unchanged(number, seen))?;
            Some((number, Follower { join_condition, flight: flight.clone() }))
        };
        let followers: Vec<_> = keys.iter().filter_map(follow).collect();
        if followers
            .iter()
            .any(|(_, follower)| follower.join_condition == JoinCondition::ReadTooEarly)
        {
            return Role::ReadAgain;
        }
        if !followers.is_empty() {
            return Role::Follow(followers);
        }
        let lead = |&(number, key, _): &(usize, &Name, _)| {
            let flight = Arc::new(Flight {
                is_overdue: joiner.is_overdue,
                ..self.new_flight(key, joiner.owner)
            });
            table.insert(key.clone(), flight.clone());
            (number, Leader::new(flight))
        };
        Role::Lead(keys.iter().filter(|_| joiner.may_lead).map(lead).collect())
    }
}

impl Table {
    fn take_quick(&mut self, owner: Owner) -> Option<QuickFlight> {
        let position = self.quick.iter().position(|quick| quick.owner == owner)?;
        Some(self.quick.swap_remove(position))
    }
}

impl Flight {
    /// `None` if the caller should lead a flight of its own instead.
    fn join_condition(
        &self,
        joiner: &Joiner,
        observed: Option<&Observed>,
        is_unchanged: impl Fn(ChangeCount) -> bool,
    ) -> Option<JoinCondition> {
        if !joiner.has_read {
            return Some(JoinCondition::ReadTooEarly);
        }
        let start = self.start.get();
        let number = self.quick_start.map(|quick| quick.number).or(start.map(|start| start.number));
        let began_earlier = number.is_some_and(|number| number <= joiner.began);
        if joiner.is_overdue {
            return (self.is_overdue && !began_earlier).then_some(JoinCondition::BeganLater);
        }
        if !began_earlier {
            return Some(JoinCondition::BeganLater);
        }
        let is_open = !self.is_closed.load(SeqCst);
        match (start.filter(|start| start.validators.is_some()), self.quick_start, observed) {
            (Some(start), _, Some(observed)) if observed.validators != start.validators => {
                (start.number > observed.loads_started).then_some(JoinCondition::ReadTooEarly)
            }
            (None, Some(quick), _) if !is_unchanged(quick.seen) => None,
            (Some(_), _, Some(_)) | (None, Some(_), Some(_)) if is_open => {
                Some(JoinCondition::SameValidators)
            }
            _ => Some(JoinCondition::None),
        }
    }
}

pub(crate) struct Follower {
    flight: Arc<Flight>,
    join_condition: JoinCondition,
}

impl Follower {
    pub async fn ended(&self) {
        self.flight.end.wait().await;
    }

    pub fn leader(&self) -> Owner {
        self.flight.owner
    }

    /// The flight's result, if it has one that is fresh enough for this caller.
    pub fn result(&self) -> Option<&FlightResult> {
        let End::Shared(result) = self.flight.end.get()? else { return None };
        let is_fresh = self.join_condition == JoinCondition::BeganLater
            || (self.join_condition == JoinCondition::SameValidators && result.is_checked);
        is_fresh.then_some(result)
    }

    /// How many loads in a row have had nothing to share, if the flight has ended so.
    pub fn failures(&self) -> Option<u8> {
        let End::Failed(failures) = self.flight.end.get()? else { return None };
        Some(*failures)
    }
}

/// The duty to load a key for the process. Dropping it sends the followers back to the start,
/// where one of them takes over.
pub(crate) struct Leader {
    flight: Arc<Flight>,
    has_left: bool,
}

impl Leader {
    fn new(flight: Arc<Flight>) -> Self {
        Self { flight, has_left: false }
    }

    pub async fn unlocked(&self) {
        self.flight.unlocked.notified().await;
    }

    pub fn start(&self, validators: Option<Validators>) {
        let number = self.flight.flights.loads_started.fetch_add(1, SeqCst) + 1;
        _ = self.flight.start.set(Start { number, validators });
    }

    pub fn close(&self) {
        self.flight.is_closed.store(true, SeqCst);
    }

    /// Whether the flight was taken from it.
    pub fn is_forfeited(&self) -> bool {
        self.flight.end.initialized()
    }

    pub fn has_followers(&self) -> bool {
        // The table has one reference, unless a newer flight has taken its place.
        Arc::strong_count(&self.flight) > 2
    }

    /// `result` is called only if anyone waits.
    pub fn finish(mut self, result: impl FnOnce() -> FlightResult) {
        self.leave_table();
        if Arc::strong_count(&self.flight) > 1 {
            _ = self.flight.end.set(End::Shared(result()));
        }
    }

    pub fn fail(mut self, failures: u8) {
        self.leave_table();
        _ = self.flight.end.set(End::Failed(failures));
    }

    fn leave_table(&mut self) {
        if std::mem::replace(&mut self.has_left, true) {
            return;
        }
        let table = &mut self.flight.flights.table.lock().flights;
        if table.get(&self.flight.key).is_some_and(|flight| Arc::ptr_eq(flight, &self.flight)) {
            table.remove(&self.flight.key);
        }
        if table.is_empty() {
            table.shrink_to(4096);
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.leave_table();
        _ = self.flight.end.set(End::Abandoned);
    }
}
