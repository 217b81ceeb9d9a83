//! A load that has made its claim: the context that its body runs in, and its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::engine::call::active_load::ActiveLoad;
use crate::engine::call::audit::Audit;
use crate::engine::call::context::Context;
use crate::engine::call::state::Call;
use crate::engine::claim::claims::{Claimed, Claims};
use crate::engine::fill::entry_draft::Ending;
use crate::engine::fill::large_values;
use crate::engine::fill::loaded::Loaded;
use crate::engine::fill::write::Fill;
use crate::engine::model::dependencies::{Dependencies, Provenance};
use crate::engine::model::outcome::{Outcome, Outcomes};
use crate::engine::read::misses::{Misses, serve};
use crate::engine::services::log_tails::Following;
use crate::engine::singleflight::flights::FlightResult;

use crate::codec::{Boxed, Encoded, Unstorable};
use crate::engine::call::versions::paired;
use crate::engine::call::watchdog::Watched;
use crate::engine::fill::replacement::Replacement;
use crate::engine::model::policy::{Freshness, Ttls};
use crate::entry::Content;
use crate::stats::Count;
use crate::store::Op;

/// Dropping it frees the lock and hands the load to a waiter.
pub(crate) struct Running {
    claims: Claims,
    replacement: Option<Box<Replacement>>,
    /// Those of the keys that need no load are in place.
    outcomes: Outcomes,
    /// `None` where the body runs as if it had no attribute.
    active: Option<Arc<ActiveLoad>>,
    context: Arc<Context>,
    pub ttls: Ttls,
    timer: Timer,
    _following: Option<Following>,
}

/// Times the body, and holds its permit for as long. A body that never returns counts as failed.
struct Timer {
    /// `None` for what the statistics do not count as a load.
    call: Option<Arc<Call>>,
    started: Duration,
    held_resources: Arc<Watched>,
    took: Option<Duration>,
}

/// What the engine may do with the body's error.
#[derive(Default)]
pub struct Failure {
    /// A clone for the callers that waited.
    pub shared: Option<Boxed>,
    /// Its bytes, under `error_ttl`.
    pub encoded: Option<Encoded>,
    /// Whether `stale_if_error` and `error_ttl` apply to it.
    pub is_transient: bool,
}

/// What a load is made of besides its claims.
#[derive(Default)]
pub(crate) struct LoadParts {
    pub outcomes: Outcomes,
    pub replacement: Option<Box<Replacement>>,
    /// Whether the call leaves the cache alone.
    pub is_uncached: bool,
    /// Set if `outcomes` are hits, which the caller gets whatever the body does.
    pub audit: Option<Arc<Audit>>,
    /// Of a body that has begun before the claim, and for how long it has run.
    pub active: Option<Arc<ActiveLoad>>,
    pub took: Duration,
}

impl Running {
    pub fn start(mut claims: Claims, parts: LoadParts) -> Box<Self> {
        let LoadParts { outcomes, replacement, is_uncached, audit, active, took } = parts;
        let call = claims.call.clone();
        claims.keys.sort_unstable_by_key(|claimed| claimed.miss.index);
        let is_tracked = !is_uncached || call.dependent.is_some() || audit.is_some();
        let active = active.or_else(|| {
            is_tracked.then(|| {
                let filled = claims.keys.iter().filter(|_| !is_uncached);
                let mut keys: Vec<_> =
                    filled.map(|claimed| call.keys[claimed.miss.index].name.clone()).collect();
                keys.sort_unstable();
                Arc::new(ActiveLoad {
                    has_lock: claims.may_hold_lock(),
                    function: (!is_uncached || audit.is_some()).then_some(call.origin.function),
                    keys,
                    reload: replacement.as_ref().and_then(|replacement| replacement.reload.clone()),
                    audit,
                    ..call.new_load(claims.held_resources.owner)
                })
            })
        });
        claims.renew_until_dropped(active.clone());
        for claimed in &claims.keys {
            claimed.miss.leader.iter().for_each(|leader| leader.start(claimed.validators()));
            call.counters.add(Count::EarlyRefreshes, claimed.miss.is_refresh().into());
        }
        let is_counted =
            !is_uncached && replacement.as_ref().is_none_or(|replacement| !replacement.is_set);
        let logs = &claims.marks.logs;
        let _following = (!logs.is_empty()).then(|| call.engine().log_tails.follow(logs.clone()));
        let started = call.engine().clock.now().saturating_sub(took);
        let (held_resources, context) =
            (claims.held_resources.clone(), call.context_of_body(active.clone()));
        let timer = Timer { call: is_counted.then_some(call), started, held_resources, took: None };
        let ttls = Ttls::default();
        Box::new(Self { claims, replacement, outcomes, active, context, ttls, timer, _following })
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.claims.call
    }

    pub fn indices(&self) -> Vec<usize> {
        self.claims.keys.iter().map(|claimed| claimed.miss.index).collect()
    }

    /// Whether anything that is loaded could be stored.
    pub fn is_fenced(&self) -> bool {
        self.claims.keys.iter().any(|claimed| claimed.fence.is_some())
    }

    pub fn in_context<T>(&self, step: impl FnOnce() -> T) -> T {
        self.context.clone().resume(step)
    }

    /// `poll` says whether the body has to wait.
    pub fn poll_body(&self, waker: &Waker, poll: &mut dyn FnMut() -> bool) {
        self.claims.held_resources.watch_poll(waker, || self.in_context(poll));
    }

    /// Makes giving up count as a failed refresh.
    pub fn back_off_if_dropped(&mut self) {
        self.claims.backs_off = true;
    }

    /// A new read that settles for any valid value, in place of this load's.
    pub fn recovery(&self) -> impl Future<Output = Option<Outcomes>> + use<> {
        let outcomes = self.outcomes.iter().map(Outcome::duplicate).collect();
        let call = self.call().clone();
        Misses::recover(call.clone(), outcomes, self.indices()).inspect(move |outcomes| {
            if outcomes.is_some() {
                call.mark_answered();
            }
        })
    }

    pub fn fail_now(mut self: Box<Self>, shared: Option<Boxed>) -> Option<Outcomes> {
        let outcomes = self.handle_error(shared);
        self.call().mark_answered();
        outcomes
    }

    fn handle_error(&mut self, shared: Option<Boxed>) -> Option<Outcomes> {
        self.timer.stop(false);
        if self.audit().is_some() {
            return Some(std::mem::take(&mut self.outcomes));
        }
        let (call, dependencies) = (self.call().clone(), self.take_dependencies().0);
        let (now, shared) = (call.engine().clock.now(), shared.filter(|_| !self.is_private()));
        let Self { claims, outcomes, replacement, .. } = &mut *self;
        (claims.backs_off, claims.has_failed) = (true, shared.is_none());
        claims.abandon();
        if claims.keys.iter().all(|claimed| has_fresh_value(&call, claimed)) {
            for Claimed { miss, .. } in claims.keys.drain(..) {
                outcomes[miss.index] = serve(&call, miss.old?.hit, "hit");
            }
            return Some(std::mem::take(outcomes));
        }

        // A body may turn the error into a value of its own.
        let (is_checked, inherited) = (dependencies.are_empty(), Some(Arc::new(dependencies)));
        let (error, groups) =
            (shared.map(Outcome::Error), claims.marks.in_place_of_tags(&call, now));
        for Claimed { miss, versions, pending_commit, .. } in &mut claims.keys {
            let mut own = Dependencies::from_versions(
                versions.take().map(|versions| paired(&call.keys[miss.index].tags, &versions)),
            );
            own.deadline = pending_commit.deadline(now);
            own.extend(groups.clone());
            // The key's version is about to be deleted.
            own.is_broken |= replacement.is_some();
            let provenance =
                Provenance { own, inherited: inherited.clone(), expires: Duration::ZERO };
            call.record_dependency(&provenance);
            if let Some(error) = &error
                && let Some(leader) = miss.leader.take()
            {
                let instance = call.instance;
                leader.finish(|| FlightResult {
                    outcome: error.duplicate(),
                    instance,
                    provenance,
                    is_checked,
                });
            }
        }
        None
    }

    pub fn fail(mut self: Box<Self>, failure: Failure) -> BoxFuture<'static, Option<Outcomes>> {
        Box::pin(self.claims.held_resources.clone().watch(async move {
            if !failure.is_transient || self.audit().is_some() {
                self.forget_old_values().await;
                return self.fail_now(failure.shared);
            }
            self.timer.stop(false);
            if self.claims.keys.iter().all(|claimed| claimed.miss.old.is_some()) {
                // First, so that the read and the followers find the back-off.
                self.claims.backs_off = true;
                self.claims.release().await;
                if let Some(outcomes) = self.recovery().await {
                    return Some(outcomes);
                }
            }
            let Some(encoded) = failure.encoded else { return self.fail_now(failure.shared) };
            let mut loaded = Loaded::new(self.call());
            loaded.set(Content::Error, failure.shared.map(Outcome::Error), Some(encoded));
            self.fill(vec![loaded]).await;
            None
        }))
    }

    pub fn note_return(&mut self) {
        self.timer.stop(true);
    }

    pub fn discard_absences(call: &Call, loaded: &mut [Loaded]) {
        call.counters.unstorable(call.origin.function, Unstorable::Unasked);
        for absent in loaded.iter_mut().filter(|loaded| loaded.content == Content::Absent) {
            (absent.keep, absent.is_shareable) = (false, false);
        }
    }

    pub async fn write(mut self: Box<Self>, loaded: Loaded) -> bool {
        self.claims.held_resources.clone().watch(self.fill(vec![loaded])).await
    }

    pub fn finish(mut self: Box<Self>, loaded: Vec<Loaded>) -> BoxFuture<'static, Outcomes> {
        Box::pin(self.claims.held_resources.clone().watch(async move {
            match self.audit() {
                Some((_, true)) => {}
                Some((audit, false)) => audit.compare(self.call(), &loaded, &self.outcomes),
                None => _ = self.fill(loaded).await,
            }
            std::mem::take(&mut self.outcomes)
        }))
    }

    /// Also whether the body may differ from its hit by right.
    fn audit(&self) -> Option<(&Audit, bool)> {
        let active = self.active.as_ref()?;
        Some((active.audit.as_ref()?, active.has_untracked_call.load(SeqCst)))
    }

    fn take_dependencies(&self) -> (Dependencies, Option<Unstorable>) {
        self.active.as_ref().map(|active| active.take_dependencies()).unwrap_or_default()
    }

    fn is_private(&self) -> bool {
        self.claims.call.origin.is_shared
            && self.active.as_ref().is_some_and(|active| active.has_tenants_value.load(SeqCst))
    }

    /// The source has given an answer, such as "forbidden", that no old value may stand in for.
    async fn forget_old_values(&mut self) {
        let Claims { call, keys, .. } = &mut self.claims;
        let had_old = keys
            .iter_mut()
            .filter_map(|claimed| claimed.miss.old.take().map(|_| claimed.miss.index));
        let jobs: Vec<_> = had_old
            .map(|index| (call.keys[index].name.clone(), Op::Remove { version: None }))
            .collect();
        if !jobs.is_empty() {
            call.engine().store.send(jobs).await;
        }
    }

    /// A value without a codec may hold a task of the body, whose cached calls are still to come.
    fn check_running_tasks(&self) {
        let call = self.call();
        let Some(active) = self.active.as_ref().filter(|_| call.types.stays_in_process()) else {
            return;
        };
        if active.task_count.load(SeqCst) > 0 {
            active.refuse(Unstorable::RunningTask);
            if call.engine().is_partitioned() {
                active.note_tenants_value();
            }
        }
    }

    async fn fill(&mut self, mut loaded: Vec<Loaded>) -> bool {
        self.check_running_tasks();
        let (clock, took) = (self.claims.call.engine().clock, self.timer.took.unwrap_or_default());
        let ending = Ending {
            ttls: self.ttls,
            took,
            is_private: self.is_private(),
            tick: clock.tick(),
            now: clock.now(),
        };
        if loaded.iter().any(|loaded| loaded.encode_later.is_some()) {
            loaded = Box::pin(large_values::encode(&self.claims.call, loaded)).await;
        }
        let (dependencies, refusal) = self.take_dependencies();
        if let Some(reason) = refusal.filter(|_| self.is_fenced() && !ending.is_private) {
            self.call().counters.unstorable(self.call().origin.function, reason);
            loaded.iter_mut().for_each(|loaded| loaded.keep = false);
        }
        let fill = Fill::new(&mut self.claims, loaded, ending, dependencies);
        let is_stored = fill.run(self.replacement.take(), &mut self.outcomes).await;
        self.call().mark_answered();
        is_stored
    }
}

/// Whether an early refresh has a value to fall back on, of whose end this process has not heard.
fn has_fresh_value(call: &Call, claimed: &Claimed) -> bool {
    let engine = call.engine();
    claimed.miss.old.as_ref().is_some_and(|old| {
        let names = [&call.keys[claimed.miss.index].name].into_iter().chain(&old.versions);
        old.freshness == Freshness::Due
            && engine.clock.now() < old.expires
            && engine.tier.changes.unchanged(old.snapshot.changes, names.map(|name| &**name))
    })
}

impl Timer {
    fn stop(&mut self, has_succeeded: bool) {
        self.held_resources.give_up_permit();
        let Some(call) = self.call.take() else { return };
        let took = *self.took.insert(call.engine().clock.now() - self.started);
        if call.engine().properties.is_embedded {
            call.counters.note_load_time(took);
        }
        note_load(&call, took, has_succeeded);
    }
}

pub(crate) fn note_load(call: &Call, took: Duration, has_succeeded: bool) {
    call.counters.loaded(took);
    if !has_succeeded {
        call.counters.bump(Count::FailedLoads);
    }
    let (template, outcome) =
        (call.origin.template.text, if has_succeeded { "loaded" } else { "failed" });
    tracing::debug!(template, outcome, load_us = took.as_micros() as u64, "cache call");
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.stop(false);
    }
}
