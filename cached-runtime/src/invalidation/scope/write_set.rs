//! The names that a running writer or an open transaction is going to invalidate.

use std::collections::HashSet;
use std::sync::OnceLock;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::pending::Pending;
use crate::invalidation::target::Sweep;
use crate::key::{KeySpace, Name};

#[derive(Default)]
pub(crate) struct WriteSet {
    /// Of the targets, and of the versions of their groups.
    names: HashSet<Name, RandomState>,
    sweeps: HashSet<Sweep>,
}

impl WriteSet {
    pub fn add<'a>(
        &mut self,
        root: &KeySpace,
        names: impl IntoIterator<Item = &'a Name>,
        sweeps: &[Sweep],
    ) {
        for name in names {
            self.names.extend([name.clone(), root.group_version(root.group_of(name))]);
        }
        self.sweeps.extend(sweeps.iter().cloned());
    }

    /// Whether the entry or the version with this name is going to be deleted.
    pub fn covers(&self, space: &KeySpace, name: &str) -> bool {
        let owner = space.owner_of(name);
        self.names.contains(name)
            || self.names.contains(owner)
            || self.sweeps.iter().any(|sweep| sweep.covers(owner) || space.as_group(name).is_some())
    }
}

/// A writer whose invalidation has not been delivered, as the cached calls in its body see it.
pub(crate) struct ActiveWriter {
    names: SmallVec<Name, 3>,
    sweeps: Vec<Sweep>,
    /// Built at the first cached call, which most writers never make.
    write_set: OnceLock<WriteSet>,
    root: KeySpace,
}

impl ActiveWriter {
    pub fn new(pending: &Pending) -> Self {
        Self {
            names: pending.targets.iter().map(|target| target.name.clone()).collect(),
            sweeps: pending.sweeps.clone(),
            write_set: OnceLock::new(),
            root: pending.invalidator.sender().root.clone(),
        }
    }

    pub fn covers_any<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let write_set = self.write_set.get_or_init(|| {
            let mut write_set = WriteSet::default();
            write_set.add(&self.root, &self.names, &self.sweeps);
            write_set
        });
        names.into_iter().any(|name| write_set.covers(&self.root, name))
    }
}
