//! Parses `CLUSTER NODES`.

use std::ops::RangeInclusive;

/// What one node believes about a member of its cluster.
#[derive(PartialEq)]
pub(crate) struct Member {
    /// The index of the member that this one replicates.
    pub(crate) primary: Option<usize>,
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    /// Zero without slots, because nodes need not agree on the epoch of such a member.
    pub(crate) epoch: u64,
}

/// The members in the order of `ids`, or `None` while the node has yet to meet one of them.
pub(crate) fn parse(reply: &str, ids: &[String]) -> Option<Vec<Member>> {
    ids.iter()
        .map(|id| {
            let line = reply.lines().find(|line| line.starts_with(id))?;
            let fields: Vec<&str> = line.split(' ').collect();
            // Slots in migration are listed a second time, in brackets.
            let slots: Vec<_> = fields[8..]
                .iter()
                .filter(|field| !field.starts_with('['))
                .map(|field| range(field))
                .collect();
            Some(Member {
                primary: ids.iter().position(|id| id == fields[3]),
                epoch: if slots.is_empty() { 0 } else { fields[6].parse().expect("an epoch") },
                slots,
            })
        })
        .collect()
}

fn range(field: &str) -> RangeInclusive<u16> {
    let (first, last) = field.split_once('-').unwrap_or((field, field));
    first.parse().expect("a slot")..=last.parse().expect("a slot")
}
