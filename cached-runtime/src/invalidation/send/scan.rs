//! The scans that carry sweeps out. They keep the order of a delivery.

use super::sender::InvalidationSender;
use crate::invalidation::target::Sweep;
use crate::key::{Group, Kind, Name};
use crate::store::layout::PendingCommit;
use crate::store::{Cursor, Job, Op, Unavailable};

/// How far some sweeps have got. After an error they go on from here.
#[derive(Clone, Copy, Default)]
pub(crate) enum Progress {
    #[default]
    NotBegun,
    Records(Cursor),
    /// These take a scan of their own: until the first one has ended, a body can still make a
    /// version and then read an old entry under it.
    Versions(Cursor),
    PatternsNotBegun,
    /// A value may depend on a pattern whose members' versions have expired.
    Patterns(Cursor),
    Groups,
}

pub(crate) async fn sweep(
    sender: &InvalidationSender,
    sweeps: &[Sweep],
    progress: &mut Progress,
) -> Result<(), Unavailable> {
    let root = &sender.root;
    let has = |kinds: &[Kind]| sweeps.iter().any(|sweep| kinds.contains(&sweep.kind));
    let record_job = |name: Name| match sweeps.iter().find(|sweep| sweep.covers(&name))?.kind {
        // Without a namespace the scan also meets other programs' keys, which a purge spares.
        Kind::Entry => Some((name, Op::Purge { version: None })),
        Kind::Tag | Kind::Filter => Some((name, Op::Discard)),
        Kind::Version | Kind::Group => None,
    };
    let version_job = |name: Name| {
        sweeps.iter().any(|sweep| sweep.covers_version(&name)).then_some((name, Op::Discard))
    };
    let pattern_job = |name: Name| {
        sweeps.iter().any(|sweep| sweep.covers_pattern(&name)).then_some((name, Op::Discard))
    };
    let deletes_groups = sweeps.iter().any(Sweep::covers_all_groups);
    loop {
        *progress = match *progress {
            Progress::NotBegun => {
                let groups =
                    sweeps.iter().filter(|sweep| sweep.has_pending_commit).flat_map(Sweep::groups);
                run(
                    sender,
                    groups
                        .map(|group| {
                            (
                                root.get_group_marker_name(group),
                                Op::extend_marker(PendingCommit::LATE_COMMIT),
                            )
                        })
                        .collect(),
                )
                .await?;
                if has(&[Kind::Tag, Kind::Group]) {
                    run(
                        sender,
                        sender.logs().names.iter().map(|log| (log.clone(), Op::Discard)).collect(),
                    )
                    .await?;
                }
                Progress::Records(Cursor::default())
            }
            Progress::Records(cursor) if has(&[Kind::Entry, Kind::Tag, Kind::Filter]) => {
                let next = page(sender, cursor, record_job).await?;
                next.map_or(Progress::Versions(Cursor::default()), Progress::Records)
            }
            Progress::Versions(cursor) if has(&[Kind::Entry, Kind::Filter]) => {
                page(sender, cursor, version_job)
                    .await?
                    .map_or(Progress::PatternsNotBegun, Progress::Versions)
            }
            Progress::Records(_) | Progress::Versions(_) => Progress::PatternsNotBegun,
            // Without a group no pattern is in use, and a load that widens later finds its members gone.
            Progress::PatternsNotBegun if !deletes_groups && has_any_group(sender).await? => {
                Progress::Patterns(Cursor::default())
            }
            Progress::PatternsNotBegun => Progress::Groups,
            Progress::Patterns(cursor) => page(sender, cursor, pattern_job)
                .await?
                .map_or(Progress::Groups, Progress::Patterns),
            Progress::Groups => break,
        };
    }
    let group_op = if deletes_groups { Op::Discard } else { Op::ChangeGroup { member: None } };
    run(sender, Group::all().map(|group| (root.group_version(group), group_op.clone())).collect())
        .await?;
    sender.store.one(&"".into(), Op::Announce).await?;
    sender.tier.change("");
    Ok(())
}

async fn has_any_group(sender: &InvalidationSender) -> Result<bool, Unavailable> {
    let jobs = Group::all().map(|group| (sender.root.group_version(group), Op::Read));
    let replies = sender.store.send(jobs.collect()).await;
    replies.iter().try_fold(false, |has_any, reply| {
        Ok(has_any || reply.as_ref().map_err(|_| Unavailable)?.token().is_some())
    })
}

/// Returns the cursor of the next page.
async fn page(
    sender: &InvalidationSender,
    cursor: Cursor,
    job_for: impl Fn(Name) -> Option<Job>,
) -> Result<Option<Cursor>, Unavailable> {
    let (names, next) = sender.store.scan(sender.root.namespace(), cursor).await?;
    run(sender, names.into_iter().filter_map(job_for).collect()).await?;
    Ok(next)
}

async fn run(sender: &InvalidationSender, jobs: Vec<Job>) -> Result<(), Unavailable> {
    if jobs.is_empty() {
        return Ok(());
    }
    sender.store.send(jobs).await.iter().all(Result::is_ok).then_some(()).ok_or(Unavailable)
}
