//! The one round trip before a load, which gets all that its value is later checked against.

use std::time::Duration;

use smallvec::SmallVec;

use super::marks::Marks;
use super::pending_commits::{self, PendingCommitLimit};
use crate::engine::call::state::Call;
use crate::engine::call::versions::{tokens_in, version_job};
use crate::entry::{Millis, Token};
use crate::store::{Job, Replies, Reply, ReplyFuture};

pub(crate) struct Prepared {
    pub marks: Marks,
    indices: SmallVec<usize, 1>,
    replies: Replies,
    received: Duration,
    /// From the records of whole groups.
    pending_commit: PendingCommitLimit,
}

pub(crate) struct PreparedKey<'a> {
    /// The reply to the key's own job.
    pub first: &'a Reply,
    /// Of its argument tags. `None` if any of its replies is missing.
    pub versions: Option<Vec<Token>>,
    pub pending_commit: PendingCommitLimit,
    /// On the engine's clock.
    pub received: Duration,
}

impl Prepared {
    /// `firsts` has each key's index, and the job that gets its fence or its version. The replies
    /// are awaited in `unanswered`, which still has them if this is cancelled.
    pub async fn ask(
        call: &Call,
        firsts: impl IntoIterator<Item = (usize, Job)>,
        ttl: Millis,
        unanswered: &mut Option<ReplyFuture>,
    ) -> Self {
        let (mut indices, mut jobs) = (SmallVec::<usize, 1>::new(), Vec::new());
        for (index, first) in firsts {
            let key = &call.keys[index];
            jobs.extend([first, pending_commits::read_after(call, &key.name)]);
            jobs.extend(
                key.tags.iter().flat_map(|tag| {
                    [version_job(tag, ttl), pending_commits::read_after(call, tag)]
                }),
            );
            indices.push(index);
        }
        let keys = indices.iter().map(|&index| &call.keys[index]);
        let groups_start = jobs.len();
        jobs.extend(pending_commits::read_groups(
            call,
            keys.flat_map(|key| key.tags.iter().chain([&key.name])),
        ));
        let marks_start = jobs.len();
        let groups = Marks::ask(call, &mut jobs);

        let replies = unanswered.insert(call.engine().store.send(jobs)).await;
        *unanswered = None;
        let received = call.engine().clock.now();
        let pending_commit = PendingCommitLimit::from_groups(
            &replies[groups_start..marks_start],
            received,
            received,
        );
        let marks = Marks::take(groups, &replies[marks_start..], received);
        Self { marks, indices, replies, received, pending_commit }
    }

    pub fn keys<'a>(&'a self, call: &'a Call) -> impl Iterator<Item = PreparedKey<'a>> {
        let (mut rest, received) = (&self.replies[..], self.received);
        self.indices.iter().map(move |&index| {
            let own;
            (own, rest) = rest.split_at(2 + 2 * call.keys[index].tags.len());
            let (versions, markers) =
                (own.iter().step_by(2).skip(1), own.iter().skip(1).step_by(2));
            PreparedKey {
                first: &own[0],
                versions: tokens_in(versions).filter(|_| markers.clone().all(Result::is_ok)),
                pending_commit: PendingCommitLimit::from_replies(markers, received, received)
                    .and(self.pending_commit),
                received,
            }
        })
    }
}
