//! The one way into the engine: a call that is being described, and then looked up.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tracing::Instrument;

use super::call::active_load::Reload;
use super::call::audit::Audit;
use super::call::context::{Context, Mode};
use super::call::handle::Handle;
use super::call::state::{Call, CallKey};
use super::call::versions;
use super::call::watchdog::Watched;
use super::claim::claims::{Claims, Urgency};
use super::fill::replacement::Replacement;
use super::load::quick::QuickLoad;
use super::load::running::{LoadParts, Running};
use super::model::dependencies::Provenance;
use super::model::origin::Origin;
use super::model::outcome::Outcomes;
use super::model::policy::Policy;
use super::model::ready_or_boxed::ReadyOrBoxed;
use super::read::misses::{Miss, Misses};
use super::wait::waiter::{Step, Waiter, wait_for_permit};
use crate::clock::MAX_DURATION;
use crate::codec::{Types, Unstorable};
use crate::database::HandleState;
use crate::invalidation::{Pending, Target};
use crate::key::{Key, KeySpace, KeyWriter, Name};
use crate::store::layout::IdHash;

/// What the caller has come for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A value, for which it has a body to run.
    GetOrLoad,
    /// A value if there is one. A miss is answered with no outcomes.
    Get,
    /// To store a value that it has.
    Set,
}

/// A cached call that the local tier could not answer.
pub struct NewCall {
    /// Not shared until the lookup. It starts in its `Arc`, since it is large to move.
    call: Arc<Call>,
    purpose: Purpose,
    /// Whether it leaves the cache alone: by `when`, `bypass`, a transaction, a missing partition
    /// or a switch.
    is_uncached: bool,
    /// For a `set`, and under `refresh`.
    replacement: Option<Box<Replacement>>,
    /// The other spaces in which a replacement invalidates its keys, and those deletes. They come
    /// before the claim, since the new entry records the versions that they delete.
    alias_deletes: Option<Box<(Vec<KeySpace>, Pending)>>,
}

impl NewCall {
    pub(crate) fn new(
        cache: &Handle,
        context: Option<&Arc<Context>>,
        origin: Origin,
        types: Types,
        purpose: Purpose,
    ) -> Self {
        cache.note_partition();
        if !origin.is_shared && context.is_none_or(|context| context.cache.is_none()) {
            cache.engine.note_unscoped_call();
        }
        let (engine, cache) = (&cache.engine, cache.share());
        let counters = match cache {
            Cow::Borrowed(_) => {
                Cow::Borrowed(engine.counter_table.of_default_cache(origin.template))
            }
            Cow::Owned(_) => Cow::Owned(engine.counter_table.get_counters(origin.template)),
        };
        let is_on = origin.enabled && engine.properties.is_enabled;
        let mode = context.map(|context| &context.mode);
        let refresh = match mode {
            Some(Mode::Refresh(scope)) if is_on => Some(scope),
            _ => None,
        };
        let is_tenants = !origin.is_shared && engine.is_partitioned();
        if let Some(load) = context.and_then(|context| context.load.as_ref()).filter(|_| is_tenants)
        {
            load.note_tenants_value();
        }
        let lacks_partition = is_tenants && cache.space.is_root();
        if lacks_partition
            && is_on
            && purpose != Purpose::Get
            && !engine.warned_of_no_partition.swap(true, Relaxed)
        {
            tracing::warn!(
                function = origin.function,
                "this cache has tenants, so calls outside every partition are not cached: wrap a spawned task in `propagate`, or mark a value that is the same for all tenants as `shared`"
            );
        }
        if let HandleState::Unchecked(database_crate) = origin.handle_state
            && is_on
        {
            counters.count_unchecked_connection(origin.function, database_crate);
        }
        let has_transaction = |context: &Arc<Context>| {
            context.has_transaction_handle || context.open_transaction().is_some()
        };
        let is_in_transaction = !origin.is_external
            && (origin.handle_state.prevents_caching() || context.is_some_and(has_transaction));
        let is_uncached = !is_on
            || lacks_partition
            || is_in_transaction
            || matches!(mode, Some(Mode::Bypass))
            || counters.switched_off.load(Relaxed)
            || (purpose == Purpose::Get && refresh.is_some());
        let is_set = purpose == Purpose::Set;
        let replacement =
            (is_set || (refresh.is_some() && purpose == Purpose::GetOrLoad)).then(|| {
                let deletes = Context::invalidation(&cache);
                Box::new(Replacement { deletes, scope: refresh.cloned(), reload: None, is_set })
            });
        let (dependent, mut policy) =
            (context.and_then(|context| context.dependent()), Policy::DEFAULT);
        if let Some(load) = context.and_then(|context| context.load.as_ref())
            && dependent.is_none_or(|dependent| dependent.engine != engine.id)
        {
            load.note_untracked_call();
        }
        let dependent = dependent.filter(|_| !is_set);
        if let Some(dependent) = dependent.filter(|_| is_in_transaction && purpose != Purpose::Get)
        {
            // The snapshot may be older than the versions that this call is about to get.
            dependent.refuse(Unstorable::ReadInTransaction);
        }
        let alias_deletes = replacement.as_ref().and_then(|_| {
            // Each process has its `codec = none` entries in a partition inside the caller's space.
            let own_space = types.stays_in_process().then(|| cache.space.clone());
            let spaces = Vec::from_iter(own_space.into_iter().chain(cache.space.get_innermost()));
            (!spaces.is_empty()).then(|| Box::new((spaces, Context::invalidation(&cache))))
        });
        let mut cache = cache;
        if types.stays_in_process() {
            policy.local = MAX_DURATION;
            cache = Cow::Owned(cache.in_space(cache.space_for(&types).into_owned()));
        }
        let call = Arc::new(Call {
            cache,
            context: context.cloned(),
            counters,
            origin,
            instance: origin.instance_hash(&[]),
            types,
            policy,
            keys: SmallVec::new(),
            filter: None,
            dependent: dependent.cloned(),
            id: dependent.map_or(0, |dependent| dependent.begin_call()),
            audit: None,
            is_detached: false,
        });
        Self { call, purpose, is_uncached, replacement, alias_deletes }
    }

    /// Has the body run after a hit too, if the call `is_drawn` or inside an audit.
    pub(crate) fn audit_if(&mut self, is_drawn: bool) {
        if self.call.engine().settings.audit.is_on() && self.purpose == Purpose::GetOrLoad {
            self.call().audit = Audit::for_call(&self.call, is_drawn);
        }
    }

    fn call(&mut self) -> &mut Call {
        Arc::get_mut(&mut self.call).expect("only the lookup shares it")
    }

    /// The options that a read needs.
    pub fn policy(&mut self) -> &mut Policy {
        &mut self.call().policy
    }

    /// Leaves these types out of those that tell the function's instantiations apart.
    pub fn ignore_types(&mut self, names: &[&str]) {
        self.call().instance = self.call.origin.instance_hash(names);
    }

    pub(crate) fn types(&mut self) -> &mut Types {
        &mut self.call().types
    }

    pub(crate) fn expect_keys(&mut self, count: usize) {
        self.call().keys.reserve_exact(count);
    }

    /// Adds a key. `write` renders the text that `name` was made from.
    pub(crate) fn push(&mut self, name: &str, write: impl FnOnce(&mut KeyWriter)) {
        if let Some(replacement) = &mut self.replacement {
            let (space, rendered) = (&self.call.cache.space, KeyWriter::render(write));
            replacement.deletes.targets.extend(Target::key(
                space,
                self.call.origin.template,
                &rendered,
            ));
            if let Some((spaces, deletes)) = self.alias_deletes.as_deref_mut() {
                let get_targets = |space| Target::key(space, self.call.origin.template, &rendered);
                deletes.targets.extend(spaces.iter().flat_map(get_targets));
            }
        }
        self.call().keys.push(CallKey {
            name: name.into(),
            tags: Vec::new(),
            own_tags: 0,
            id: None,
        });
    }

    /// Adds a tag to the last key.
    pub fn tag(&mut self, tag: &dyn Key) {
        let name = self.call.cache.space.tag(|out| tag.write_key(out));
        if let Some(key) = self.call().keys.last_mut() {
            key.tags.push(name);
        }
    }

    /// Puts the last key behind a Bloom filter.
    pub(crate) fn set_id(&mut self, filter: impl FnOnce(&Handle) -> Name, id: IdHash) {
        let call = self.call();
        call.filter.get_or_insert_with(|| filter(&call.cache));
        if let Some(key) = call.keys.last_mut() {
            key.id = Some(id.into());
        }
    }

    /// Answers the call, or says what has to be loaded.
    pub fn lookup(mut self) -> ReadyOrBoxed<Step> {
        if self.call.has_aliases() || self.call.keys.iter().any(|key| !key.tags.is_empty()) {
            self.call().complete_tags();
        }
        if self.purpose == Purpose::Get {
            self.policy().xfetch = 0.0;
        }
        let Self { call, purpose, is_uncached, replacement, alias_deletes } = self;
        if !call.policy.local.is_zero() {
            call.engine().store.listen();
        }
        let span = tracing::debug_span!(
            "cache.lookup",
            template = call.origin.template.text,
            keys = call.keys.len()
        );

        let nested_call = call.dependent.is_some().then(|| call.clone());
        let step: BoxFuture<'static, Step> = match (purpose, replacement) {
            (Purpose::Get, _) => Box::pin(get(call, is_uncached)),
            (_, replacement) if is_uncached => Box::pin(load_uncached(call, replacement)),
            (_, Some(replacement)) => {
                let held_resources = Watched::new(call);
                Box::pin(held_resources.clone().watch(replace(held_resources, replacement)))
            }
            (_, None) if call.audit.is_some() => {
                Box::pin(get_or_load(call.clone()).map(|step| start_audit(call, step)))
            }
            (_, None) if span.is_disabled() => match QuickLoad::begin(call) {
                Ok(load) => return ReadyOrBoxed::ready(Step::Load(load.into())),
                Err(call) => Box::pin(get_or_load(call)),
            },
            (_, None) => Box::pin(get_or_load(call)),
        };
        let step = match alias_deletes {
            Some(alias_deletes) => Box::pin(alias_deletes.1.finish().then(|_| step)),
            None => step,
        };
        let step = match nested_call {
            Some(call) => Box::pin(step.inspect(move |step| {
                if matches!(step, Step::Done(_)) {
                    call.mark_answered();
                }
            })),
            None => step,
        };
        ReadyOrBoxed::later(if span.is_disabled() { step } else { Box::pin(step.instrument(span)) })
    }
}

fn all_keys(call: &Call) -> SmallVec<usize, 1> {
    (0..call.keys.len()).collect()
}

async fn get_or_load(call: Arc<Call>) -> Step {
    let (indices, mut began) = (all_keys(&call), call.engine().flights.loads_started());
    let (has_read, mut misses) = (!can_skip_read(&call), Misses::new(call, Vec::new()));
    if has_read {
        misses.read_first(&indices).await;
    } else {
        misses.list.push(Miss::unread(0, false));
    }
    if misses.list.is_empty() {
        return Step::Done(misses.outcomes);
    }
    if misses.call.is_tracked() {
        // A load that began before the key's version was made may be older than that version.
        began = misses.call.engine().flights.loads_started();
    }
    let held_resources = Watched::new(misses.call.clone());
    Box::pin(held_resources.clone().watch(Waiter::new(misses, held_resources, began).run(has_read)))
        .await
}

/// While a function's keys keep turning out absent, the claim stands in for the read, which saves a
/// round trip. If there is an entry after all, the claim changes nothing.
fn can_skip_read(call: &Call) -> bool {
    call.counters.is_cold()
        && call.keys.len() == 1
        && call.filter.is_none()
        && call.policy.max_loads.is_none()
        && call.dependent.is_none()
        && !call.has_pending_writes()
        && call.backlog().queued() == 0
}

async fn get(call: Arc<Call>, is_uncached: bool) -> Step {
    if is_uncached {
        if call.is_tracked() {
            let version = call.cache.space.version_of(&call.keys[0].name);
            call.record_versions(&versions::fetch(&call, &[version]).await);
        }
        call.record_dependency(&Provenance::default());
        return Step::Done(Outcomes::new());
    }
    let mut misses = Misses::new(call, Vec::new());
    misses.read_first(&[0]).await;
    if !misses.list.is_empty() {
        misses.count_unserved();
        misses.call.record_dependency(&Provenance::default());
        misses.outcomes.clear();
    }
    Step::Done(misses.outcomes)
}

async fn load_uncached(call: Arc<Call>, replacement: Option<Box<Replacement>>) -> Step {
    let outcomes = Misses::new(call.clone(), Vec::new()).outcomes;
    let parts = LoadParts { outcomes, replacement, is_uncached: true, ..LoadParts::default() };
    Step::Load(Running::start(Claims::without_fences(call).await, parts).into())
}

async fn replace(held_resources: Arc<Watched>, mut replacement: Box<Replacement>) -> Step {
    let call = held_resources.call.clone();
    let mut misses = Misses::new(call.clone(), Vec::new());
    let mut indices = all_keys(&call);
    if !replacement.is_set {
        let reloaded = read_reloaded(&mut misses, &mut replacement).await;
        indices.retain(|index| !reloaded.contains(index));
        replacement.spare(&reloaded.iter().map(|&index| &call.keys[index].name).collect());
    }
    if indices.is_empty() {
        replacement.deletes.targets.clear();
        return Step::Done(misses.outcomes);
    }
    if let Some(permits) = held_resources.missing_permit() {
        let limit = if call.enclosing_load().is_some() { call.policy.wait } else { MAX_DURATION };
        wait_for_permit(&held_resources, permits, limit).await;
    }
    misses.list = indices.into_iter().map(|index| Miss::unread(index, true)).collect();
    let mut claims = Claims::new(call, held_resources);
    claims.claim(&mut misses, Urgency::Replace).await;
    let parts = LoadParts {
        outcomes: misses.outcomes,
        replacement: Some(replacement),
        ..LoadParts::default()
    };
    Step::Load(Running::start(claims, parts).into())
}

/// Answers the keys that the same outermost `refresh` has reloaded already, and returns them.
async fn read_reloaded(misses: &mut Misses, replacement: &mut Replacement) -> HashSet<usize> {
    let call = misses.call.clone();
    let (around, names) =
        (call.enclosing_load().map(|load| &**load), call.keys.iter().map(|key| &key.name));
    let (reload, earlier) =
        Reload::begin(around, replacement.scope.clone(), call.engine().id, names);
    replacement.reload = Some(reload);
    let all_ended = async {
        for reload in earlier.iter().flatten() {
            reload.ended.wait().await;
        }
    };
    call.engine().clock.within(call.policy.wait, all_ended).await;
    let has_ended =
        |index: &usize| earlier[*index].as_ref().is_some_and(|reload| reload.ended.initialized());
    let indices: Vec<usize> = (0..earlier.len()).filter(has_ended).collect();
    if !indices.is_empty() {
        misses.read_first(&indices).await;
        misses.serve_old_where(|miss| miss.old.as_ref().is_some_and(|old| !old.hit.is_expired));
    }
    let missed: HashSet<usize> = misses.list.drain(..).map(|miss| miss.index).collect();
    indices.into_iter().filter(|index| !missed.contains(index)).collect()
}

/// Turns an answer into the duty to load its fresh hits.
fn start_audit(call: Arc<Call>, step: Step) -> Step {
    let Some(audit) = call.audit.clone() else { return step };
    let mut hits = audit.hits.lock();
    hits.sort_unstable();
    hits.dedup_by_key(|(index, _)| *index);
    let indices = Vec::from_iter(hits.iter().map(|(index, _)| *index));
    drop(hits);
    let outcomes = match step {
        Step::Done(outcomes) if !indices.is_empty() => outcomes,
        other => return other,
    };
    // The body around the call has its dependencies from the hits.
    call.mark_answered();
    let claims =
        Claims::unfenced(Arc::new(Call { dependent: None, ..Call::clone(&call) }), indices);
    if claims.held_resources.missing_permit().is_some() {
        return Step::Done(outcomes);
    }
    Step::Load(
        Running::start(
            claims,
            LoadParts { outcomes, is_uncached: true, audit: Some(audit), ..LoadParts::default() },
        )
        .into(),
    )
}
