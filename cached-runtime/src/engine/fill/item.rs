//! One key of a fill, and the versions of its tags.

use super::entry_draft::{Draft, Lifetime};
use super::loaded::Loaded;
use super::replacement::Filled;
use crate::engine::call::leases::LEASED_TTL;
use crate::engine::call::state::Call;
use crate::engine::call::versions::{tokens_in, version_job};
use crate::entry::{Millis, Token};
use crate::key::{Name, members_of};
use crate::stats::Count;
use crate::store::{Job, Op, Reply};

/// An entry joins a member set before it is written, and must not outlive its place there.
const MEMBER_SLACK: Millis = 1000;

pub(crate) struct Item {
    pub index: usize,
    pub loaded: Loaded,
    pub lifetime: Lifetime,
    /// Those from the arguments, then those from the result.
    pub tags: Vec<Name>,
    /// Of as many tags as are known. `None` once one is missing or gone.
    pub versions: Option<Vec<Token>>,
    pub draft: Option<Draft>,
    pub filled: Filled,
}

impl Item {
    pub fn result_tags(&self) -> &[Name] {
        &self.tags[self.tags.len() - self.loaded.tags.len()..]
    }

    /// The versions of all its tags, if it has them.
    pub fn all_versions(&self) -> Option<&[Token]> {
        self.versions.as_deref().filter(|versions| versions.len() == self.tags.len())
    }

    /// Gets each tag's version. For an entry it also makes that last, and joins the member set.
    pub fn ask_for_versions(&self, call: &Call, jobs: &mut Vec<Job>) {
        let ttl = self.entry_ttl();
        jobs.extend(self.tags.iter().map(|tag| version_job(tag, ttl + LEASED_TTL)));
        let join = || Op::AddMember {
            member: call.keys[self.index].name.clone(),
            ttl: ttl + MEMBER_SLACK,
        };
        jobs.extend(self.member_tags(call).map(|tag| (members_of(tag), join())));
    }

    /// Zero unless it is going to be stored.
    pub fn entry_ttl(&self) -> Millis {
        self.draft.as_ref().map_or(0, |_| self.lifetime.ttl())
    }

    /// The tags whose member sets it joins. The embedded store can go through its entries instead.
    fn member_tags(&self, call: &Call) -> impl Iterator<Item = &Name> {
        let joins = self.draft.is_some() && !call.engine().properties.is_embedded;
        self.tags.iter().filter(move |tag| joins && call.cache.space.own_tag(tag).is_some())
    }

    /// Takes its part of the replies to [`Self::ask_for_versions`].
    pub fn take_versions(&mut self, call: &Call, replies: &mut &[Reply]) {
        let count = self.tags.len() + self.member_tags(call).count();
        let own = replies.split_off(..count).expect("each job has a reply");
        match (tokens_in(&own[..self.tags.len()]), &self.versions) {
            (Some(now), Some(before)) if now.starts_with(before) => self.versions = Some(now),
            (Some(_), _) => self.refuse(call, Count::RefusedFills),
            (None, _) => self.refuse(call, Count::StoreErrors),
        }
    }

    pub fn refuse(&mut self, call: &Call, why: Count) {
        self.versions = None;
        call.counters.add(why, self.draft.take().is_some().into());
    }
}
