//! Asks the store for a call's entries, and for the versions that they are checked against.

use std::ops::Range;
use std::sync::Arc;

use super::parallel;
use super::validate::{CurrentVersions, Finding, Hit, Moment, Verdict, validate};
use crate::engine::call::leases::LEASED_TTL;
use crate::engine::call::state::Call;
use crate::engine::call::versions::{token_in, version_job};
use crate::engine::model::dependencies::Dependencies;
use crate::engine::services::sizes::Sizes;
use crate::key::Name;
use crate::store::{Answer, Op, Replies, Reply, ReplyFuture};

/// This many keys of a template may be read before anything is known of their sizes.
const UNMEASURED_KEYS: usize = 16;
const WINDOWS_AHEAD: usize = 3;
/// Fewer bytes are decoded in about the time that it takes to wake a thread.
const MIN_SHARED: usize = 128 << 10;
const PARTS: usize = 32;

/// The versions that a read has asked for besides those of the argument tags.
struct Asked {
    /// The last of the replies are for these.
    hinted: Vec<Name>,
    /// One for each key, whose reply comes before the entry's. Empty unless they are needed.
    key_versions: Vec<Name>,
}

/// What the store has answered for some of a call's keys.
struct Window {
    replies: Replies,
    current: Option<Box<CurrentVersions>>,
    before: Moment,
}

/// A key's hit, or what was found instead.
pub(crate) type Found = Result<Hit, Box<Finding>>;

/// Gives `take` each key's place in `indices`, and what was found. One round trip, and a second for
/// the result tags and dependencies that no hint has named.
///
/// `is_first` makes a tracked call get its keys' versions. Each comes before its entry:
/// 1. were the old entry read first,
/// 2. a writer could delete the entry and the version,
/// 3. and the call would make a new version, which then validates the old value.
pub(crate) async fn read(
    call: &Arc<Call>,
    indices: &[usize],
    is_first: bool,
    mut take: impl FnMut(usize, Found),
) {
    if must_measure(call, indices.len()) {
        Box::pin(measure(call, indices)).await;
    }
    let (before, wants_versions) = (Moment::now(call), is_first && call.is_tracked());
    if indices.len() != 1 {
        return Box::pin(read_batch(call, indices, wants_versions, before, take)).await;
    }
    // All that one key does not need is boxed, since a hit pays for the size of this future.
    let (replies, asked) = send(call, indices, wants_versions);
    let window = Window::new(call, indices, asked, replies.await, before);
    let own = positions(call, indices, wants_versions).next().expect("there is one key");
    match validate(
        call,
        indices[0],
        &window.replies[own.clone()],
        window.current.as_deref(),
        before,
    ) {
        Verdict::Hit(hit) => take(0, Ok(hit)),
        Verdict::Miss(finding) => take(0, Err(finding)),
        Verdict::Unchecked(names) => {
            Box::pin(window.check(call, indices, vec![(0, own, names)], take)).await
        }
    }
}

/// Decodes one window while the next ones are on their way.
async fn read_batch(
    call: &Arc<Call>,
    indices: &[usize],
    wants_versions: bool,
    before: Moment,
    mut take: impl FnMut(usize, Found),
) {
    let keys = Sizes::window(&call.counters);
    let (mut unsent, mut sent) = (indices.chunks(keys), Vec::new());
    for (first, indices) in (0..).step_by(keys).zip(indices.chunks(keys)) {
        for ahead in unsent.by_ref().take(WINDOWS_AHEAD - sent.len()) {
            sent.push(send(call, ahead, wants_versions));
        }
        let (replies, asked) = sent.remove(0);
        let window = Arc::new(Window::new(call, indices, asked, replies.await, before));
        let keys =
            indices.iter().copied().zip(positions(call, indices, wants_versions)).enumerate();
        let judge = {
            let (call, window) = (call.clone(), window.clone());
            move |(position, (index, own)): (usize, (usize, Range<usize>))| {
                (
                    position,
                    own.clone(),
                    validate(&call, index, &window.replies[own], window.current.as_deref(), before),
                )
            }
        };
        let mut unchecked = Vec::new();
        let mut sort = |(position, own, verdict)| match verdict {
            Verdict::Hit(hit) => take(first + position, Ok(hit)),
            Verdict::Miss(finding) => take(first + position, Err(finding)),
            Verdict::Unchecked(names) => unchecked.push((position, own, names)),
        };
        if let Some(runtime) = is_large(indices, &window.replies).then(parallel::runtime).flatten()
        {
            let keys: Vec<_> = keys.collect();
            let size = keys.len().div_ceil(PARTS);
            let parts = keys.len().div_ceil(size);
            let work = move |part: usize| {
                keys[part * size..].iter().take(size).cloned().map(&judge).collect()
            };
            let take_all = |all: Vec<_>| all.into_iter().for_each(&mut sort);
            parallel::for_each_part(&runtime, parts, work, take_all).await;
        } else {
            keys.map(judge).for_each(sort);
        }
        if !unchecked.is_empty() {
            window
                .check(call, indices, unchecked, |position, found| take(first + position, found))
                .await;
        }
    }
}

impl Window {
    /// Also passes the keys' versions on to the body around the call.
    #[inline]
    fn new(
        call: &Call,
        indices: &[usize],
        asked: Option<Box<Asked>>,
        replies: Replies,
        before: Moment,
    ) -> Self {
        let mut current: Option<Box<CurrentVersions>> = None;
        if let Some(Asked { hinted, key_versions }) = asked.map(|asked| *asked) {
            note_versions(current.insert(Box::default()), hinted, &replies);
            if !key_versions.is_empty() {
                let tokens =
                    positions(call, indices, true).map(|own| token_in(&replies[own.start - 1]));
                let versions =
                    key_versions.into_iter().zip(tokens).map(|(name, token)| Some((name, token?)));
                call.record_versions(&Dependencies::from_versions(versions.collect()));
            }
        }
        Self { replies, current, before }
    }

    /// Reads the versions that some entries record, given each with its place and its replies.
    async fn check(
        &self,
        call: &Call,
        indices: &[usize],
        unchecked: Vec<(usize, Range<usize>, Vec<Name>)>,
        mut take: impl FnMut(usize, Found),
    ) {
        let mut current = self.current.as_deref().cloned().unwrap_or_default();
        let names = unchecked.iter().flat_map(|(.., names)| names);
        let names = distinct(names.filter(|name| !current.contains_key(*name)).cloned().collect());
        let versions = call.engine().store.each(&names, || Op::Read).await;
        note_versions(&mut current, names, &versions);
        for (position, own, names) in unchecked {
            hint(call, indices[position], names.into());
            match validate(call, indices[position], &self.replies[own], Some(&current), self.before)
            {
                Verdict::Hit(hit) => take(position, Ok(hit)),
                Verdict::Miss(finding) => take(position, Err(finding)),
                Verdict::Unchecked(_) => unreachable!("all of its versions have been read"),
            }
        }
    }
}

/// Notes the result tags and dependencies of a key's entry, for its next read.
pub(crate) fn hint(call: &Call, index: usize, names: Arc<[Name]>) {
    // Where the tier has the hits, a round trip is not worth the memory.
    if !call.engine().properties.is_embedded {
        call.counters.note_hints();
        call.engine().hints.set(&call.keys[index].name, names);
    }
}

fn send(call: &Call, indices: &[usize], wants_versions: bool) -> (ReplyFuture, Option<Box<Asked>>) {
    let (engine, has_hints) = (call.engine(), call.counters.has_hints());
    let tags = indices.first().map_or(0, |&first| call.keys[first].tags.len());
    let mut jobs = Vec::with_capacity(indices.len() + tags);
    let (mut hinted, mut key_versions) = (Vec::new(), Vec::new());
    for key in indices.iter().map(|&index| &call.keys[index]) {
        if wants_versions {
            let version = call.cache.space.version_of(&key.name);
            jobs.extend([version_job(&version, LEASED_TTL), (key.name.clone(), Op::ReadAfter)]);
            key_versions.push(version);
        } else {
            jobs.push((key.name.clone(), Op::Read));
        }
        jobs.extend(key.tags.iter().map(|tag| (tag.clone(), Op::Read)));
        if let Some(names) = has_hints.then(|| engine.hints.get(&key.name)).flatten() {
            hinted.extend_from_slice(&names);
        }
    }
    if indices.len() > 1 {
        hinted = distinct(hinted);
    }
    jobs.extend(hinted.iter().map(|name| (name.clone(), Op::Read)));
    let expected = |&index: &usize| engine.sizes.expected(&call.counters, &call.keys[index].name);
    let replies = match indices.iter().map(expected).sum() {
        0 => engine.store.send(jobs),
        bytes => engine.store.send_large_reads(jobs, bytes),
    };
    (
        replies,
        (wants_versions || !hinted.is_empty()).then(|| Box::new(Asked { hinted, key_versions })),
    )
}

/// Where the replies for each key's entry and argument tags are.
fn positions(
    call: &Call,
    indices: &[usize],
    has_versions: bool,
) -> impl Iterator<Item = Range<usize>> + Clone {
    indices.iter().scan(0, move |end, &index| {
        let start = *end + usize::from(has_versions);
        *end = start + 1 + call.keys[index].tags.len();
        Some(start..*end)
    })
}

/// The last of `replies` are those for `names`.
fn note_versions(current: &mut CurrentVersions, names: Vec<Name>, replies: &[Reply]) {
    let versions = replies[replies.len() - names.len()..].iter();
    let versions = versions.map(|reply| reply.as_ref().map(Answer::token).map_err(|error| *error));
    current.extend(names.into_iter().zip(versions));
}

fn distinct(mut names: Vec<Name>) -> Vec<Name> {
    let mut seen = std::collections::HashSet::with_hasher(foldhash::fast::RandomState::default());
    names.retain(|name| !seen.contains(name) && seen.insert(name.clone()));
    names
}

fn is_large(indices: &[usize], replies: &Replies) -> bool {
    let size = |reply: &Reply| match reply {
        Ok(Answer::Record(bytes, _)) => bytes.len(),
        _ => 0,
    };
    indices.len() > 1 && replies.iter().map(size).sum::<usize>() >= MIN_SHARED
}

/// Whether the keys are part of a burst that a process begins with, of a template that it has yet
/// to read. That happens once, and costs one round trip.
#[inline]
fn must_measure(call: &Call, keys: usize) -> bool {
    call.counters.count_first_keys(keys) > UNMEASURED_KEYS && !call.engine().properties.is_embedded
}

/// Asks for the sizes of the first few.
async fn measure(call: &Call, indices: &[usize]) {
    let names = indices.iter().take(UNMEASURED_KEYS).map(|&index| &call.keys[index].name);
    for (name, reply) in names.clone().zip(&*call.engine().store.each(names, || Op::Measure).await)
    {
        if let Ok(Answer::Size(size @ 1..)) = reply {
            call.engine().sizes.note(&call.counters, name, *size);
        }
    }
}
