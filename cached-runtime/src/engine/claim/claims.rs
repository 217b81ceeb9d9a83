//! Fences and locks: taking them before a load, and giving them back without one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::marks::Marks;
use super::pending_commits::PendingCommitLimit;
use super::prepare::{Prepared, PreparedKey};
use crate::clock::millis;
use crate::engine::call::active_load::ActiveLoad;
use crate::engine::call::leases::LEASED_TTL;
use crate::engine::call::state::Call;
use crate::engine::call::versions::{paired, token_in, version_job};
use crate::engine::call::watchdog::Watched;
use crate::engine::model::dependencies::Dependencies;
use crate::engine::model::observed::Validators;
use crate::engine::read::misses::{Miss, Misses};
use crate::entry::{Head, Millis, Token, checksum};
use crate::invalidation::Snapshot;
use crate::key::Name;

use crate::stats::Count;
use crate::store::{Answer, Claim, Intent, Job, Op, ReplyFuture};

const MAX_RENEWAL_PERIOD: Duration = Duration::from_secs(3);
/// A shorter lease would lapse between two renewals.
const MIN_LEASE: Duration = Duration::from_millis(30);
const FIRST_BACK_OFF: Millis = 1000;
/// After this many, a claim takes the entry whatever it holds.
const MAX_CONFLICTS: u8 = 4;

/// The keys that a call is going to load. Dropping it frees their locks, and then their flights.
pub(crate) struct Claims {
    pub call: Arc<Call>,
    pub keys: Vec<Claimed>,
    pub marks: Marks,
    /// Whether giving up counts as a failed refresh.
    pub backs_off: bool,
    /// Whether the load has ended with nothing that those who waited could take.
    pub has_failed: bool,
    pub held_resources: Arc<Watched>,
    /// For each key of the call. A lock counts from when it is asked for, as the reply may be lost.
    may_hold_lock: SmallVec<bool, 16>,
    has_lease: bool,
    /// The claim that is on its way. Only for `Sync` is it behind a lock.
    unanswered: Mutex<Option<ReplyFuture>>,
}

pub(crate) struct Claimed {
    pub miss: Miss,
    /// Without one, the key is loaded and not stored.
    pub fence: Option<Fence>,
    /// Of the argument tags, from before the load. `None` if they could not be had.
    pub versions: Option<Vec<Token>>,
    pub pending_commit: PendingCommitLimit,
}

/// The right to fill an entry.
pub(crate) struct Fence {
    pub token: Token,
    /// Of the body that was there at the claim.
    pub old_checksum: u64,
    /// The store's time at the claim, and ours at its reply.
    pub times: (Millis, Duration),
    pub snapshot: Snapshot,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    Normal,
    /// The call has waited enough, and takes no lock.
    TimedOut,
    /// A `refresh` or a `set`, which voids other loads.
    Replace,
}

pub(crate) enum Attempt {
    /// Every miss is ready to load, with a fence or without.
    Done,
    /// An entry is no longer as it was read.
    Conflict,
    /// The lock of the key with this index is taken, for at most this long unless it is renewed.
    Locked(usize, Duration, Head),
}

impl Claimed {
    fn unfenced(miss: Miss) -> Self {
        Self { miss, fence: None, versions: None, pending_commit: PendingCommitLimit::default() }
    }

    pub fn validators(&self) -> Option<Validators> {
        Some(Validators { fence: self.fence.as_ref()?.token, versions: self.versions.clone()? })
    }
}

impl Claims {
    pub fn new(call: Arc<Call>, held_resources: Arc<Watched>) -> Self {
        Self {
            may_hold_lock: call.keys.iter().map(|_| false).collect(),
            call,
            keys: Vec::new(),
            marks: Marks::default(),
            backs_off: false,
            has_failed: false,
            held_resources,
            has_lease: false,
            unanswered: Mutex::default(),
        }
    }

    /// For loading some keys, and storing none.
    pub fn unfenced(call: Arc<Call>, indices: impl IntoIterator<Item = usize>) -> Self {
        let mut claims = Self::new(call.clone(), Watched::new(call));
        claims
            .keys
            .extend(indices.into_iter().map(|index| Claimed::unfenced(Miss::unread(index, true))));
        claims
    }

    /// For a call that leaves the cache alone. A body that depends on it still needs its versions.
    pub async fn without_fences(call: Arc<Call>) -> Self {
        let mut claims = Self::unfenced(call.clone(), 0..call.keys.len());
        if call.is_tracked() {
            let names: Vec<Name> =
                call.keys.iter().map(|key| call.cache.space.version_of(&key.name)).collect();
            let firsts = names.iter().map(|name| version_job(name, LEASED_TTL)).enumerate();
            let prepared = Prepared::ask(&call, firsts, LEASED_TTL, &mut None).await;
            let mut tokens = Vec::new();
            for (claimed, key) in claims.keys.iter_mut().zip(prepared.keys(&call)) {
                tokens.extend(token_in(key.first));
                (claimed.versions, claimed.pending_commit) = (key.versions, key.pending_commit);
            }
            call.record_versions(&Dependencies::from_versions(
                (tokens.len() == names.len()).then(|| paired(&names, &tokens)),
            ));
            claims.marks = prepared.marks;
        }
        claims
    }

    /// Claims the misses that the store has answered for, and moves those that it gets here.
    pub async fn claim(&mut self, misses: &mut Misses, urgency: Urgency) -> Attempt {
        let call = self.call.clone();
        let (snapshot, mut firsts) = (call.backlog().snapshot(), SmallVec::<_, 1>::new());
        for miss in misses.list.iter().filter(|miss| miss.observed.is_some()) {
            let claim = self.claim_for(miss, urgency);
            self.may_hold_lock[miss.index] = claim.lease > 0;
            if claim.lease > 0 {
                self.held_resources.note_lock();
            }
            firsts.push((miss.index, (call.keys[miss.index].name.clone(), Op::Claim(claim))));
        }
        let mut attempt = Attempt::Done;
        if !firsts.is_empty() {
            let mut prepared =
                Prepared::ask(&call, firsts, self.ttl(), self.unanswered.get_mut()).await;
            self.marks = std::mem::take(&mut prepared.marks);
            let mut keys = prepared.keys(&call);
            for miss in std::mem::take(&mut misses.list) {
                let Some(own) = miss.observed.as_ref().and_then(|_| keys.next()) else {
                    misses.list.push(miss);
                    continue;
                };
                attempt = match (attempt, self.accept(miss, own, snapshot, misses)) {
                    (first @ Attempt::Locked(one, ..), Attempt::Locked(other, ..))
                        if call.keys[one].name <= call.keys[other].name =>
                    {
                        first
                    }
                    (_, locked @ Attempt::Locked(..)) | (locked @ Attempt::Locked(..), _) => locked,
                    (Attempt::Done, other) | (other, _) => other,
                };
            }
        }
        match attempt {
            Attempt::Done => {
                self.release_unanswered(&misses.list);
                self.add_unfenced(misses.list.drain(..));
                self.keys.iter_mut().for_each(|claimed| claimed.miss.count_unserved(&call));
                return attempt;
            }
            // Only the locks before the first busy key stay. With that order, batches cannot
            // deadlock.
            Attempt::Locked(first, ..) => {
                self.give_back(misses, |name| *name > call.keys[first].name).await;
            }
            Attempt::Conflict => {}
        }
        self.renew_until_dropped(None);
        attempt
    }

    /// These are loaded, and not stored.
    pub fn add_unfenced(&mut self, misses: impl IntoIterator<Item = Miss>) {
        self.keys.extend(misses.into_iter().map(Claimed::unfenced));
    }

    /// For a load that a write has overtaken. Nobody should wait for its locks.
    pub fn give_up_fences(&mut self) {
        self.keys.iter_mut().for_each(|claimed| claimed.fence = None);
        self.call.counters.add(Count::RefusedFills, self.keys.len() as u64);
        self.abandon();
    }

    fn claim_for(&self, miss: &Miss, urgency: Urgency) -> Claim {
        let observed = miss.observed.as_ref();
        let intent = match (urgency, &miss.old) {
            (Urgency::Replace, _) => Intent::Replace,
            (_, Some(_)) => Intent::Renew,
            (_, None) if observed.is_some_and(|observed| observed.serves_others) => Intent::Reload,
            (_, None) => Intent::Load,
        };
        // A refresh takes the lock with or without `lock`, since nobody waits for it.
        let takes_lock = match urgency {
            Urgency::Normal => {
                (self.call.policy.lock || miss.need_not_wait()) && miss.leader.is_some()
            }
            Urgency::TimedOut => false,
            Urgency::Replace => true,
        };
        let is_forced = intent == Intent::Replace || miss.conflicts >= MAX_CONFLICTS;
        Claim {
            owner: self.held_resources.owner,
            lease: if takes_lock { millis(self.lease()) } else { 0 },
            ttl: self.ttl(),
            seen: observed.map(|observed| observed.checksum).filter(|_| !is_forced),
            expects_nothing: intent == Intent::Load
                && observed.is_some_and(|seen| !seen.has_record),
            intent,
            waits: !miss.need_not_wait(),
        }
    }

    /// Takes the replies to one key's claim. The miss ends up here, in `misses`, or answered.
    fn accept(
        &mut self,
        mut miss: Miss,
        own: PreparedKey<'_>,
        snapshot: Snapshot,
        misses: &mut Misses,
    ) -> Attempt {
        let wants_lock = self.may_hold_lock[miss.index];
        let entry = own.first.as_ref().ok().and_then(Answer::entry);
        entry.inspect(|(head, ..)| miss.note_head(head));
        let attempt = match (entry, own.versions) {
            (Some((head, _, now)), _) if miss.old.is_some() && head.is_backing_off(now) => {
                Attempt::Conflict
            }
            (Some((head, _, now)), _) if wants_lock && head.owner != self.held_resources.owner => {
                Attempt::Locked(
                    miss.index,
                    Duration::from_millis(head.until.saturating_sub(now)),
                    head,
                )
            }
            (Some((head, body, now)), versions @ Some(_)) => {
                let times = (now, own.received);
                let fence = Some(Fence {
                    token: head.fence,
                    old_checksum: checksum(body),
                    times,
                    snapshot,
                });
                self.keys.push(Claimed {
                    miss,
                    fence,
                    versions,
                    pending_commit: own.pending_commit,
                });
                return Attempt::Done;
            }
            _ if *own.first == Ok(Answer::No) => {
                miss.conflicts += 1;
                self.call.counters.found_entry(true);
                Attempt::Conflict
            }
            _ => {
                self.call.counters.bump(Count::StoreErrors);
                miss.observed = None;
                Attempt::Done
            }
        };
        self.may_hold_lock[miss.index] &= matches!(attempt, Attempt::Done);
        if miss.is_refresh() || (miss.need_not_wait() && matches!(attempt, Attempt::Locked(..))) {
            misses.serve_old(miss);
            return Attempt::Done;
        }
        misses.list.push(miss);
        attempt
    }

    fn lease(&self) -> Duration {
        self.call.policy.lease.max(MIN_LEASE)
    }

    fn ttl(&self) -> Millis {
        LEASED_TTL.max(2 * millis(self.lease()))
    }

    /// Has the fences, locks and versions renewed, also those that `load` comes to depend on.
    pub fn renew_until_dropped(&mut self, load: Option<Arc<ActiveLoad>>) {
        let (owner, lease, ttl) = (self.held_resources.owner, millis(self.lease()), self.ttl());
        let mut jobs: Vec<Job> = Vec::new();
        for claimed in self.keys.iter().filter(|claimed| claimed.versions.is_some()) {
            let key = &self.call.keys[claimed.miss.index];
            let renew = |fence: &Fence| Op::Renew { fence: fence.token, owner, lease, ttl };
            jobs.extend(claimed.fence.as_ref().map(|fence| (key.name.clone(), renew(fence))));
            jobs.extend(key.tags.iter().map(|tag| version_job(tag, ttl)));
        }
        jobs.extend(self.marks.groups.iter().flatten().map(|(group, _)| version_job(group, ttl)));
        if !jobs.is_empty() || load.is_some() || self.has_lease {
            self.has_lease = true;
            let period = (self.lease() / 3).min(MAX_RENEWAL_PERIOD);
            self.call.engine().leases.set(owner, period, jobs, load);
        }
    }

    /// Notes that a fill has freed the key's lock.
    pub fn filled(&mut self, index: usize) {
        self.may_hold_lock[index] = false;
    }

    pub fn may_hold_lock(&self) -> bool {
        self.may_hold_lock.contains(&true)
    }

    /// Frees the locks of some keys, and makes them misses again.
    pub async fn give_back(&mut self, misses: &mut Misses, predicate: impl Fn(&Name) -> bool) {
        let releases = self.releases(&predicate);
        let is_selected =
            |claimed: &mut Claimed| predicate(&self.call.keys[claimed.miss.index].name);
        misses.list.extend(self.keys.extract_if(.., is_selected).map(|claimed| claimed.miss));
        if let Some(releases) = releases {
            self.call.engine().unlocker.release(releases).await;
        }
    }

    /// Frees all locks, and waits until the store knows.
    pub async fn release(&mut self) {
        if let Some(releases) = self.releases(|_| true) {
            self.call.engine().unlocker.release(releases).await;
        }
    }

    /// Frees all locks, without waiting.
    pub fn abandon(&mut self) {
        if std::mem::take(&mut self.has_lease) {
            self.call.engine().leases.end(self.held_resources.owner);
        }
        let Some(releases) = self.releases(|_| true) else { return };
        let (unlocker, clock) = (self.call.engine().unlocker.clone(), self.call.engine().clock);
        match self.unanswered.get_mut().take() {
            // A large claim takes another connection, where the release could overtake it.
            Some(claim) => clock.spawn(async move {
                claim.await;
                unlocker.release(releases).await
            }),
            None => unlocker.release_unawaited(releases),
        }
    }

    /// A claim that got no reply may yet be granted. Its load cannot fill, so nobody should wait.
    fn release_unanswered(&mut self, misses: &[Miss]) {
        let release =
            Op::Release { owner: self.held_resources.owner, back_off: 0, has_failed: false };
        let held = misses.iter().filter(|miss| std::mem::take(&mut self.may_hold_lock[miss.index]));
        let releases: Vec<Job> =
            held.map(|miss| (self.call.keys[miss.index].name.clone(), release.clone())).collect();
        if !releases.is_empty() {
            self.call.engine().unlocker.release_unawaited(releases);
        }
    }

    fn releases(&mut self, predicate: impl Fn(&Name) -> bool) -> Option<Vec<Job>> {
        let (keys, owner, mut jobs) = (&self.call.keys, self.held_resources.owner, Vec::new());
        let has_failed = self.has_failed;
        let mut release = |index: usize, back_off| {
            jobs.push((keys[index].name.clone(), Op::Release { owner, back_off, has_failed }))
        };
        if std::mem::take(&mut self.backs_off) {
            for claimed in self
                .keys
                .iter()
                .filter(|claimed| claimed.fence.is_some() && claimed.miss.old.is_some())
            {
                self.may_hold_lock[claimed.miss.index] = false;
                release(claimed.miss.index, FIRST_BACK_OFF);
            }
        }
        for (index, is_held) in self.may_hold_lock.iter_mut().enumerate() {
            if *is_held && predicate(&keys[index].name) {
                *is_held = false;
                release(index, 0);
            }
        }
        (!jobs.is_empty()).then_some(jobs)
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        self.has_failed |= std::thread::panicking();
        self.abandon();
        for Claimed { miss, .. } in self.keys.iter_mut().filter(|_| self.has_failed) {
            miss.failures = miss.failures.saturating_add(1);
            miss.send_followers_away();
        }
    }
}
