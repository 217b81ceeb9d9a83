//! The counters of all templates of one cache.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;

use super::counters::Counters;
use super::figures::TemplateStats;
use crate::key::Template;

const SHORTCUTS: usize = 251;

#[derive(Default)]
pub(crate) struct CounterTable(
    ArcSwap<HashMap<&'static str, Arc<Slot>, foldhash::fast::RandomState>>,
);

struct Slot {
    counters: Arc<Counters>,
    leaked: OnceLock<&'static Arc<Counters>>,
}

impl CounterTable {
    pub fn get_counters(&self, template: &'static Template) -> Arc<Counters> {
        self.with(template, |slot| slot.counters.clone())
    }

    /// Only for the default cache, which is never dropped. It spares all threads a fight over a
    /// reference count, and most templates the hashing of their text.
    pub fn of_default_cache(&self, template: &'static Template) -> &'static Arc<Counters> {
        static BY_ADDRESS: [OnceLock<(&Template, &Arc<Counters>)>; SHORTCUTS] =
            [const { OnceLock::new() }; SHORTCUTS];
        let find = || {
            self.with(template, |slot| {
                *slot.leaked.get_or_init(|| Box::leak(Box::new(slot.counters.clone())))
            })
        };
        let shortcut = &BY_ADDRESS[std::ptr::from_ref(template).addr() % SHORTCUTS];
        let &(first, counters) = shortcut.get_or_init(|| (template, find()));
        if std::ptr::eq(first, template) { counters } else { find() }
    }

    fn with<T>(&self, template: &'static Template, read: impl FnOnce(&Slot) -> T) -> T {
        loop {
            if let Some(slot) = self.0.load().get(template.text) {
                return read(slot);
            }
            self.0.rcu(|slots| {
                let open =
                    || Slot { counters: Counters::new(template).into(), leaked: OnceLock::new() };
                let mut slots = HashMap::clone(slots);
                slots.entry(template.text).or_insert_with(|| open().into());
                slots
            });
        }
    }

    pub fn all(&self) -> Vec<Arc<Counters>> {
        let mut all: Vec<_> = self.0.load().values().map(|slot| slot.counters.clone()).collect();
        all.sort_by_key(|counters| counters.template.text);
        all
    }

    pub fn snapshot(&self) -> Vec<TemplateStats> {
        let row = |counters: &Arc<Counters>| TemplateStats {
            template: counters.template.text,
            largest_value: counters.largest_value(),
            longest_load: counters.longest_load(),
            switched_off: counters.switched_off.load(Relaxed),
            ..TemplateStats::from_totals(|count| counters.total(count))
        };
        self.all().iter().map(row).collect()
    }
}
