//! What an invalidation names: one record, or all those of a kind.

use smallvec::SmallVec;

use crate::key::{Group, Key, KeyPart, KeySpace, Kind, Name, Template};
use crate::store::layout::PendingCommit;

/// One record to delete. Its version and its patterns go with it, and its group changes.
#[derive(Clone)]
pub(crate) struct Target {
    pub name: Name,
    pub kind: Kind,
    /// Filters and groups have none.
    pub template: Option<&'static Template>,
    /// What is recorded under its name, no later than it is deleted.
    pub pending_commit: PendingCommit,
}

impl Target {
    pub(super) fn new(name: Name, kind: Kind, template: Option<&'static Template>) -> Self {
        Self { name, kind, template, pending_commit: PendingCommit::NONE }
    }

    /// A key, followed by its neighbouring versions.
    pub fn key(space: &KeySpace, template: &'static Template, rendered: &str) -> SmallVec<Self, 3> {
        let target = |name| Self::entry(name, template);
        let mut targets = SmallVec::new();
        targets.push(target(space.key(|out| out.literal(rendered))));
        if let Some((index, numbers)) = template.neighbours(rendered) {
            targets.extend(numbers.map(|number| {
                target(space.key(|out| {
                    out.literal(&rendered[..index.start]);
                    number.write_part(out);
                    out.literal(&rendered[index.end..]);
                }))
            }));
        }
        targets
    }

    pub fn tag(space: &KeySpace, tag: &dyn Key) -> Self {
        let name = space.tag(|out| tag.write_key(out));
        Self::new(name, Kind::Tag, Some(tag.template()))
    }

    pub fn entry(name: Name, template: &'static Template) -> Self {
        Self::new(name, Kind::Entry, Some(template))
    }

    pub fn filter(name: Name) -> Self {
        Self::new(name, Kind::Filter, None)
    }

    /// Makes the filters of this name in the partitions inside `space` say "maybe".
    pub fn inner_filters(space: &KeySpace, filter: &str) -> Self {
        Self::new(space.insert_version(filter), Kind::Version, None)
    }

    /// Ends the values that were built from this entry or filter, and leaves the record itself.
    pub fn dependents(&self, space: &KeySpace) -> Self {
        Self::new(space.version_of(&self.name), Kind::Version, self.template)
    }

    /// Adds what a writer in `space` deletes for these keys and tags, so as to reach `shared` values
    /// and those of its [innermost](KeySpace::get_innermost) partition too. Outside a partition that is just themselves.
    pub fn extend_written(
        all: &mut Vec<Self>,
        space: &KeySpace,
        own: impl IntoIterator<Item = Self>,
    ) {
        let innermost = space.get_innermost();
        for target in own {
            all.extend(innermost.as_ref().map(|innermost| {
                Self::new(space.relocate(&target.name, innermost), target.kind, target.template)
            }));
            if !space.is_root() {
                let kind = if target.kind == Kind::Tag { Kind::Tag } else { Kind::Version };
                all.push(Self::new(space.shared_alias(&target.name), kind, target.template));
            }
            all.push(target);
        }
    }

    /// A sweep that does all that this would.
    pub(super) fn widened(&self, root: &KeySpace) -> Sweep {
        let kind = match (self.kind, self.template) {
            (Kind::Version, Some(_)) => Kind::Entry,
            (Kind::Version, None) => Kind::Filter,
            (kind, _) => kind,
        };
        Sweep {
            space: root.clone(),
            kind,
            template: self.template,
            has_pending_commit: !self.pending_commit.is_none(),
        }
    }
}

/// Every record of a kind in a space, or those of one template.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Sweep {
    pub space: KeySpace,
    pub kind: Kind,
    pub template: Option<&'static Template>,
    /// Whether it stands for a write whose commit may come late.
    pub has_pending_commit: bool,
}

impl Sweep {
    /// What a writer in `space` sweeps for a template: its own records, those of its innermost
    /// partition, and the `shared` ones.
    pub fn of_template(
        space: &KeySpace,
        kind: Kind,
        template: Option<&'static Template>,
    ) -> Vec<Self> {
        let spaces = [space.clone()]
            .into_iter()
            .chain(space.get_innermost())
            .chain((!space.is_root()).then(|| space.any_partition()));
        spaces.map(|space| Self { space, kind, template, has_pending_commit: false }).collect()
    }

    /// The groups that its records can be in.
    pub(super) fn groups(&self) -> Vec<Group> {
        match self.template {
            Some(template) => self.space.list_groups(self.kind, template),
            None => Group::all().collect(),
        }
    }

    pub(super) fn covers(&self, name: &str) -> bool {
        self.space.rendered(name).is_some_and(|(kind, rendered)| {
            kind == self.kind && self.template.is_none_or(|template| template.covers(rendered))
        })
    }

    /// Whether it has so many records that it deletes the groups, and so needs no scan for patterns.
    pub(super) fn covers_all_groups(&self) -> bool {
        self.kind == Kind::Group || (self.space.is_root() && self.template.is_none())
    }

    /// Whether `name` is the version of a pattern that may have a record which it covers.
    pub(super) fn covers_pattern(&self, name: &str) -> bool {
        self.space.parse_pattern(name).is_some_and(|pattern| {
            pattern.kind == self.kind
                && pattern.partitions.starts_with(self.space.partitions())
                && self.template.is_none_or(|template| pattern.overlaps(template))
        })
    }

    /// Whether `name` is the version of a record that it covers.
    pub(super) fn covers_version(&self, name: &str) -> bool {
        let owner = self.space.owner_of(name);
        owner != name && self.covers(owner)
    }
}
