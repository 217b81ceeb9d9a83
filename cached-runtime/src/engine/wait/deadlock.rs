//! Ends a wait that is part of a cycle.
//!
//! A body holds its keys and its permit while its cached calls wait for others. So two bodies can
//! wait for each other although their data has no cycle, as batches do that need each other's ids.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use crate::engine::call::held_resources::HeldResources;
use crate::engine::call::state::Call;
use crate::engine::singleflight::wait_graph::{Blocker, Owner};
use crate::entry::Millis;
use crate::key::Name;
use crate::store::{Answer, Op};

/// Most waits for a lock are over by then, and cost the store nothing more.
const FIRST_SEARCH: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(320);
/// How long the store shows a wait that is not repeated.
const WAIT_TTL: Millis = 1000;

#[derive(PartialEq)]
pub(crate) enum WaitEnd {
    Over,
    TimedOut,
    Deadlocked,
}

/// Runs `wait`, which is for `blockers`, for at most `limit`.
pub(crate) async fn wait_for(
    held_resources: &HeldResources,
    blockers: impl IntoIterator<Item = Blocker>,
    limit: Duration,
    wait: impl Future<Output = ()>,
) -> WaitEnd {
    let (call, owner) = (&*held_resources.call, held_resources.owner);
    let is_waited_for = call.enclosing_loads().next().is_some() || held_resources.is_holding();
    let edges = is_waited_for.then(|| {
        let around = call.enclosing_loads().map(|load| (load.owner, Blocker::Local(owner)));
        let own = blockers.into_iter().map(|blocker| (owner, blocker));
        call.engine().wait_graph.add(around.chain(own))
    });
    tokio::select! {
        biased;
        ended = call.engine().clock.within(limit, wait) => {
            ended.map_or(WaitEnd::TimedOut, |()| WaitEnd::Over)
        }
        () = detect_cycle(held_resources), if edges.is_some() => WaitEnd::Deadlocked,
    }
}

/// The call that closes a cycle inside the process finds it at once. One that leads through other
/// processes has a lock in it, and is found by the calls that hold a lock up.
async fn detect_cycle(held_resources: &HeldResources) {
    let (call, engine) = (&*held_resources.call, held_resources.call.engine());
    if engine.wait_graph.locks_ahead_of(held_resources.owner).is_none() {
        return;
    }
    let around = call.enclosing_loads().filter(|load| load.has_lock && load.engine == engine.id);
    let own = (held_resources.has_asked_for_lock() && call.keys.len() > 1)
        .then_some(held_resources.owner);
    let held_up: Vec<Owner> = around.map(|load| load.owner).chain(own).collect();
    if held_up.is_empty() {
        return pending().await;
    }
    let mut pause = FIRST_SEARCH;
    loop {
        engine.clock.sleep(pause).await;
        pause = MAX_PAUSE.min(2 * pause);
        let Some(ahead) = engine.wait_graph.locks_ahead_of(held_resources.owner) else { return };
        if !ahead.is_empty() && has_cycle_in_store(call, &held_up, ahead).await {
            return;
        }
    }
}

/// Records that the holders in `held_up` wait for those `ahead`, and then follows the waits that
/// others have recorded. So the last of a cycle to record its wait finds all the rest.
async fn has_cycle_in_store(call: &Call, held_up: &[Owner], mut ahead: Vec<Owner>) -> bool {
    let (store, space) = (&call.engine().store, &call.cache.space);
    let record = |waiter: Owner| {
        ahead.iter().map(move |holder| {
            (
                space.waits_of(waiter),
                Op::AddMember { member: holder.to_string().into(), ttl: WAIT_TTL },
            )
        })
    };
    store.send(held_up.iter().copied().flat_map(record).collect()).await;
    let mut seen: HashSet<Owner> = ahead.iter().copied().collect();
    while !ahead.is_empty() {
        let names: Vec<Name> = ahead.drain(..).map(|holder| space.waits_of(holder)).collect();
        for reply in &*store.each(&names, || Op::Members).await {
            let Ok(Answer::Names(holders)) = reply else { continue };
            let holders = holders.iter().filter_map(|holder| holder.parse::<Owner>().ok());
            ahead.extend(holders.filter(|holder| seen.insert(*holder)));
        }
        if ahead.iter().any(|holder| held_up.contains(holder)) {
            return true;
        }
    }
    false
}
