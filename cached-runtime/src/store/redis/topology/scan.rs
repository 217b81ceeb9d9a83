//! Lists the keys of every shard, and starts over if slots move meanwhile, since it could miss
//! theirs.

use std::sync::Arc;

use futures_util::future::try_join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::router::{Router, Routes};
use crate::key::Name;
use crate::store::contract::{Cursor, Page};
use crate::store::op::Unavailable;
use crate::store::redis::protocol::frame::Frame;

/// In a line of `CLUSTER NODES`, the slots come after this many fields.
const FIELDS_BEFORE_SLOTS: usize = 8;

/// How many keys the server looks at for a page, which takes it a few milliseconds.
const PAGE: &str = "5000";

pub(crate) async fn page(
    router: Arc<Router>,
    prefix: String,
    cursor: Cursor,
) -> Result<Page, Unavailable> {
    let routes = router.started().await;
    let first_layout = match cursor.layout {
        Some(layout) => layout,
        None => layout(&router, &routes).await?,
    };
    // A namespace has no character that is special in a pattern.
    let (position, pattern) = (cursor.position.to_string(), prefix + "*");
    let start_over = Ok((Vec::new(), Some(Cursor::default())));
    let Some(node) = routes.nodes.get(cursor.shard) else {
        return if cursor.shard > 0 { start_over } else { Err(Unavailable) };
    };
    let reply = node.query(&["SCAN", &position, "MATCH", &pattern, "COUNT", PAGE]).await?;
    let [position, names] = reply.items() else { return Err(Unavailable) };
    let position: u64 = position.number().ok_or(Unavailable)?;
    let next = Cursor {
        shard: cursor.shard + usize::from(position == 0),
        position,
        layout: Some(first_layout),
    };
    let next = (next.shard < routes.nodes.len()).then_some(next);
    if next.is_none() && layout(&router, &routes).await? != first_layout {
        return start_over;
    }
    Ok((names.items().iter().filter_map(Frame::text).map(Name::from).collect(), next))
}

/// A hash of each primary's own list of its slots. Fails unless they are at rest, and all there.
async fn layout(router: &Router, routes: &Routes) -> Result<u64, Unavailable> {
    if !router.common.is_cluster() {
        return Ok(0);
    }
    let lists =
        try_join_all(routes.nodes.iter().map(|node| node.query(&["CLUSTER", "NODES"]))).await?;
    let own_lines =
        lists.iter().filter_map(|list| list.text()?.lines().find(|line| line.contains("myself")));
    let ranges: Vec<Vec<&str>> =
        own_lines.map(|line| line.split(' ').skip(FIELDS_BEFORE_SLOTS).collect()).collect();
    // A slot in migration is written in brackets, and so is no number.
    let size = |range: &&str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    if ranges.iter().flatten().map(size).sum::<Option<usize>>()
        != Some(routes.topology.owners.iter().flatten().count())
    {
        router.common.recheck.notify_one();
        return Err(Unavailable);
    }
    Ok(xxh3_64(format!("{ranges:?}").as_bytes()))
}
