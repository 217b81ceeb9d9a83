//! What a call does with its misses: share another caller's load, wait, or claim them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::deadlock::{self, WaitEnd};
use crate::clock::MAX_DURATION;
use crate::engine::call::held_resources::HeldResources;
use crate::engine::call::state::Call;
use crate::engine::call::watchdog::Watched;
use crate::engine::claim::claims::{Attempt, Claims, Urgency};
use crate::engine::load::background::Background;
use crate::engine::load::body::Load;
use crate::engine::load::running::{LoadParts, Running};
use crate::engine::model::dependencies::Provenance;
use crate::engine::model::origin::instances_match;
use crate::engine::model::outcome::{Outcome, Outcomes};
use crate::engine::read::misses::{Miss, Misses};
use crate::engine::singleflight::flights::{FlightResult, Follower, Joiner, Role};
use crate::engine::singleflight::permits::Permits;
use crate::engine::singleflight::wait_graph::Blocker;
use crate::entry::Head;
use crate::key::Name;
use crate::random;
use crate::stats::Count;

/// Waiters are woken by a message. This is for the message that is lost.
const SLOW_POLL: Duration = Duration::from_millis(500);
/// For a store that may not send messages.
const FAST_POLL: Duration = Duration::from_millis(60);

/// One failure may pass, so one more load is shared. After that, waiting would only be a convoy.
const MAX_FAILURES: u8 = 2;
/// A lock that changes hands and leaves no value makes a convoy of the processes.
const MAX_HANDOVERS: u8 = 2;
/// Batches that sort out their locks hand them over too, but more quickly than this.
const MIN_CONVOY: Duration = Duration::from_millis(50);

/// What the caller has to do next.
pub enum Step {
    /// Return these.
    Done(Outcomes),
    /// Run the body.
    Load(Load),
    /// Run the body on owned arguments, so that it can go on without the caller.
    Background(Background),
}

impl Step {
    /// For a call that has no background options, and no answer.
    pub fn into_load(self) -> Load {
        match self {
            Self::Load(load) => load,
            Self::Done(_) | Self::Background(_) => unreachable!("the caller handles these steps"),
        }
    }
}

/// A call that has misses. Those that it has claimed while it waits for others are in `claims`.
pub(crate) struct Waiter {
    call: Arc<Call>,
    claims: Claims,
    misses: Misses,
    /// How many loads had been started when the call began.
    began: u64,
    waiting_since: Option<Duration>,
    wait_state: WaitState,
    has_waited_for_lock: bool,
    skips_lock: bool,
    skips_permit: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum WaitState {
    Waiting,
    /// `wait` has passed, so it takes no lock and shares only with callers like itself.
    TimedOut,
    /// It waits for no more loads: those so far have brought it nothing, or would never end.
    Uncoalesced,
}

enum Next {
    Load,
    Refresh,
    ReadAgain,
}

impl Waiter {
    pub fn new(misses: Misses, held_resources: Arc<Watched>, began: u64) -> Box<Self> {
        Box::new(Self {
            call: misses.call.clone(),
            claims: Claims::new(misses.call.clone(), held_resources),
            misses,
            began,
            waiting_since: None,
            wait_state: WaitState::Waiting,
            has_waited_for_lock: false,
            skips_lock: false,
            skips_permit: false,
        })
    }

    pub async fn run(mut self: Box<Self>, mut has_read: bool) -> Step {
        if self.call.filter.is_some() {
            Box::pin(self.misses.ask_filter()).await;
        }
        while !self.is_answered() {
            match self.take_turn(has_read).await {
                _ if self.is_answered() => break,
                Next::Load => return self.start_load().await,
                Next::Refresh => {
                    return Step::Background(Background::refresh(
                        self.misses,
                        self.claims.held_resources.clone(),
                    ));
                }
                Next::ReadAgain => Box::pin(self.misses.read_again()).await,
            }
            has_read = true;
        }
        Step::Done(self.misses.outcomes)
    }

    fn is_answered(&self) -> bool {
        self.misses.list.is_empty() && self.claims.keys.is_empty()
    }

    async fn take_turn(&mut self, has_read: bool) -> Next {
        if self.wait_state != WaitState::Uncoalesced
            && self.misses.list.iter().any(|miss| miss.failures >= MAX_FAILURES)
        {
            Box::pin(self.stop_coalescing()).await;
        }
        self.misses
            .list
            .iter_mut()
            .for_each(|miss| _ = miss.leader.take_if(|leader| leader.is_forfeited()));
        let is_overdue = self.wait_state >= WaitState::TimedOut;
        // The permit comes before the flight, so that nobody waits for a leader that has none.
        let permits =
            (!self.skips_permit).then(|| self.claims.held_resources.missing_permit()).flatten();

        if self.wait_state != WaitState::Uncoalesced {
            match self.join(&Joiner {
                owner: self.claims.held_resources.owner,
                began: self.began,
                is_overdue,
                has_read,
                may_lead: permits.is_none(),
            }) {
                Role::Lead(leaders) => {
                    self.claims.held_resources.note_flight();
                    leaders.into_iter().for_each(|(position, leader)| {
                        self.misses.list[position].leader = Some(leader)
                    });
                }
                Role::Follow(followers) => {
                    self.claims.held_resources.give_up_permit();
                    Box::pin(self.follow(followers)).await;
                    return Next::ReadAgain;
                }
                Role::ReadAgain => return Next::ReadAgain,
            }
        }
        if let Some(permits) = permits {
            Box::pin(self.wait_for_permit(permits)).await;
            return Next::ReadAgain;
        }
        let can_be_served =
            self.claims.keys.is_empty() && self.misses.list.iter().all(Miss::is_refresh);
        if self.call.policy.loads_in_background && can_be_served {
            return Next::Refresh;
        }
        let urgency =
            if is_overdue || self.skips_lock { Urgency::TimedOut } else { Urgency::Normal };
        match self.claims.claim(&mut self.misses, urgency).await {
            Attempt::Done => return Next::Load,
            Attempt::Conflict => {}
            Attempt::Locked(index, lease_left, head) => {
                Box::pin(self.wait_for_lock(index, lease_left, head)).await
            }
        }
        Next::ReadAgain
    }

    /// The roles are numbered by their places in the list of misses.
    fn join(&self, joiner: &Joiner) -> Role {
        let call = &*self.call;
        // Waiting for a key that a body around this call is loading would never end.
        let is_own = |key: &Name| {
            call.enclosing_loads()
                .any(|load| load.engine == call.engine().id && load.keys.binary_search(key).is_ok())
        };
        let unled = self
            .misses
            .list
            .iter()
            .enumerate()
            .filter(|(_, miss)| miss.leader.is_none() && !miss.is_written);
        let keys = unled.map(|(position, miss)| {
            (position, &call.keys[miss.index].name, miss.observed.as_ref())
        });
        let keys: SmallVec<_, 1> = keys.filter(|(_, key, _)| !is_own(key)).collect();
        let is_unchanged = |position: usize, seen| {
            let key = &call.keys[self.misses.list[position].index];
            call.engine().tier.changes.unchanged(seen, key.names())
        };
        call.engine().flights.join(joiner, &keys, is_unchanged)
    }

    async fn start_load(mut self: Box<Self>) -> Step {
        if self.claims.keys.iter().any(|claimed| claimed.miss.failures >= MAX_FAILURES) {
            self.claims.keys.iter_mut().for_each(|claimed| step_down(&mut claimed.miss));
        }
        if self.claims.keys.iter().any(|claimed| claimed.fence.is_none()) {
            // A load without a fence can be shared only by calls that began before it. Those that
            // are ready to run get that chance.
            crate::clock::yield_now().await;
        }
        let soft_timeout = self.soft_timeout();
        let outcomes = std::mem::take(&mut self.misses.outcomes);
        let load = Running::start(self.claims, LoadParts { outcomes, ..LoadParts::default() });
        if soft_timeout.is_some() || (self.call.policy.loads_in_background && load.is_fenced()) {
            Step::Background(Background::load(load, soft_timeout))
        } else {
            Step::Load(load.into())
        }
    }

    async fn follow(&mut self, mut followers: Vec<(usize, Follower)>) {
        followers.retain(|(position, _)| !self.misses.list[*position].need_not_wait());
        followers
            .iter_mut()
            .for_each(|(position, _)| *position = self.misses.list[*position].index);
        followers.sort_unstable_by_key(|(index, _)| *index);
        self.misses.serve_old_where(Miss::need_not_wait);
        self.misses.count_unserved();
        // An overdue call waits for a load that is as good as its own, so without a limit.
        let limit =
            if self.wait_state == WaitState::Waiting { self.time_left() } else { MAX_DURATION };
        if self.wait_state == WaitState::TimedOut {
            self.wait_state = WaitState::Uncoalesced;
        }
        let all_ended = async {
            for (_, follower) in &followers {
                follower.ended().await;
            }
        };
        let leaders: Vec<_> =
            followers.iter().map(|(_, follower)| Blocker::Local(follower.leader())).collect();
        let end = deadlock::wait_for(&self.claims.held_resources, leaders, limit, all_ended).await;

        let (call, Misses { list, outcomes, .. }) = (&*self.call, &mut self.misses);
        let mut has_failed = false;
        list.retain_mut(|miss| {
            let position = followers.binary_search_by_key(&miss.index, |(index, _)| *index).ok();
            let Some((_, follower)) = position.map(|position| &followers[position]) else {
                return true;
            };
            if let Some(failures) = follower.failures() {
                miss.failures = failures.max(miss.failures.saturating_add(1));
                miss.failed_leader = follower.leader();
            }
            let Some(result) = follower
                .result()
                .filter(|result| has_our_types(call, result) && has_our_tags(call, miss, result))
            else {
                return true;
            };
            if may_be_written(call, result) {
                miss.is_written = true;
                return true;
            }
            call.counters.bump(Count::SharedLoads);
            call.trace("shared", None);
            call.record_dependency(&result.provenance);
            has_failed |= matches!(result.outcome, Outcome::Error(_));
            outcomes[miss.index] = result.outcome.duplicate();
            false
        });
        if has_failed {
            // An error is the result of the whole call, so nothing is left to load.
            self.claims.give_back(&mut self.misses, |_| true).await;
            self.misses.list.clear();
        } else if end == WaitEnd::TimedOut {
            self.time_out().await;
        } else if end == WaitEnd::Deadlocked {
            self.stop_coalescing().await;
        }
    }

    async fn wait_for_permit(&mut self, permits: Permits) {
        self.misses.serve_old_where(Miss::need_not_wait);
        self.misses.count_unserved();
        if self.is_answered() {
            return;
        }
        // An outermost call queues for as long as it takes: the limit is the point.
        let has_limit = self.call.enclosing_load().is_some() || self.soft_timeout().is_some();
        let limit = if has_limit { self.time_left() } else { MAX_DURATION };
        match wait_for_permit(&self.claims.held_resources, permits, limit).await {
            WaitEnd::Over => {}
            WaitEnd::TimedOut => self.time_out().await,
            WaitEnd::Deadlocked => self.skips_permit = true,
        }
    }

    async fn wait_for_lock(&mut self, index: usize, lease_left: Duration, head: Head) {
        self.misses.count_unserved();
        if !std::mem::replace(&mut self.has_waited_for_lock, true) {
            self.call.counters.bump(Count::LockWaits);
        }
        let poll =
            if self.call.engine().store.health().lacks_pub_sub { FAST_POLL } else { SLOW_POLL };
        let poll =
            poll.mul_f64(0.5 + random::fraction() / 2.0).min(lease_left + Duration::from_millis(1));
        let (left, waited) = (self.time_left(), self.waited());
        let Some(miss) = self.misses.list.iter_mut().find(|miss| miss.index == index) else {
            return;
        };
        self.skips_lock = miss.handovers >= MAX_HANDOVERS && waited >= MIN_CONVOY;
        if self.skips_lock || miss.failures >= MAX_FAILURES {
            return;
        }
        miss.awaited = Some(head.into());
        let Some(leader) = &miss.leader else { return };
        let (held_resources, holder) = (&self.claims.held_resources, [Blocker::Lock(head.owner)]);
        match deadlock::wait_for(held_resources, holder, poll.min(left), leader.unlocked()).await {
            WaitEnd::TimedOut if left <= poll => self.time_out().await,
            WaitEnd::Deadlocked => self.stop_coalescing().await,
            WaitEnd::Over | WaitEnd::TimedOut => {}
        }
    }

    async fn stop_coalescing(&mut self) {
        self.wait_state = WaitState::Uncoalesced;
        self.claims.give_back(&mut self.misses, |_| true).await;
        self.misses.list.iter_mut().for_each(step_down);
    }

    fn waited(&self) -> Duration {
        self.waiting_since.map_or(Duration::ZERO, |since| self.call.engine().clock.now() - since)
    }

    fn time_left(&mut self) -> Duration {
        let now = self.call.engine().clock.now();
        let left =
            self.call.policy.wait.saturating_sub(now - *self.waiting_since.get_or_insert(now));
        self.soft_timeout().map_or(left, |soft| soft.min(left))
    }

    /// What is left of `soft_timeout`, if there are old values to fall back on.
    fn soft_timeout(&self) -> Option<Duration> {
        let limit = self.call.policy.soft_timeout?;

        let claimed = self.claims.keys.iter().map(|claimed| &claimed.miss);
        self.misses
            .list
            .iter()
            .chain(claimed)
            .all(|miss| miss.old.is_some())
            .then(|| limit.saturating_sub(self.waited()))
    }

    async fn time_out(&mut self) {
        let has_fallback = self.soft_timeout().is_some();
        self.claims.give_back(&mut self.misses, |_| true).await;
        if has_fallback {
            // They may have been invalidated during the wait.
            self.misses.read_again().await;
            return self.misses.serve_old_where(|_| true);
        }
        self.call.counters.bump(Count::WaitTimeouts);
        self.skips_permit = self.call.enclosing_load().is_some();
        if self.wait_state == WaitState::Waiting {
            self.wait_state = WaitState::TimedOut;
        }
        self.misses.list.iter_mut().for_each(|miss| miss.leader = None);
    }
}

/// Ends the key's flight. Its followers go alone too if its loads keep failing.
fn step_down(miss: &mut Miss) {
    if miss.failures >= MAX_FAILURES {
        miss.send_followers_away();
    }
    miss.leader = None;
}

fn has_our_types(call: &Call, result: &FlightResult) -> bool {
    let is_our_type = match &result.outcome {
        Outcome::Value(value) => (**value).type_of() == call.types.value.id,
        Outcome::Absent => call.types.optional,
        Outcome::Error(error) => Some((**error).type_of()) == call.types.error,
    };
    is_our_type && instances_match(result.instance, call.instance)
}

/// Whether the result may be built from what a writer around the call is going to invalidate.
fn may_be_written(call: &Call, result: &FlightResult) -> bool {
    let Provenance { own, inherited, .. } = &result.provenance;
    call.has_pending_writes()
        && [own].into_iter().chain(inherited.as_deref()).any(|dependencies| {
            dependencies.is_broken || call.is_written(dependencies.names().map(|name| &**name))
        })
}

/// Another function may load the same key without one of this one's tags, and a dependent would
/// then miss that tag's invalidation.
fn has_our_tags(call: &Call, miss: &Miss, result: &FlightResult) -> bool {
    let own = &result.provenance.own;
    !call.is_tracked() || own.is_broken || {
        let names: HashSet<&Name> = own.names().collect();
        call.keys[miss.index].tags.iter().all(|tag| names.contains(tag))
    }
}

pub(crate) async fn wait_for_permit(
    held_resources: &HeldResources,
    permits: Permits,
    limit: Duration,
) -> WaitEnd {
    let holders = [Blocker::Local(permits.owner)];
    let end =
        deadlock::wait_for(held_resources, holders, limit, held_resources.acquire_permit(permits))
            .await;
    if end != WaitEnd::Over {
        held_resources.give_up_permit();
    }
    end
}
