//! Decides what an entry that was read is still good for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::local_copy::LocalCopy;
use crate::clock::Tick;
use crate::codec::Boxed;
use crate::engine::call::state::{Call, CallKey};
use crate::engine::call::versions::{token_in, tokens_in};
use crate::engine::model::dependencies::{Dependencies, Provenance};
use crate::engine::model::observed::{Observed, Validators};
use crate::engine::model::origin::instances_match;
use crate::engine::model::outcome::Outcome;
use crate::engine::model::policy::Freshness;
use crate::entry::{Body, Content, Head, Millis, Token, checksum, is_epoch, is_version_current};
use crate::invalidation::Snapshot;
use crate::key::Name;
use crate::stats::Count;
use crate::store::{Answer, Reply, Unavailable};

/// What was true just before the store was asked.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub snapshot: Snapshot,
    pub tick: Tick,
    pub loads_started: u64,
    /// On the engine's clock, which is read only for a call with a dependent.
    time: Option<Duration>,
}

/// The versions that have been read besides those of the argument tags.
pub(crate) type CurrentVersions =
    HashMap<Name, Result<Option<Token>, Unavailable>, foldhash::fast::RandomState>;

pub(crate) enum Verdict {
    Hit(Hit),
    Miss(Box<Finding>),
    /// These versions have to be read first.
    Unchecked(Vec<Name>),
}

/// A value that is about to be served.
pub(crate) struct Hit {
    pub outcome: Outcome,
    pub age: Millis,
    pub is_expired: bool,
    /// For a call with a dependent.
    pub provenance: Option<Box<Provenance>>,
    /// The fresh entry as it was read, for a call with `copies`.
    pub record: Option<Box<Answer>>,
}

#[derive(Default)]
pub(crate) struct Finding {
    /// `None` if the store did not answer, or cannot be believed about this key.
    pub observed: Option<Observed>,
    pub old: Option<Box<Old>>,
    pub is_ended_by_dependency: bool,
    /// See [`Call::is_written`].
    pub is_written: bool,
}

/// A valid value that is, or soon will be, expired.
pub(crate) struct Old {
    pub hit: Hit,
    pub freshness: Freshness,
    /// Whether the last refresh failed, so that callers should not queue up behind the next.
    pub is_failing: bool,
    /// When it expires, on our clock.
    pub expires: Duration,
    /// The names of its tags and dependencies.
    pub versions: Vec<Name>,
    pub snapshot: Snapshot,
}

/// An entry that parses, and the store's time when it was read.
struct Entry<'a> {
    head: Head,
    body: Body<'a>,
    now: Millis,
}

/// Why an entry is not valid.
enum InvalidReason {
    Invalidated,
    DependencyEnded,
    Unchecked(Vec<Name>),
    StoreError,
}

impl Moment {
    pub fn now(call: &Call) -> Self {
        let engine = call.engine();
        Self {
            snapshot: call.backlog().snapshot(),
            tick: engine.clock.tick(),
            loads_started: engine.flights.loads_started(),
            time: call.dependent.as_ref().map(|_| engine.clock.now()),
        }
    }
}

impl Old {
    /// Whether it may be returned in place of a wait.
    pub fn spares_waiting(&self) -> bool {
        self.freshness != Freshness::Fallback || self.is_failing
    }
}

/// `replies` are those for the key's entry and then for its argument tags.
pub(crate) fn validate(
    call: &Call,
    index: usize,
    replies: &[Reply],
    current: Option<&CurrentVersions>,
    before: Moment,
) -> Verdict {
    let key = &call.keys[index];
    let miss = |finding| Verdict::Miss(Box::new(finding));
    let observe = || observe(replies, before);
    let store_error = || {
        call.counters.bump(Count::StoreErrors);
        miss(Finding::default())
    };
    let written = || miss(Finding { is_written: true, ..Finding::default() });
    if call.is_written(key.names()) {
        return written();
    }
    if replies.iter().any(Result::is_err) {
        return store_error();
    }
    if call.backlog().has_pending_invalidation(before.snapshot, key.names()) {
        return miss(Finding::default());
    }
    let useless = |is_ended_by_dependency| {
        miss(Finding { observed: Some(observe()), is_ended_by_dependency, ..Finding::default() })
    };
    let Some(entry) = parse(call, key, &replies[0]) else { return useless(false) };
    if call.is_written(entry.body.versions.iter().map(|(name, _)| *name)) {
        return written();
    }
    match check_versions(call, key, &entry.body, &replies[1..], current, before) {
        Ok(()) => {}
        Err(InvalidReason::Invalidated) => return useless(false),
        Err(InvalidReason::DependencyEnded) => return useless(true),
        Err(InvalidReason::Unchecked(names)) => return Verdict::Unchecked(names),
        Err(InvalidReason::StoreError) => return store_error(),
    }

    let Entry { head, ref body, now } = entry;
    let freshness = |takes_stale| call.policy.freshness(&body.life, body.content, now, takes_stale);
    // A body would store an expired value for a whole TTL of its own.
    let Some(own_freshness) = freshness(call.dependent.is_none()) else {
        let observed = Observed { serves_others: freshness(true).is_some(), ..observe() };
        return miss(Finding { observed: Some(observed), ..Finding::default() });
    };
    let Some(outcome) = decode(call, &key.name, body) else { return useless(false) };
    let (age, fresh_for) = (body.life.age(now), body.life.expiry().saturating_sub(now));
    let provenance = before.time.map(|time| provenance(call, &entry, time).into());
    let mut hit = Hit { outcome, age, is_expired: fresh_for == 0, provenance, record: None };
    let is_being_refreshed = head.is_being_refreshed(now);
    if own_freshness == Freshness::Fresh || (own_freshness == Freshness::Due && is_being_refreshed)
    {
        // The tier would serve it on the reader's conditions, and so to every instantiation.
        let loses_its_instance = body.instance != 0 && call.instance == 0;
        if LocalCopy::is_needed_by(call) && !loses_its_instance {
            let versions: Vec<Name> = body.version_names().collect();
            let (changes, tick) = (before.snapshot.changes, before.tick);
            let recheck_in = call.policy.recheck_in(&body.life, now, is_being_refreshed);
            LocalCopy { versions: &versions, changes, tick, age, fresh_for, recheck_in }.insert(
                call,
                index,
                &hit.outcome,
                body.payload,
                false,
            );
        }
        if let Some(audit) = &call.audit {
            audit.note_hit(call, index, body, &replies[0]);
        }
        if call.policy.copies > 1 {
            hit.record = replies[0].clone().ok().map(Box::new);
        }
        return Verdict::Hit(hit);
    }
    let old = Old {
        hit,
        freshness: own_freshness,
        is_failing: head.failures > 0,
        expires: call.engine().clock.now() + Duration::from_millis(fresh_for),
        versions: body.version_names().collect(),
        snapshot: before.snapshot,
    };
    if is_being_refreshed && old.spares_waiting() {
        return Verdict::Hit(old.hit);
    }
    miss(Finding { observed: Some(observe()), old: Some(old.into()), ..Finding::default() })
}

fn parse<'a>(call: &Call, key: &CallKey, reply: &'a Reply) -> Option<Entry<'a>> {
    let entry = reply.as_ref().ok().and_then(Answer::entry);
    let has_body = entry.is_some_and(|(_, body, _)| !body.is_empty());
    call.counters.found_entry(has_body);
    let parsed = entry.filter(|_| has_body).and_then(|(head, bytes, now)| {
        call.engine().sizes.note(&call.counters, &key.name, bytes.len());
        let body =
            Body::parse(bytes).filter(|body| instances_match(body.instance, call.instance))?;
        Some(Entry { head, body, now })
    });
    let is_foreign =
        || entry.is_none() && matches!(reply, Ok(Answer::Record(bytes, _)) if !bytes.is_empty());
    if parsed.is_none() && (has_body || is_foreign()) {
        call.counters.bump(Count::Undecodable);
    }
    parsed
}

fn observe(replies: &[Reply], before: Moment) -> Observed {
    let nothing = Observed { loads_started: before.loads_started, ..Observed::default() };
    let Some((head, body, _)) = replies[0].as_ref().ok().and_then(Answer::entry) else {
        return nothing;
    };
    let validators =
        tokens_in(&replies[1..]).map(|versions| Validators { fence: head.fence, versions });
    Observed { has_record: true, checksum: checksum(body), validators, ..nothing }
}

fn check_versions(
    call: &Call,
    key: &CallKey,
    body: &Body<'_>,
    tag_replies: &[Reply],
    current: Option<&CurrentVersions>,
    before: Moment,
) -> Result<(), InvalidReason> {
    let checked =
        check_argument_tags(call, key, body, tag_replies).ok_or(InvalidReason::Invalidated)?;
    let rest = &body.versions[checked..];
    if rest.is_empty() {
        return Ok(());
    }
    let names = || rest.iter().map(|(name, _)| *name);
    for (position, (name, recorded)) in (checked..).zip(rest) {
        match current.and_then(|current| current.get(*name)) {
            Some(Ok(version)) if is_version_current(recorded, *version) => {}
            Some(Ok(_)) if position < body.own_tags() => return Err(InvalidReason::Invalidated),
            Some(Ok(_)) => return Err(InvalidReason::DependencyEnded),
            Some(Err(Unavailable)) => return Err(InvalidReason::StoreError),
            None => return Err(InvalidReason::Unchecked(names().map(Name::from).collect())),
        }
    }
    // The patterns beside an epoch say which of its group's invalidations matter.
    let exact_names =
        rest.iter().filter(|(_, recorded)| !is_epoch(recorded)).map(|(name, _)| *name);
    if call.backlog().has_pending_invalidation(before.snapshot, exact_names) {
        Err(InvalidReason::Invalidated)
    } else {
        Ok(())
    }
}

/// How many of the entry's versions the replies show to be current. `None` if one is not, or if the
/// entry lacks a tag of the caller's, whose invalidation would then miss it.
fn check_argument_tags(
    call: &Call,
    key: &CallKey,
    body: &Body<'_>,
    replies: &[Reply],
) -> Option<usize> {
    let leading = body.versions.get(..key.tags.len()).unwrap_or_default();
    if leading.len() == key.tags.len()
        && leading.iter().zip(&key.tags).all(|((name, _), tag)| *name == &**tag)
    {
        let mut pairs = leading.iter().zip(replies);
        let are_current = pairs.all(|((_, version), reply)| token_in(reply) == Some(*version));
        return are_current.then_some(leading.len());
    }
    let recorded: HashSet<&str> = body.versions.iter().map(|(name, _)| *name).collect();
    // A tenant's entry of format 1 has no aliases.
    let required = if call.origin.is_shared { &key.tags[..] } else { &key.tags[..key.own_tags] };
    required.iter().all(|tag| recorded.contains(&**tag)).then_some(0)
}

/// The versions are passed on as the entry recorded them. Newer ones would validate a value that
/// a write in between has ended. `time` is no later than the store's `now`.
fn provenance(call: &Call, Entry { head, body, now }: &Entry<'_>, time: Duration) -> Provenance {
    let expiry = body.life.expiry();
    // A fallback is good until the source is tried again, which is now unless there is a back-off.
    let retry =
        if head.is_backing_off(*now) { head.until.min(expiry + body.life.grace) } else { *now };
    let good_until = if *now < expiry { expiry } else { retry };
    let ends_with_it = *now >= expiry
        || body.content == Content::Error
        // No tag can end a `None`, and the row that takes its place may be written under one.
        || (body.content == Content::Absent && !call.policy.result_tags.is_empty())
        // Format 1 does not record that an expiry is the value's own deadline.
        || (call.policy.has_deadline && body.content == Content::Value && body.deadline.is_none());
    let on_our_clock = |at: Millis| time + Duration::from_millis(at.saturating_sub(*now));
    let deadline = body.deadline.into_iter().chain(ends_with_it.then_some(good_until)).min();
    let own = Dependencies {
        versions: body
            .versions
            .iter()
            .map(|(name, version)| (Name::from(*name), *version))
            .collect(),
        deadline: deadline.map(on_our_clock),
        is_broken: false,
    };
    Provenance { own, inherited: None, expires: on_our_clock(good_until) }
}

pub(crate) fn decode(call: &Call, name: &str, body: &Body<'_>) -> Option<Outcome> {
    let (engine, types, codec) = (call.engine(), &call.types, body.packing.codec);
    let unpack = || engine.settings.limits.unpack(body.packing, body.payload);
    let value = |value: Option<Boxed>| value.map(Outcome::Value);
    let outcome = match body.content {
        Content::Value if engine.properties.is_embedded => {
            let (kept, writer) = engine.tier.entry_value(name, body.payload)?;
            value(types.value.convert(kept, writer.value_type, writer.codec))
        }
        Content::Value if types.stays_in_process() => {
            let kept = engine.unencoded.find(body.payload)?;
            return value(((*kept).type_of() == types.value.id).then_some(kept));
        }
        Content::Value => value(
            types
                .value
                .decode
                .zip(unpack())
                .and_then(|(decode, bytes)| decode(codec, &bytes, body.shape)),
        ),
        Content::Absent if types.optional => Some(Outcome::Absent),
        Content::Absent => value((types.value.inner_none)()),
        Content::Error => types
            .decode_error
            .zip(unpack())
            .and_then(|(decode, bytes)| decode(codec, &bytes, body.shape))
            .map(Outcome::Error),
    };
    if outcome.is_none() {
        call.counters.bump(Count::Undecodable);
    }
    outcome
}
