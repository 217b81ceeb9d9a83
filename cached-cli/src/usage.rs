//! `usage`.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use cached_runtime::private::console::{Console, Named};
use console::style;
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use crate::entries::{self, find_version_index};
use crate::failure::Outcome;
use crate::output::{Output, safe};

/// Further prefixes or tenants are counted together, so that memory is bounded.
const MAX_GROUPS: usize = 50_000;
const OTHERS: &str = "(others)";
const BAR: usize = 24;

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: u64,
    entries: u64,
}

#[derive(Default)]
struct Groups(HashMap<String, Size>);

#[derive(Default)]
struct Usage {
    total: Size,
    prefixes: Groups,
    tenants: Groups,
    largest: BinaryHeap<Reverse<(usize, String)>>,
}

impl Size {
    fn add(&mut self, other: Self) {
        (self.bytes, self.entries) = (self.bytes + other.bytes, self.entries + other.entries);
    }
}

impl Groups {
    fn add(&mut self, name: String, size: Size) {
        let has_room = self.0.len() < MAX_GROUPS || self.0.contains_key(&name);
        self.0.entry(if has_room { name } else { OTHERS.into() }).or_default().add(size);
    }

    /// The largest, and then the sum of the rest.
    fn top(mut self, count: usize) -> Vec<(String, Size)> {
        let (mut rest, mut all) =
            (self.0.remove(OTHERS).unwrap_or_default(), Vec::from_iter(self.0));
        all.sort_by(|one, other| (other.1.bytes, &one.0).cmp(&(one.1.bytes, &other.0)));
        all.drain(count.min(all.len())..).for_each(|(_, size)| rest.add(size));
        all.extend((rest.entries > 0).then(|| (OTHERS.into(), rest)));
        all
    }
}

pub async fn run(console: &Console, top: u16, output: Output) -> Outcome {
    let add = |usage: &mut Usage, Named { tenants, text, .. }, bytes: usize| {
        let (size, tenant) = (Size { bytes: bytes as u64, entries: 1 }, tenants.join("/"));
        usage.total.add(size);
        usage.prefixes.add(prefix(&text), size);
        let key = if tenants.is_empty() { text } else { format!("{text} of {tenant}") };
        if !tenants.is_empty() {
            usage.tenants.add(tenant, size);
        }
        usage.largest.push(Reverse((bytes, key)));
        if usage.largest.len() > top.into() {
            usage.largest.pop();
        }
    };
    let Usage { total, prefixes, tenants, largest } = entries::fold(console, |_| true, add).await?;
    let (prefixes, tenants) = (prefixes.top(top.into()), tenants.top(top.into()));
    let key = |Reverse((bytes, key)): Reverse<(usize, _)>| {
        (key, Size { bytes: bytes as u64, entries: 1 })
    };
    let largest = Vec::from_iter(largest.into_sorted_vec().into_iter().map(key));
    let rows = |rows: &[(String, Size)]| {
        Value::from_iter(rows.iter().map(
            |(name, size)| json!({ "name": name, "entries": size.entries, "bytes": size.bytes }),
        ))
    };
    let json = json!({ "entries": total.entries, "bytes": total.bytes, "prefixes": rows(&prefixes), "tenants": rows(&tenants), "largest": rows(&largest) });
    output.print(json, || {
        let tables = [("By prefix", &prefixes), ("By tenant", &tenants), ("Largest", &largest)]
            .map(|(title, rows)| table(title, rows));
        format!(
            "{} entries, {}{}",
            HumanCount(total.entries),
            HumanBytes(total.bytes),
            tables.concat()
        )
    });
    Ok(true)
}

/// Up to the version, and the segment after it if that is a word.
fn prefix(key: &str) -> String {
    let (segments, version) =
        (Vec::from_iter(key.split(':')), find_version_index(key).unwrap_or(0));
    let is_value = |segment: &&str| segment.starts_with(|first: char| !first.is_alphabetic());
    let has_name = segments.get(version + 1).is_some_and(|next| !is_value(next));
    segments[..=version + usize::from(has_name)].join(":")
}

fn table(title: &str, rows: &[(String, Size)]) -> String {
    let Some(most) = rows.iter().map(|(_, size)| size.bytes).max() else { return String::new() };
    let line = |(name, size): &(String, Size)| {
        let bar = "█".repeat((size.bytes * BAR as u64).div_ceil(most.max(1)) as usize);
        let (bytes, entries) =
            (HumanBytes(size.bytes).to_string(), HumanCount(size.entries).to_string());
        format!("\n{:<BAR$} {bytes:>11} {entries:>11}  {}", style(bar).cyan(), safe(name))
    };
    format!("\n\n{}{}", style(title).bold(), rows.iter().map(line).collect::<String>())
}
