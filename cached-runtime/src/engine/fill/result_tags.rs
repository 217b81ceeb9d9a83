//! Gets the versions of the tags that come from a result, and checks that no write has raced the
//! load.

use std::collections::HashSet;

use super::entry_draft::Ending;
use super::item::Item;
use crate::engine::call::state::Call;
use crate::engine::claim::pending_commits::{self, PendingCommitLimit};
use crate::key::Name;
use crate::stats::Count;
use crate::store::layout::{LogMark, hashes_in};
use crate::store::{Answer, Op};

/// A tag from the result had no version before the load, so the log stands in for one.
/// 1. A writer appends the tag to the log, and then deletes its version.
/// 2. The load gets the version, and then reads the log.
/// 3. So the load either finds the tag in the log, or has a version that is going to be deleted.
pub(crate) async fn resolve(
    call: &Call,
    items: &mut [Item],
    marks: &[Option<LogMark>],
    ending: &Ending,
) {
    let (store, logs) = (&call.engine().store, call.engine().invalidator.logs());
    let is_selected =
        |item: &&mut Item| item.versions.is_some() && (item.draft.is_some() || call.is_tracked());
    let mut items: Vec<&mut Item> = items.iter_mut().filter(is_selected).collect();
    let mut jobs = Vec::new();
    items.iter().for_each(|item| item.ask_for_versions(call, &mut jobs));
    if jobs.is_empty() {
        return;
    }
    let replies = store.send(jobs).await;
    let mut rest = &replies[..];
    let mut tag_hashes = vec![HashSet::new(); logs.names.len()];
    for item in &mut items {
        item.take_versions(call, &mut rest);
        // Asked first: what leaves the queue after this is in the log by the time it is read.
        if call.backlog().holds(
            item.result_tags()
                .iter()
                .flat_map(|tag| [tag, &logs.names[logs.get_position(tag).0]])
                .map(|name| &**name),
        ) {
            item.refuse(call, Count::RefusedFills);
        }
        for (log, hash) in item.result_tags().iter().map(|tag| logs.get_position(tag)) {
            tag_hashes[log].insert(hash);
        }
    }

    let read = |log: usize| {
        let mark = (*marks.get(log).filter(|_| !tag_hashes[log].is_empty())?)?;
        let (found, mark) = call.engine().log_tails.search(log, mark, &tag_hashes[log]);
        Some(((log, found), (logs.names[log].clone(), Op::ReadLog { mark })))
    };
    let (numbers, mut jobs): (Vec<_>, Vec<_>) = (0..logs.names.len()).filter_map(read).unzip();
    // The pending-commit markers too are read after the versions.
    let tags = || items.iter().flat_map(|item| item.result_tags());
    jobs.extend(tags().map(|tag| (call.cache.space.get_marker_name(tag), Op::Read)));
    let groups_start = jobs.len();
    jobs.extend(pending_commits::read_groups(call, tags()));
    let replies = store.send(jobs).await;
    let (began, received) = (ending.now - ending.took, call.engine().clock.now());
    let of_groups = PendingCommitLimit::from_groups(&replies[groups_start..], began, received);
    let mut markers = &replies[numbers.len()..groups_start];
    for item in &mut items {
        let own = markers.split_off(..item.result_tags().len()).expect("each job has a reply");
        let limit = PendingCommitLimit::from_replies(own, began, received).and(of_groups);
        item.lifetime.end_by(limit.deadline(ending.now), ending);
        item.draft.take_if(|_| item.lifetime.fresh_for == 0);
        if own.iter().any(Result::is_err) {
            item.refuse(call, Count::StoreErrors);
        }
    }

    let mut logged: Vec<Option<HashSet<u64>>> = vec![None; logs.names.len()];
    for ((log, mut found), reply) in numbers.into_iter().zip(&*replies) {
        if let Ok(Answer::Bytes(bytes)) = reply {
            found.extend(hashes_in(bytes).filter(|hash| tag_hashes[log].contains(hash)));
            logged[log] = Some(found);
        }
    }
    let is_untouched = |tag: &Name| {
        let (log, hash) = logs.get_position(tag);
        logged[log].as_ref().is_some_and(|hashes| !hashes.contains(&hash))
    };
    for item in items.into_iter().filter(|item| !item.result_tags().iter().all(is_untouched)) {
        item.refuse(call, Count::RefusedFills);
    }
}
