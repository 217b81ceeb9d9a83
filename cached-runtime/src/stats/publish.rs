//! Hands the counters to the `metrics` crate, away from the path of a hit.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::figures::Count;
use super::table::CounterTable;

/// What has been published. Only differences are sent, so that several caches add up.
#[derive(Default)]
pub(crate) struct Publisher(Mutex<Published>);

#[derive(Clone, Default)]
struct Published {
    counts: HashMap<(&'static str, usize), u64>,
    gauges: HashMap<&'static str, f64>,
}

impl Publisher {
    /// For the child of a `fork`. A thread of the parent may have held the lock, and was then
    /// publishing the current totals.
    pub fn inherit(&self, parent: &Self, counter_table: &CounterTable) {
        let published = &mut *self.0.lock();
        if let Some(inherited) = parent.0.try_lock() {
            return published.clone_from(&inherited);
        }
        for counters in counter_table.all() {
            let get_total =
                |&count| ((counters.template.text, count as usize), counters.total(count));
            published.counts.extend(Count::ALL.iter().map(get_total));
        }
    }

    pub fn publish(&self, counter_table: &CounterTable, gauges: &[(&'static str, f64)]) {
        let mut published = self.0.lock();
        for counters in counter_table.all() {
            let template = counters.template.text;
            for &count in Count::ALL {
                let total = counters.total(count);
                let earlier =
                    published.counts.insert((template, count as usize), total).unwrap_or(0);
                let name = format!("cache_{}_total", count.name());
                metrics::counter!(name, "template" => template).increment(total - earlier);
            }
        }
        for &(name, value) in gauges {
            let earlier = published.gauges.insert(name, value).unwrap_or(0.0);
            metrics::gauge!(name).increment(value - earlier);
        }
    }
}
