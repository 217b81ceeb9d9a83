//! The commands that an invalidation is made of, in the order that readers rely on.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::marker_limit::MarkerLimit;
use super::tag_log::TagLogs;
use crate::clock::Clock;
use crate::entry::Token;
use crate::invalidation::target::Target;
use crate::key::{Group, KeySpace, Kind, Name, members_of};
use crate::local::Tier;
use crate::random;
use crate::store::layout::PendingCommit;
use crate::store::{Answer, CHUNK, Job, Op, Replies, Reply, Sharding, SharedStore, SlotSet};

/// On a Cluster, a load that has got a group's version waits this long before it checks the
/// group's members. That lets a writer delete a member and change its group side by side, in one round
/// trip: if both were done within this time, the load finds one of them changed.
pub(crate) const GROUP_SETTLING: Duration = Duration::from_millis(20);

/// A delivery with more patterns in one group deletes the group, which invalidates all of its patterns.
const MAX_PATTERN_COUNT: usize = 8;

pub(crate) struct InvalidationSender {
    pub store: SharedStore,
    pub tier: Arc<Tier>,
    pub clock: Clock,
    pub root: KeySpace,
    pub log_names: Vec<Name>,
    pub marker_limit: Mutex<MarkerLimit>,
}

/// How far a delivery got.
pub(crate) struct Report {
    /// For each target, whether its own records are gone.
    pub removed: Vec<bool>,
    /// The groups whose change has failed, and which are to be deleted instead.
    pub groups_left: Vec<Target>,
}

impl InvalidationSender {
    /// The order is: a tag's log and any marker, then the record, its version, and its group and patterns. The
    /// architecture page has the race behind each. Where the store can, they all go in one step.
    pub async fn deliver(&self, targets: &[Target]) -> Report {
        let tags: SmallVec<usize, 2> =
            (0..targets.len()).filter(|&index| targets[index].kind == Kind::Tag).collect();
        let groups = self.build_group_jobs(targets);
        let sharding = self.store.sharding();
        let (mut jobs, leading) = self.leading_jobs(targets, sharding);
        let count = jobs.len() + targets.len() + groups.len();
        let is_one_step = sharding == Sharding::None && count <= CHUNK;
        let is_cluster = sharding == Sharding::Cluster;
        let groups_along = if is_one_step || is_cluster { &groups[..] } else { &[] };
        jobs.reserve(targets.len() + groups.len() + tags.len());
        let mut sent_ahead = Replies::default();
        if !is_one_step && !jobs.is_empty() {
            sent_ahead = self.store.send(std::mem::take(&mut jobs)).await;
        }
        let sent_along = jobs.len();
        jobs.extend(targets.iter().map(|target| self.removal(target)));
        jobs.extend(groups_along.iter().cloned());
        let sets: SmallVec<Name, 2> =
            tags.iter().map(|&index| detach(&targets[index].name, &mut jobs)).collect();
        let sent_at = is_cluster.then(|| self.clock.now());
        let replies = self.store.send(jobs).await;
        // The margin is for clocks that run at different rates.
        let was_quick =
            sent_at.is_some_and(|sent| self.clock.now() - sent < GROUP_SETTLING * 3 / 4);

        let (along, rest) = replies.split_at(sent_along);
        let (removals, rest) = rest.split_at(targets.len());
        let (mut group_removals, detachments) = rest.split_at(groups_along.len());
        let mut removed: Vec<bool> = removals.iter().map(Result::is_ok).collect();
        let was_split = removals.contains(&Ok(Answer::NotAtomic));
        if was_split {
            Box::pin(self.remove_in_two_steps(targets, removals, &mut removed)).await;
        }
        let (repeated, deleted);
        if was_split || !(is_one_step || was_quick) {
            repeated = self.store.send(groups.to_vec()).await;
            group_removals = &repeated;
        }
        if group_removals.contains(&Ok(Answer::NotAtomic)) {
            deleted =
                self.store.each(groups.iter().map(|(name, _)| name), || Op::RemoveIfPresent).await;
            group_removals = &deleted;
        }

        // The steps were those for another kind of store.
        if sharding != Sharding::Unknown && sharding != self.store.sharding() {
            removed.fill(false);
        }
        if !self.store.properties().is_embedded {
            targets.iter().for_each(|target| self.tier.change(&target.name));
        }
        for (index, reply) in leading.into_iter().zip(sent_ahead.iter().chain(along)) {
            removed[index] &= reply.is_ok();
        }
        for ((index, detachment), set) in tags.into_iter().zip(detachments).zip(sets) {
            if *detachment == Ok(Answer::Yes) {
                let version = removals[index].as_ref().ok().and_then(Answer::token);
                self.clock.spawn(unlink_members(self.store.clone(), set, version));
            }
        }
        let mut left = Vec::new();
        for ((name, _), _) in
            groups.into_iter().zip(group_removals).filter(|(_, reply)| reply.is_err())
        {
            // A member that is sent again takes its group along.
            let group = self.root.group_of(&name);
            let mut members = targets.iter().zip(&removed);
            if members
                .any(|(target, removed)| *removed && self.root.group_of(&target.name) == group)
            {
                left.push(Target::new(name, Kind::Group, None));
            }
        }
        Report { removed, groups_left: left }
    }

    /// What has to be in place before the targets are deleted, and for each job its target's index.
    fn leading_jobs(
        &self,
        targets: &[Target],
        sharding: Sharding,
    ) -> (Vec<Job>, SmallVec<usize, 2>) {
        let (mut jobs, mut indices) = (Vec::new(), SmallVec::new());
        for (index, target @ Target { name, kind, pending_commit, .. }) in
            targets.iter().enumerate()
        {
            if *kind == Kind::Tag {
                let (log, hash) = TagLogs::new(sharding, &self.log_names).get_position(name);
                let only = (sharding == Sharding::Unknown && log != 0).then_some(0);
                let append = |log: usize| (self.log_names[log].clone(), Op::AppendLog { hash });
                jobs.extend(only.into_iter().chain([log]).map(append));
            }
            if !pending_commit.is_none() {
                self.add_marker_jobs(target, &mut jobs);
            }
            indices.resize(jobs.len(), index);
        }
        (jobs, indices)
    }

    /// Records that the target's commit may be pending.
    fn add_marker_jobs(&self, target: &Target, jobs: &mut Vec<Job>) {
        let (spans, group) = (target.pending_commit, self.root.group_of(&target.name));
        let short_ttl = (spans.shortened_until > 0)
            .then(|| self.marker_limit.lock().add_marker(target, self.clock.now()))
            .flatten();
        let ttl = short_ttl.map_or(spans.get_max_span(), |ttl| {
            ttl.max(spans.replica_until).max(spans.unstored_until)
        });
        jobs.push((self.root.get_marker_name(&target.name), Op::ExtendMarker { spans, ttl }));
        if target.kind == Kind::Tag {
            jobs.push((self.root.get_any_tag_marker_name(group), Op::extend_marker(spans)));
        }
        if let Some(short_ttl) = short_ttl {
            // Backdated, since it has to cover the name only once the name's own marker has expired.
            let ttl = spans.shortened_until;
            let spans = PendingCommit { shortened_until: ttl - short_ttl, ..PendingCommit::NONE };
            jobs.push((self.root.get_group_marker_name(group), Op::ExtendMarker { spans, ttl }));
        }
    }

    /// One job for each pattern that the targets have.
    fn build_group_jobs(&self, targets: &[Target]) -> SmallVec<Job, 2> {
        let members = targets.iter().filter(|target| target.kind != Kind::Group);
        let mut members: SmallVec<&Name, 4> = members.map(|target| &target.name).collect();
        // A key and its neighbouring versions follow each other, and need only one hash.
        members.dedup_by(|one, other| self.root.have_same_patterns(one, other));
        let mut members: SmallVec<(Group, &Name), 2> =
            members.into_iter().map(|name| (self.root.group_of(name), name)).collect();
        members.sort_unstable_by_key(|(group, _)| *group);
        let mut jobs = SmallVec::new();
        for members in members.chunk_by(|(one, _), (other, _)| one == other) {
            let (group, mut distinct) =
                (self.root.group_version(members[0].0), SmallVec::<&Name, 2>::new());
            for (_, member) in members {
                if distinct.len() <= MAX_PATTERN_COUNT
                    && !distinct.iter().any(|other| self.root.have_same_patterns(member, other))
                {
                    distinct.push(member);
                }
            }
            if distinct.len() > MAX_PATTERN_COUNT {
                jobs.push((group, Op::RemoveIfPresent));
            } else {
                let build_op = |member: &Name| Op::ChangeGroup { member: Some(member.clone()) };
                jobs.extend(distinct.into_iter().map(|member| (group.clone(), build_op(member))));
            }
        }
        jobs
    }

    pub fn logs(&self) -> TagLogs<'_> {
        TagLogs::new(self.store.sharding(), &self.log_names)
    }

    fn removal(&self, target: &Target) -> Job {
        let has_version = matches!(target.kind, Kind::Entry | Kind::Filter);
        let version = has_version.then(|| self.root.version_of(&target.name));
        (target.name.clone(), Op::Remove { version })
    }

    /// For the records that the store could not delete together with their versions.
    async fn remove_in_two_steps(&self, targets: &[Target], first: &[Reply], removed: &mut [bool]) {
        let split: Vec<usize> =
            (0..targets.len()).filter(|&index| first[index] == Ok(Answer::NotAtomic)).collect();
        let records: Vec<Name> = split.iter().map(|&index| targets[index].name.clone()).collect();
        let versions = records.iter().map(|name| self.root.version_of(name)).collect();
        for names in [records, versions] {
            let replies = self.store.each(&names, || Op::Remove { version: None }).await;
            split.iter().zip(&*replies).for_each(|(&index, reply)| removed[index] &= reply.is_ok());
        }
    }

    /// Whether the shards of the target, and of a tag's log, are up.
    pub fn reaches(&self, target: &Target) -> bool {
        self.store.reaches(&target.name)
            && (target.kind != Kind::Tag
                || self.store.reaches(&self.log_names[self.logs().get_position(&target.name).0]))
    }

    /// The records in these slots that writers change whichever slot their own names are in.
    pub fn common_records(&self, slots: &SlotSet) -> Vec<Target> {
        let (properties, is_cluster) =
            (self.store.properties(), self.store.sharding() == Sharding::Cluster);
        // Off a Cluster, they go with the targets that are replayed.
        let groups = Group::all().map(|group| self.root.group_version(group));
        let all = groups.chain(self.log_names.iter().cloned()).filter(|_| is_cluster);
        let there = all.filter(|name| slots.contains((properties.slot_of)(name)));
        there.map(|name| Target::new(name, Kind::Group, None)).collect()
    }
}

/// Adds the job that moves a tag's member set out of the way, and returns its new name.
fn detach(tag: &str, jobs: &mut Vec<Job>) -> Name {
    let members = members_of(tag);
    let to = Name::from(format!("{members}:{:x}", random::nonce()));
    jobs.push((members, Op::Detach { to: to.clone() }));
    to
}

/// Only frees memory: the members are misses already, and whatever is left expires.
async fn unlink_members(store: SharedStore, set: Name, version: Option<Token>) {
    while let Ok(Answer::Names(members)) = store.one(&set, Op::TakeMembers).await {
        if version.is_some() {
            store.each(&members, || Op::Purge { version }).await;
        }
        if members.len() < CHUNK {
            return;
        }
        tokio::task::yield_now().await;
    }
}
