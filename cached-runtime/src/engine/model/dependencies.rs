//! What a value was built from, and so what ends it.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Token, is_epoch};
use crate::key::Name;

#[derive(Clone, Default)]
pub(crate) struct Dependencies {
    /// Records of keys, tags and groups, each with the version that the value is good for.
    pub versions: Vec<(Name, Token)>,
    /// On the engine's clock. Nothing that is built from the value may be served past it.
    pub deadline: Option<Duration>,
    /// A version is unknown, or known to be gone, so nothing built from the value may be stored.
    pub is_broken: bool,
}

/// What an answer passes on to the cached body that asked for it.
#[derive(Clone, Default)]
pub(crate) struct Provenance {
    pub own: Dependencies,
    /// Those of the body that loaded it, which all keys of a batch share.
    pub inherited: Option<Arc<Dependencies>>,
    /// When it expires, which is all that a body on another cache can go by.
    pub expires: Duration,
}

impl Dependencies {
    /// `None` stands for versions that could not be had.
    pub fn from_versions(versions: Option<Vec<(Name, Token)>>) -> Self {
        Self {
            is_broken: versions.is_none(),
            versions: versions.unwrap_or_default(),
            deadline: None,
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.versions.extend(other.versions);
        self.deadline = earlier(self.deadline, other.deadline);
        self.is_broken |= other.is_broken;
    }

    /// Whether no invalidation can concern them.
    pub fn are_empty(&self) -> bool {
        self.versions.is_empty() && !self.is_broken
    }

    /// The patterns beside an epoch say which of its group's invalidations matter.
    pub fn iter_names_without_epochs(&self) -> impl Iterator<Item = &str> + Clone {
        self.versions.iter().filter(|(_, version)| !is_epoch(version)).map(|(name, _)| &**name)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> + Clone {
        self.versions.iter().map(|(name, _)| name)
    }
}

pub(crate) fn earlier(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
