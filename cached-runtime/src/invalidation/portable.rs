//! Invalidations as plain data that names no namespace, for an outbox to keep.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::invalidator::Invalidator;
use super::retry::dispatcher::ROUND;
use super::scope::pending::Pending;
use super::send::sender::Report;
use super::target::{Sweep, Target};
use crate::key::{KeyPart, KeySpace, KeyWriter, Kind, Name, RenderedKey, Template};
use crate::store::layout::IdHash;

/// All that one write invalidates.
#[derive(Debug, Default)]
pub struct Invalidation {
    /// In no order.
    pub parts: HashSet<Part>,
    /// As in `#[invalidate]`.
    pub again_after: Option<Duration>,
}

/// One thing to invalidate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Part {
    /// A rendered key or tag, as a writer inside these rendered tenants names it.
    Written { is_tag: bool, template: &'static Template, tenants: Vec<String>, text: String },
    /// One record, by its name in the empty namespace.
    Record { kind: Kind, template: Option<&'static Template>, name: String },
    /// Every record of a kind, or those of a template, under a prefix such as `@tenant:`.
    Sweep { kind: Kind, template: Option<&'static Template>, partitions: String },
    /// An id for a Bloom filter.
    Insertion { filter: String, id: (u64, u64) },
}

struct Rendered<'a>(&'a str);

impl KeyPart for Rendered<'_> {
    fn write_part(&self, out: &mut KeyWriter) {
        out.literal(self.0);
    }
}

impl Invalidation {
    /// Whether it is only deletes, and so takes no scan.
    pub fn is_quick(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Written { .. } | Part::Record { .. }))
    }

    /// Adds all that `other` invalidates.
    pub fn merge(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.again_after = self.again_after.max(other.again_after);
    }

    pub(crate) fn add_pending(&mut self, pending: &Pending) {
        let (root, plain) = (&pending.invalidator.sender().root, KeySpace::new(""));
        self.parts.extend(pending.targets.iter().map(|Target { name, kind, template, .. }| {
            let name = root.translate(name, &plain).to_string();
            match pending.insertion {
                Some(IdHash(first, step)) => Part::Insertion { filter: name, id: (first, step) },
                None => Part::Record { kind: *kind, template: *template, name },
            }
        }));
        self.parts.extend(pending.sweeps.iter().map(|Sweep { space, kind, template, .. }| {
            let partitions = space.partitions().to_owned();
            Part::Sweep { kind: *kind, template: *template, partitions }
        }));
        self.again_after = self.again_after.max(pending.again_after);
    }

    pub(crate) fn into_pending(self, invalidator: &Arc<Invalidator>) -> Vec<Pending> {
        let (root, mut all) = (&invalidator.sender().root, Vec::new());
        let local = |name: &str| KeySpace::new("").translate(name, root);
        let mut main = Pending::new(invalidator.clone(), None);
        main.again_after = self.again_after;
        for part in self.parts {
            match part {
                Part::Written { is_tag, template, tenants, text } => {
                    let enter =
                        |space: KeySpace, tenant: &String| space.partition(&Rendered(tenant));
                    let space = tenants.iter().fold(root.clone(), enter);
                    if is_tag {
                        let tag = RenderedKey::<false>::new(template, |out| out.literal(&text));
                        Target::extend_written(
                            &mut main.targets,
                            &space,
                            [Target::tag(&space, &tag)],
                        );
                    } else {
                        Target::extend_written(
                            &mut main.targets,
                            &space,
                            Target::key(&space, template, &text),
                        );
                    }
                }
                Part::Record { kind, template, name } => {
                    main.targets.push(Target::new(local(&name), kind, template));
                }
                Part::Sweep { kind, template, partitions } => {
                    let space = root.with_partitions(&partitions);
                    main.sweeps.push(Sweep { space, kind, template, has_pending_commit: false });
                }
                Part::Insertion { filter, id: (first, step) } => {
                    all.push(Pending::insertion(
                        invalidator.clone(),
                        local(&filter),
                        IdHash(first, step),
                    ));
                }
            }
        }
        all.push(main);
        all
    }
}

impl Invalidator {
    /// Sends [quick](Invalidation::is_quick) invalidations once, and says of each whether the store
    /// has it. Nothing is queued, since the caller keeps them.
    pub async fn relay(self: &Arc<Self>, all: Vec<Invalidation>) -> Vec<bool> {
        let (mut targets, mut indices) = (Vec::<Target>::new(), HashMap::<Name, usize>::new());
        let mut get_position = |target: Target| {
            let (pending_commit, index) = (
                target.pending_commit,
                *indices.entry(target.name.clone()).or_insert(targets.len()),
            );
            targets.extend((index == targets.len()).then_some(target));
            targets[index].pending_commit = targets[index].pending_commit.and(pending_commit);
            index
        };
        let list_positions = |invalidation: Invalidation| {
            let pending = invalidation.into_pending(self).into_iter();
            pending.flat_map(|mut pending| pending.take_targets()).map(&mut get_position).collect()
        };
        let all: Vec<Vec<usize>> = all.into_iter().map(list_positions).collect();
        let (root, mut is_done) = (&self.sender().root, Vec::new());
        for round in targets.chunks(ROUND) {
            let Report { removed, groups_left } = self.dispatcher.send(round).await;
            let has_group_left = |target: &Target| {
                groups_left
                    .iter()
                    .any(|group| root.group_of(&group.name) == root.group_of(&target.name))
            };
            is_done.extend(
                round
                    .iter()
                    .zip(removed)
                    .map(|(target, removed)| removed && !has_group_left(target)),
            );
        }
        all.iter().map(|indices| indices.iter().all(|&index| is_done[index])).collect()
    }
}
