//! Statistics as a table for people, and what in them deserves attention.

use std::fmt;
use std::time::Duration;

use super::counters::FAILED_AUDIT;
use super::figures::{OutboxStats, ServerStats, Stats, TemplateStats};

const POOR_HIT_RATIO: f64 = 0.8;
/// With fewer calls, a hit ratio says little.
const ENOUGH_CALLS: u64 = 100;
const LATE_ROW: Duration = Duration::from_secs(1);
const LARGE_VALUE: u64 = 1 << 20;

type Column = (&'static str, fn(&TemplateStats) -> String);

const COLUMNS: &[Column] = &[
    ("template", |row| row.template.to_owned()),
    ("hit%", |row| row.hit_ratio().map_or("-".into(), |ratio| format!("{:.1}", ratio * 100.0))),
    ("local", |row| row.local_hits.to_string()),
    ("store", |row| row.store_hits.to_string()),
    ("copy", |row| row.copy_hits.to_string()),
    ("miss", |row| row.misses.to_string()),
    ("stale", |row| row.stale_hits.to_string()),
    ("neg", |row| row.negative_hits.to_string()),
    ("bloom", |row| row.bloom_refusals.to_string()),
    ("loads", |row| row.loads.to_string()),
    ("failed", |row| row.failed_loads.to_string()),
    ("mean load", |row| {
        format!("{:.1?}", Duration::from_micros(row.load_micros / row.loads.max(1)))
    }),
    ("shared", |row| row.shared_loads.to_string()),
    ("waits", |row| row.lock_waits.to_string()),
    ("early", |row| row.early_refreshes.to_string()),
    ("refused", |row| row.refused_fills.to_string()),
    ("ended", |row| row.ended_by_dependencies.to_string()),
    ("mean B", |row| (row.stored_bytes / row.fills.max(1)).to_string()),
    ("max B", |row| row.largest_value.to_string()),
    ("errors", |row| row.store_errors.to_string()),
];

impl Stats {
    /// What deserves attention, one sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> =
            self.outage.iter().map(|cause| format!("store: {cause}")).collect();
        if self.queued_invalidations > 0 {
            warnings
                .push(format!("{} invalidations are not delivered yet", self.queued_invalidations));
        }
        if let Some(OutboxStats { backlog, age }) =
            self.outbox.filter(|outbox| outbox.age >= LATE_ROW)
        {
            warnings.push(format!("{backlog} rows wait in the outbox, the oldest for {age:.0?}"));
        }
        if self.lost_counts > 0 {
            warnings.push(format!(
                "{} counts were dropped, because too many were waiting",
                self.lost_counts
            ));
        }
        if self.sweeps > 0 {
            warnings.push(format!("{} sweeps are scanning the store, or waiting to", self.sweeps));
        }
        for row in &self.templates {
            warnings
                .extend(row.warnings().into_iter().map(|text| format!("{}: {text}", row.template)));
        }
        for server in &self.servers {
            warnings.extend(server.warnings().into_iter().map(|text| format!("server: {text}")));
        }
        warnings.dedup();
        warnings
    }
}

impl TemplateStats {
    fn warnings(&self) -> Vec<String> {
        let ratio = self.hit_ratio().filter(|_| self.hits() + self.misses >= ENOUGH_CALLS);
        let warnings = [
            self.switched_off.then(|| "switched off".to_owned()),
            ratio.filter(|ratio| *ratio < POOR_HIT_RATIO).map(|ratio| {
                format!("the hit ratio is {:.1}%, under 80%: is the TTL too short, or the key too narrow?", ratio * 100.0)
            }),
            (self.ended_by_dependencies >= ENOUGH_CALLS && self.ended_by_dependencies * 5 > self.hits() + self.misses).then(|| {
                format!("its dependencies have ended it {} times: build it from fewer cached values, or put those that it can do without in `untracked`", self.ended_by_dependencies)
            }),
            (self.failed_audits > 0).then(|| format!("{} of {} audited hits were wrong: {FAILED_AUDIT}", self.failed_audits, self.audits)),
            (self.unchecked_connections > 0).then(|| {
                format!("{} calls were not cached, because their connection could not be asked whether a transaction is open: the log names the feature to enable", self.unchecked_connections)
            }),
            (self.oversized > 0).then(|| format!("{} oversized values were not stored", self.oversized)),
            (self.largest_value > LARGE_VALUE).then(|| {
                format!("an entry of {} bytes holds up other commands: cache smaller pieces", self.largest_value)
            }),
            (self.unstorable > 0).then(|| {
                format!("{} values were not stored, and the log says why", self.unstorable)
            }),
        ];
        warnings.into_iter().flatten().collect()
    }
}

impl ServerStats {
    fn warnings(&self) -> Vec<String> {
        let warnings = [
            (self.evicted_keys > 0)
                .then(|| format!("{} keys were evicted: add memory, or shorten TTLs", self.evicted_keys)),
            (self.eviction_policy == "noeviction").then(|| {
                "maxmemory-policy is noeviction, so a full server stops caching: use allkeys-lfu or allkeys-lru".to_owned()
            }),
            (self.max_memory == 0).then(|| "maxmemory is not set, so nothing bounds its memory".to_owned()),
        ];
        warnings.into_iter().flatten().collect()
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![String::new(); self.templates.len() + 1];
        for (index, (title, cell)) in COLUMNS.iter().enumerate() {
            let cells: Vec<String> =
                [(*title).to_owned()].into_iter().chain(self.templates.iter().map(cell)).collect();
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &if index == 0 {
                    format!("{cell:<width$}")
                } else {
                    format!("  {cell:>width$}")
                };
            }
        }
        lines.extend(self.warnings().iter().map(|warning| format!("! {warning}")));
        f.write_str(&lines.join("\n"))
    }
}
