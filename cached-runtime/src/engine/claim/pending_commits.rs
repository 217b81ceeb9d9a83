//! What pending commits mean for a load: it may have read the row from before a late commit.

use std::time::Duration;

use crate::clock::millis;
use crate::engine::call::state::Call;
use crate::engine::model::dependencies::earlier;
use crate::entry::Millis;
use crate::key::{Group, Name};
use crate::store::layout::PendingCommit;
use crate::store::{Answer, Job, Op, Reply};

/// However recent the write, so that a hot key is not loaded for every call.
const MIN_TTL: Duration = Duration::from_millis(10);

/// When a loaded value has to end, on the engine's clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct PendingCommitLimit {
    strict: Option<Duration>,
    /// This one gives way to [`MIN_TTL`].
    lenient: Option<Duration>,
}

impl PendingCommitLimit {
    /// From the reads of pending-commit markers, which were answered at `received`, for a load that began at
    /// `began`. A record that could not be read counts as none.
    pub fn from_replies<'a>(
        replies: impl IntoIterator<Item = &'a Reply>,
        began: Duration,
        received: Duration,
    ) -> Self {
        Self::combine_replies(replies, began, received, |pending_commit, start| {
            let unstored = (start < pending_commit.unstored_until).then_some(Duration::ZERO);
            let replica = (start < pending_commit.replica_until)
                .then(|| Duration::from_millis(pending_commit.replica_until - start));
            // A commit that the load has missed came after its start. So a life as long as the time
            // from the write to that start hides the commit for no longer than it was late.
            let lenient = (start < pending_commit.shortened_until)
                .then(|| get_write_age(pending_commit, start));
            Self { strict: earlier(unstored, replica), lenient }
        })
    }

    /// The same for the replies to [`read_groups`].
    ///
    /// A writer backdates a group's record by the TTL of the name's own record. Once that has
    /// expired, the backdated age is at most twice the true one.
    pub fn from_groups(replies: &[Reply], began: Duration, received: Duration) -> Self {
        Self::combine_replies(replies, began, received, |pending_commit, start| Self {
            strict: None,
            lenient: Some(get_write_age(pending_commit, start) / 2),
        })
    }

    /// `get_limit` takes a record and the load's start on the store's clock, and returns spans from
    /// that start.
    fn combine_replies<'a>(
        replies: impl IntoIterator<Item = &'a Reply>,
        began: Duration,
        received: Duration,
        get_limit: fn(PendingCommit, Millis) -> Self,
    ) -> Self {
        let parse = |reply: &Reply| {
            let Ok(Answer::Record(bytes, now)) = reply else { return None };
            Some(get_limit(
                PendingCommit::parse(bytes)?,
                now.saturating_sub(millis(received - began)),
            ))
        };
        let spans = replies.into_iter().filter_map(parse).fold(Self::default(), Self::and);
        let add_start = |span| began + span;
        Self { strict: spans.strict.map(add_start), lenient: spans.lenient.map(add_start) }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            strict: earlier(self.strict, other.strict),
            lenient: earlier(self.lenient, other.lenient),
        }
    }

    /// For a load that ends `now`.
    pub fn deadline(self, now: Duration) -> Option<Duration> {
        earlier(self.strict, self.lenient.map(|end| end.max(now + MIN_TTL)))
    }
}

/// The time from the latest write in `pending_commit` to `start`.
fn get_write_age(pending_commit: PendingCommit, start: Millis) -> Duration {
    let age = (start + PendingCommit::LATE_COMMIT.shortened_until)
        .saturating_sub(pending_commit.shortened_until);
    Duration::from_millis(age)
}

/// Reads the pending-commit marker of a key or a tag, after the claim or the version in the job before it.
/// 1. A writer records its marker, and then deletes the fence or the version.
/// 2. So a load either finds the marker, or has a fence or a version that is going to be deleted.
pub(crate) fn read_after(call: &Call, name: &str) -> Job {
    (call.cache.space.get_marker_name(name), Op::ReadAfter)
}

/// Reads the pending-commit markers of the names' groups, for the writers that could not tell which names
/// they have written, or have written too many.
pub(crate) fn read_groups<'a>(
    call: &Call,
    names: impl Iterator<Item = &'a Name>,
) -> impl Iterator<Item = Job> {
    let space = &call.cache.space;
    let mut groups: smallvec::SmallVec<Group, 4> = names.map(|name| space.group_of(name)).collect();
    groups.sort_unstable();
    groups.dedup();
    groups.into_iter().map(|group| (space.get_group_marker_name(group), Op::Read))
}
