//! Replaces a value's dependencies by their patterns or groups, where there are too many to check on each hit.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use crate::engine::call::state::Call;
use crate::engine::call::versions;
use crate::engine::model::dependencies::Dependencies;
use crate::entry::{Token, get_epoch};
use crate::invalidation::GROUP_SETTLING;
use crate::key::{KeySpace, Name, Precision};
use crate::stats::Count;
use crate::store::{Op, Sharding};

/// The most versions that an entry depends on one by one.
pub(crate) const DEPENDENCY_LIMIT: usize = 256;
/// Each entry of a batch records all that its body depends on, so a large batch has a lower limit.
const BATCH_BUDGET: usize = 16_384;
const LOWEST_LIMIT: usize = 16;

/// The dependencies that one pattern or group is going to stand for.
type Members = Vec<(Name, Token)>;

/// Widens the dependencies of so many `entries` until they are within the limit, and no further
/// than that takes.
///
/// The wider version comes first, and then its members are checked. A writer deletes a member and
/// then the wider version, so either the check fails or that version is going to be deleted.
pub(crate) async fn widen(call: &Call, dependencies: &mut Dependencies, entries: usize) {
    let (engine, root) = (call.engine(), &call.engine().root);
    let limit = engine.settings.dependency_limit.min(LOWEST_LIMIT.max(BATCH_BUDGET / entries));
    if dependencies.versions.len() <= limit {
        return;
    }
    let precisions = Precision::ALL.into_iter();
    let by_pattern = precisions.map(Some).chain([None]).map(|precision| {
        let get_wider_name = |name: &str| match precision {
            Some(precision) => root.get_pattern_name(name, precision),
            None => Some(root.group_version(root.group_of(name))),
        };
        plan(&dependencies.versions, limit, &call.cache.space, get_wider_name)
    });
    let mut plans = by_pattern.enumerate();
    let is_usable =
        |(index, plan): &(usize, Plan)| plan.count <= limit || *index == Precision::ALL.len();
    let (_, Plan { kept, members, wider_names, epoch_names, .. }) =
        plans.find(is_usable).expect("the last plan is usable");

    let names = Vec::from_iter(wider_names.iter().cloned().chain(epoch_names));
    let mut wider = versions::fetch(call, &names).await;
    for (_, version) in wider.versions.iter_mut().skip(wider_names.len()) {
        *version = get_epoch(*version);
    }
    dependencies.versions = kept;
    if engine.store.sharding() == Sharding::Cluster {
        engine.clock.sleep(GROUP_SETTLING).await;
    }
    let (before, names) = (call.backlog().snapshot(), members.iter().map(|(name, _)| name));
    let replies = engine.store.each(names.clone(), || Op::Read).await;
    if !versions::are_current(&members, &replies)
        || call.backlog().has_pending_invalidation(before, names.map(|name| &**name))
    {
        call.counters.bump(Count::EndedByDependencies);
        dependencies.is_broken = true;
    }
    dependencies.extend(wider);
    dependencies.versions.sort_unstable();
}

#[derive(Default)]
struct Plan {
    /// The dependencies that stay as they are.
    kept: Members,
    members: Members,
    wider_names: Vec<Name>,
    /// The groups of the patterns among `wider_names`.
    epoch_names: BTreeSet<Name>,
    /// How many versions the entry would record.
    count: usize,
}

/// Widens the most numerous dependencies, until at most `limit` are left. The aliases of `space` go
/// first, since writers of other spaces are rare.
fn plan(
    versions: &[(Name, Token)],
    limit: usize,
    space: &KeySpace,
    get_wider_name: impl Fn(&str) -> Option<Name>,
) -> Plan {
    let mut plan = Plan { count: versions.len(), ..Plan::default() };
    let mut by_wider_name = HashMap::<Name, Members>::new();
    for version in versions {
        match get_wider_name(&version.0) {
            Some(name) => by_wider_name.entry(name).or_default().push(version.clone()),
            None => plan.kept.push(version.clone()),
        }
    }
    let mut candidates = Vec::from_iter(by_wider_name);
    candidates.sort_by_cached_key(|(name, members)| {
        let pattern = space.parse_pattern(name);
        let is_alias =
            pattern.is_some_and(|pattern| !pattern.partitions.starts_with(space.partitions()));
        (!is_alias, Reverse(members.len()), name.clone())
    });
    for (name, members) in candidates {
        let group = space.group_version(space.group_of(&name));
        let new_epoch = (group != name && !plan.epoch_names.contains(&group)).then_some(group);
        let added_count = 1 + usize::from(new_epoch.is_some());
        if plan.count > limit && members.len() > added_count {
            plan.count -= members.len() - added_count;
            plan.epoch_names.extend(new_epoch);
            plan.wider_names.push(name);
            plan.members.extend(members);
        } else {
            plan.kept.extend(members);
        }
    }
    plan
}
