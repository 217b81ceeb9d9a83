//! Functions that are not async.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use cached_runtime::{Cache, blocking, cache, invalidate, key};
use rayon::prelude::*;
use test_servers::{Server, wait_until};

use crate::support::connect;

#[derive(Clone, Default)]
struct Table {
    version: Arc<AtomicU64>,
    loads: Arc<AtomicU64>,
}

impl Table {
    fn read(&self) -> u64 {
        self.loads.fetch_add(1, SeqCst);
        self.version.load(SeqCst)
    }

    fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }

    #[cache(key = "v1:plain-row:<id>", ttl = 1h, lock, max_loads = 4, tag = "plain-rows", skip(self))]
    fn row(&self, id: u64) -> Result<Option<u64>, String> {
        if id == 0 {
            return Ok(None);
        }
        Ok(Some(u8::try_from(self.read()).map_err(|error| error.to_string())?.into()))
    }

    #[invalidate(key = "v1:plain-row:<return>")]
    fn write(&self, id: u64) -> u64 {
        self.version.fetch_add(1, SeqCst);
        id
    }

    #[cache(key = "v1:plain-row:<ids[]>", ttl = 1h, batch, tag = "plain-rows", skip(self))]
    fn rows(&self, ids: &[u64]) -> HashMap<u64, u64> {
        ids.iter().map(|&id| (id, self.read())).collect()
    }

    #[cache(key = "v1:async-over-plain:<id>", ttl = 1h, skip(self))]
    async fn async_over_plain(&self, id: u64) -> Option<u64> {
        self.row(id).unwrap()
    }

    #[cache(key = "v1:plain-over-async:<id>", ttl = 1h, skip(self))]
    fn plain_over_async(&self, id: u64) -> Option<u64> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(self.async_over_plain(id))
    }

    #[cache(key = "v1:plain-stale", ttl = 20ms, stale = 1h, skip(self))]
    fn stale(&self) -> u64 {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(async { self.read() })
    }

    #[cache(key = "v1:plain-slow", ttl = 20ms, stale_if_error = 1h, soft_timeout = 10ms, xfetch = off, skip(self, gate))]
    fn slow(&self, gate: Arc<Mutex<()>>) -> Result<u64, String> {
        let version = self.read();
        drop(gate.lock());
        Ok(version)
    }

    #[cache(key = "v1:plain-sum:<id>", ttl = 1h, lock(wait = 1h), skip(self))]
    fn sum(&self, id: u64) -> u64 {
        (1..=8)
            .into_par_iter()
            .map(blocking::propagate_each(|part| self.row(id + part).unwrap().unwrap()))
            .sum()
    }
}

#[cache(key = "v1:fibonacci:<n>", ttl = 1h)]
fn fibonacci(n: u64) -> u64 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

#[invalidate(tag = "plain-rows")]
fn first_mut<'a>(table: &Table, (numbers, _): (&'a mut [u64], ())) -> &'a mut u64 {
    table.version.fetch_add(1, SeqCst);
    &mut numbers[0]
}

fn on_both(test: impl Fn(&Cache, &Table)) {
    let server = Server::start();
    for cache in [Cache::embedded(), connect(&server.url())] {
        blocking::scope(&cache, || test(&cache, &Table::default()));
    }
}

#[test]
fn with_no_runtime() {
    on_both(|cache, table| {
        assert_eq!(
            (table.row(1), table.row(1), table.row(0)),
            (Ok(Some(0)), Ok(Some(0)), Ok(None))
        );
        assert_eq!((table.rows(&[1, 2]).len(), table.loads()), (2, 2));
        table.write(1);
        assert_eq!((table.row(1), table.row(2)), (Ok(Some(1)), Ok(Some(0))));
        *first_mut(table, (&mut [0], ())) += 1;
        assert_eq!(table.row(2), Ok(Some(2)));
        assert_eq!(fibonacci(60), 1_548_008_755_920);
        assert_eq!(blocking::wait(cache.get(key!("v1:fibonacci:60"))), Some(fibonacci(60)));
    });
}

#[test]
fn the_contexts() {
    on_both(|cache, table| {
        table.row(1).unwrap();
        blocking::transaction(|| {
            table.write(1);
            assert_eq!(table.row(1), Ok(Some(1)));
            assert!(blocking::wait(cache.inspect("v1:plain-row:1")).unwrap().is_some());
        });
        assert_eq!(table.row(1), Ok(Some(1)));
        table.version.store(7, SeqCst);
        assert_eq!((blocking::bypass(|| table.row(1)), table.row(1)), (Ok(Some(7)), Ok(Some(1))));
        assert_eq!((blocking::refresh(|| table.row(1)), table.row(1)), (Ok(Some(7)), Ok(Some(7))));
        let in_thread = || {
            thread::scope(|scope| scope.spawn(blocking::propagate(|| table.row(1))).join().unwrap())
        };
        table.version.store(8, SeqCst);
        assert_eq!((in_thread(), blocking::bypass(in_thread)), (Ok(Some(7)), Ok(Some(8))));
    });
}

#[test]
fn they_nest_with_async_ones() {
    on_both(|_, table| {
        assert_eq!(
            (table.plain_over_async(1), table.plain_over_async(1), table.loads()),
            (Some(0), Some(0), 1)
        );
        table.write(1);
        assert_eq!(table.plain_over_async(1), Some(1));
    });
}

#[test]
fn background_loads_get_a_thread() {
    on_both(|_, table| {
        let gate = Arc::new(Mutex::new(()));
        assert_eq!((table.stale(), table.slow(gate.clone())), (0, Ok(0)));
        let (closed, loads) = (gate.lock(), table.loads());
        table.version.store(1, SeqCst);
        wait_until("a load is held up", || {
            table.slow(gate.clone()) == Ok(0) && table.loads() > loads
        });
        drop(closed);
        wait_until("both are refreshed", || {
            (table.stale(), table.slow(gate.clone())) == (1, Ok(1))
        });
    });
}

#[cache(key = "v1:plain-once", ttl = 1h, lock, skip(table))]
fn once(table: &Table) -> u64 {
    let waiting = || blocking::wait(Cache::current().stats()).template("v1:plain-once").misses == 8;
    wait_until("all have missed", waiting);
    table.read()
}

#[test]
fn threads_share_a_load() {
    on_both(|_, table| {
        thread::scope(|scope| {
            (0..8).for_each(|_| _ = scope.spawn(blocking::propagate(|| once(table))))
        });
        assert_eq!(table.loads(), 1);
    });
}

#[test]
fn under_rayon_whose_workers_take_up_other_jobs_while_they_wait() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(6).build().unwrap();
    on_both(|_, table| {
        let all = || {
            (0..4000_u32)
                .into_par_iter()
                .with_max_len(1)
                .map(blocking::propagate_each(|job: u32| table.sum((job % 200).into())))
                .sum::<u64>()
        };
        assert_eq!(pool.install(blocking::propagate(all)), 0);
        table.write(5);
        assert_eq!(pool.install(blocking::propagate(all)), 5 * 20);
    });
}

#[cache(key = "v1:plain-outer", ttl = 1h, lock(wait = 1h), skip(stolen))]
fn outer(stolen: Option<&(dyn Fn(()) -> u64 + Sync)>) -> u64 {
    stolen.map_or(1, |job| job(()) + 1)
}

#[test]
fn a_job_does_not_wait_for_the_body_beneath_it() {
    on_both(|_, _| assert_eq!(outer(Some(&blocking::propagate_each(|()| outer(None)))), 2));
}

#[cache(key = "v1:plain-row:<id>", ttl = 1h, lock, tag = "plain-rows", skip(leading))]
async fn held_row(id: u64, leading: mpsc::Sender<()>) -> Option<u64> {
    leading.send(()).unwrap();
    std::future::pending().await
}

#[tokio::test]
async fn on_the_only_worker_of_a_runtime() {
    let (server, mut dead, table) = (Server::start(), Server::start(), Table::default());
    dead.kill();
    for cache in
        [Cache::embedded(), Cache::for_test(), connect(&server.url()), connect(&dead.url())]
    {
        // More than a task's budget, with no await between.
        blocking::scope(&cache, || {
            (1..200).for_each(|version| assert_eq!(table.row(table.write(1)), Ok(Some(version))))
        });
        table.version.store(0, SeqCst);
    }
    // The load that it would wait for is on the thread that it blocks.
    let (cache, (leading, has_begun)) = (connect(&server.url()), mpsc::channel());
    tokio::spawn(cache.scope(held_row(999, leading)));
    crate::support::wait_until("it leads", async || has_begun.try_recv().is_ok()).await;
    assert_eq!(blocking::scope(&cache, || table.row(999)), Ok(Some(0)));
}
