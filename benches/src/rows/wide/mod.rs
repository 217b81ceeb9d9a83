//! Ours alone: every feature and shape of data, on every store.

mod data;
mod failures;
mod features;
mod interfaces;

use super::Row;
use crate::harness::{Bench, Call, Callers, Contender, Expect, Ids, OURS, Pace, Workload};
use crate::servers::Store;

pub const TASKS: usize = 32;
const IDS: u64 = 1_000;

pub fn rows() -> Vec<Row> {
    let mut grid = Grid(Vec::new());
    interfaces::add(&mut grid);
    data::add(&mut grid);
    features::add(&mut grid);
    failures::add(&mut grid);
    grid.0
}

struct Grid(Vec<Row>);

impl Grid {
    /// Adds a row for each store, and returns them. `enter` runs only in the row's own process.
    fn add_prepared(
        &mut self,
        name: &str,
        stores: &[Store],
        enter: impl Fn(&Bench, Callers) -> Contender + Copy + 'static,
    ) -> &mut [Row] {
        let first = self.0.len();
        self.0.extend(stores.iter().map(|&store| {
            let callers =
                if store == Store::Embedded { Callers::Threads(1) } else { Callers::Tasks(TASKS) };
            Row::new(format!("wide/{name}/{}", store.name()), store, move |bench| {
                bench.race(Pace::SURVEY, [enter(bench, callers)]).speeds()
            })
        }));
        &mut self.0[first..]
    }

    fn add(&mut self, name: &str, ids: Ids, expect: Expect, call: impl Call) {
        self.add_prepared(name, &Store::ALL, move |_, callers| {
            Workload::new(callers, ids, expect).by(OURS, call)
        });
    }

    fn hit(&mut self, name: &str, call: impl Call) {
        self.add(&format!("{name}/hit"), Ids::Uniform(IDS), Expect::NoLoads, call);
    }

    fn miss(&mut self, name: &str, call: impl Call) {
        self.add(&format!("{name}/miss"), Ids::Fresh, Expect::Misses, call);
    }

    fn hit_and_miss(&mut self, name: &str, call: impl Call) {
        self.hit_and_miss_prepared(name, IDS, move |_| call);
    }

    fn hit_and_miss_prepared<C: Call>(
        &mut self,
        name: &str,
        ids: u64,
        prepare: impl Fn(&Bench) -> C + Copy + 'static,
    ) {
        let paths =
            [("hit", Ids::Uniform(ids), Expect::NoLoads), ("miss", Ids::Fresh, Expect::Misses)];
        for (path, ids, expect) in paths {
            self.add_prepared(&format!("{name}/{path}"), &Store::ALL, move |bench, callers| {
                Workload::new(callers, ids, expect).by(OURS, prepare(bench))
            });
        }
    }
}
