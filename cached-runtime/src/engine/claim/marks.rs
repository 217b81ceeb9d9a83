//! What stands in for the versions of result tags, whose names are not known before the load.

use std::time::Duration;

use super::pending_commits::PendingCommitLimit;
use crate::engine::call::leases::LEASED_TTL;
use crate::engine::call::state::Call;
use crate::engine::call::versions::{paired, tokens_in, version_job};
use crate::engine::model::dependencies::Dependencies;
use crate::entry::Token;
use crate::key::Name;
use crate::random;
use crate::registry::Use;
use crate::store::layout::LogMark;
use crate::store::{Answer, Job, Op, Reply};

#[derive(Default)]
pub(crate) struct Marks {
    /// The head of each tag log.
    pub logs: Vec<Option<LogMark>>,
    /// For a tracked call, the versions of the tags' groups.
    pub groups: Option<Vec<(Name, Token)>>,
    /// From the pending commits under any tag of those groups.
    pending_commit: PendingCommitLimit,
}

impl Marks {
    /// Adds its jobs, and returns the groups that they are about.
    pub fn ask(call: &Call, jobs: &mut Vec<Job>) -> Option<Vec<Name>> {
        let (space, tags) = (&call.cache.space, call.policy.result_tags);
        if tags.is_empty() {
            return None;
        }
        let sample_of = |tag: &Use| {
            let sample =
                tag.template().filter(|template| template.has_one_group())?.render_sample("0");
            Some(space.tag(|out| out.literal(&sample)))
        };
        let samples: Option<Vec<Name>> =
            call.is_tracked().then(|| tags.iter().map(sample_of).collect()).flatten();
        let versions = samples.map(|samples| {
            let version_of = |sample: &Name| {
                let (group, version) =
                    (space.group_of(sample), space.group_version(space.group_of(sample)));
                jobs.extend([
                    version_job(&version, LEASED_TTL),
                    (space.get_any_tag_marker_name(group), Op::Read),
                ]);
                version
            };
            samples.iter().chain(&call.aliases(&samples)).map(version_of).collect()
        });
        let logs = call.engine().invalidator.logs().names;
        jobs.extend(logs.iter().map(|log| (log.clone(), Op::MarkLog { nonce: random::nonce() })));
        versions
    }

    /// From the replies to the jobs of [`Self::ask`].
    pub fn take(groups: Option<Vec<Name>>, replies: &[Reply], received: Duration) -> Self {
        let (of_groups, logs) = replies.split_at(2 * groups.as_ref().map_or(0, Vec::len));
        let head = |reply: &Reply| match reply {
            Ok(Answer::Bytes(head)) => LogMark::parse(head),
            _ => None,
        };
        Self {
            logs: logs.iter().map(head).collect(),
            groups: groups
                .and_then(|names| Some(paired(&names, &tokens_in(of_groups.iter().step_by(2))?))),
            pending_commit: PendingCommitLimit::from_replies(
                of_groups.iter().skip(1).step_by(2),
                received,
                received,
            ),
        }
    }

    /// What a `None` or an `Err` depends on. It has no result tags, and the writer of its row may
    /// name any of them.
    pub fn in_place_of_tags(&self, call: &Call, now: Duration) -> Dependencies {
        let has_none = call.policy.result_tags.is_empty();
        let versions = if has_none { Some(Vec::new()) } else { self.groups.clone() };
        Dependencies {
            deadline: self.pending_commit.deadline(now),
            ..Dependencies::from_versions(versions)
        }
    }
}
