//! Readers and writers on several caches, with every fault at random, and a check of the history.
//!
//! `CHECKER_OPERATIONS` sets the length of a run, and `CHECKER_SEED` its seed.

mod composites;
mod database;
mod history;
mod sabotage;
mod source;
mod subjects;
mod workload;
mod writers;

use cached_runtime::Cache;
use cached_runtime::testing::{Faults, Rule, TestConfig};
use history::Verdict;
use test_servers::{Cluster, Postgres, Proxy, Server};
use tokio::runtime;
use workload::{Mix, Workload};

use crate::support::{TestBackend, builder, logs, ms};

/// So low that many composites are widened.
const DEPENDENCY_LIMIT: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.trim().replace('_', "").parse().unwrap_or_else(|_| panic!("{name} is not a number"))
    })
}

fn config(faults: Option<Faults>) -> TestConfig {
    let mut config = faults.map_or_else(TestConfig::default, TestConfig::with_faults);
    config.dependency_limit = Some(DEPENDENCY_LIMIT);
    config
}

fn faults() -> Faults {
    Faults { delay: 0.1, max_delay: ms(5), duplicate: 0.03, evict: 0.003, ..Faults::default() }
}

fn threads() -> runtime::Runtime {
    runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap()
}

/// On one thread with a paused clock, where the sleeps take no time.
fn simulation() -> runtime::Runtime {
    runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

/// Runs four processes, with the faults between each and its store.
fn run(
    runtime: runtime::Runtime,
    backend: &TestBackend,
    seed: u64,
    operations: u64,
    faults: Faults,
    mix: Mix,
) -> Verdict {
    logs::start();
    runtime.block_on(async {
        let process = |number| {
            backend.create_process_with(&config(Some(Faults { seed: seed * 4 + number, ..faults })))
        };
        let (caches, has_outages) = ((0..4).map(process).collect(), faults.lose > 0.0);
        Workload { caches, seed, operations, has_outages, mix, database: None }.run().await.check()
    })
}

fn assert_passes(verdict: Verdict) {
    println!("{verdict}");
    assert_eq!(verdict.violations.first(), None, "{verdict}");
    let is_enough = verdict.hits * 10 > verdict.reads && verdict.writes * 200 > verdict.reads;
    assert!(is_enough, "it checked too little: {verdict}");
}

fn passes(runtime: runtime::Runtime, backend: TestBackend, operations: u64, faults: Faults) {
    passes_with(Mix::default(), runtime, backend, operations, faults);
}

fn passes_with(
    mix: Mix,
    runtime: runtime::Runtime,
    backend: TestBackend,
    operations: u64,
    faults: Faults,
) {
    let (seed, operations) =
        (setting("CHECKER_SEED", 1), setting("CHECKER_OPERATIONS", operations));
    assert_passes(run(runtime, &backend, seed, operations, faults, mix));
}

fn lossy() -> Faults {
    Faults { lose: 0.01, ..faults() }
}

#[test]
fn embedded() {
    passes(simulation(), TestBackend::embedded(), 60_000, faults());
}

#[test]
fn embedded_as_if_sharded() {
    passes(simulation(), TestBackend::embedded(), 60_000, Faults { shards: true, ..faults() });
}

#[test]
fn embedded_with_losses() {
    passes(simulation(), TestBackend::embedded(), 30_000, Faults { shards: true, ..lossy() });
}

#[test]
fn embedded_on_threads() {
    passes(threads(), TestBackend::Embedded(Cache::embedded().into()), 40_000, faults());
}

fn passes_with_quick_loads(runtime: runtime::Runtime, backend: TestBackend) {
    let (seed, operations) = (setting("CHECKER_SEED", 1), setting("CHECKER_OPERATIONS", 30_000));
    let rigs =
        [0, 1, 2, 3].map(|number| config(Some(Faults { seed: seed * 4 + number, ..faults() })));
    assert_passes(runtime.block_on(async {
        let caches = rigs.iter().map(|config| backend.create_process_with(config)).collect();
        let mix = Mix { quick_loads: true, ..Mix::default() };
        Workload { caches, seed, operations, has_outages: false, mix, database: None }
            .run()
            .await
            .check()
    }));
    let quick_load_count: usize = rigs.iter().map(TestConfig::get_quick_load_count).sum();
    println!("{quick_load_count} quick loads");
    assert!(quick_load_count >= 50);
}

#[test]
fn embedded_with_quick_loads() {
    passes_with_quick_loads(simulation(), TestBackend::embedded());
}

#[test]
fn embedded_with_quick_loads_on_threads() {
    passes_with_quick_loads(threads(), TestBackend::Embedded(Cache::embedded().into()));
}

#[test]
fn server() {
    passes(threads(), TestBackend::server(), 15_000, faults());
}

#[test]
fn server_with_losses() {
    passes(threads(), TestBackend::server(), 15_000, lossy());
}

#[test]
fn cluster() {
    passes(threads(), TestBackend::cluster(), 15_000, faults());
}

#[test]
fn cluster_with_losses() {
    passes(threads(), TestBackend::cluster(), 15_000, lossy());
}

#[test]
fn one_endpoint() {
    passes(threads(), TestBackend::one_endpoint(), 10_000, lossy());
}

#[test]
fn first_key_routing() {
    passes(threads(), TestBackend::first_key_routing(), 10_000, faults());
}

#[test]
fn serverless() {
    passes(threads(), TestBackend::serverless(), 10_000, lossy());
}

#[test]
fn expiring_tokens() {
    passes(threads(), TestBackend::expiring_tokens(), 10_000, faults());
}

fn passes_with_database(url: &str, mix: Mix) {
    let (seed, operations) = (setting("CHECKER_SEED", 1), setting("CHECKER_OPERATIONS", 10_000));
    let backend = TestBackend::server();
    let process = |number| {
        backend.create_process_with(&config(Some(Faults { seed: seed * 4 + number, ..faults() })))
    };
    assert_passes(threads().block_on(async {
        let caches = Vec::from_iter((0..4).map(process));
        let database = Some(database::Database::start(url, &caches).await);
        Workload { caches, seed, operations, has_outages: false, mix, database }.run().await.check()
    }));
}

#[test]
fn writers_that_go_straight_to_postgres() {
    let postgres = Postgres::start();
    passes_with_database(&postgres.url(), TENANTS);
}

#[test]
fn writers_that_go_straight_to_sqlite() {
    let directory = tempfile::TempDir::new().unwrap();
    passes_with_database(
        &format!("sqlite://{}/cells.db?mode=rwc", directory.path().display()),
        Mix::default(),
    );
}

const TENANTS: Mix =
    Mix { tenants: true, late_commits: false, clears: false, audit: false, quick_loads: false };
const LATE_COMMITS: Mix = Mix { tenants: false, late_commits: true, ..TENANTS };

fn without_eviction() -> Faults {
    Faults { evict: 0.0, shards: true, ..faults() }
}

#[test]
fn embedded_with_tenants() {
    passes_with(
        TENANTS,
        simulation(),
        TestBackend::embedded(),
        30_000,
        Faults { shards: true, ..faults() },
    );
}

#[test]
fn server_with_tenants() {
    passes_with(TENANTS, threads(), TestBackend::server(), 15_000, lossy());
}

#[test]
fn embedded_with_late_commits() {
    for mix in [LATE_COMMITS, Mix { tenants: true, ..LATE_COMMITS }] {
        passes_with(mix, simulation(), TestBackend::embedded(), 20_000, without_eviction());
    }
}

#[test]
fn the_audit_reports_nothing() {
    let (backend, mix) = (TestBackend::embedded(), Mix { audit: true, ..Mix::default() });
    simulation().block_on(async {
        let process = |seed| {
            let mut config = config(Some(Faults { seed, ..faults() }));
            config.audit = Some(0.2);
            backend.create_process_with(&config)
        };
        let caches = Vec::from_iter((0..4).map(process));
        let workload = Workload {
            caches: caches.clone(),
            seed: 1,
            operations: 30_000,
            has_outages: false,
            mix,
            database: None,
        };
        assert_passes(workload.run().await.check());
        tokio::time::sleep(ms(2000)).await;
        for cache in caches {
            let rows = cache.stats().await.templates;
            assert!(rows.iter().map(|row| row.audits).sum::<u64>() > 500);
            assert_eq!(rows.iter().find(|row| row.failed_audits > 0), None);
        }
    });
}

#[test]
fn it_notices_a_writer_that_leaves_no_marker() {
    let faults = Faults { without: Some(Rule::Markers), ..without_eviction() };
    let verdict =
        |seed| run(simulation(), &TestBackend::embedded(), seed, 10_000, faults, LATE_COMMITS);
    assert!((1..=30).any(|seed| !verdict(seed).violations.is_empty()));
}

/// With nothing between the caches and their connections, while `sabotage` is called again and
/// again.
fn passes_beside(urls: [String; 3], sabotage: impl FnMut(&mut fastrand::Rng) + Send) {
    let (seed, operations) = (setting("CHECKER_SEED", 1), setting("CHECKER_OPERATIONS", 30_000));
    let caches = urls.map(|url| config(None).build(builder(&url)).unwrap()).into();
    let workload = Workload {
        caches,
        seed,
        operations,
        has_outages: true,
        mix: Mix::default(),
        database: None,
    };
    assert_passes(sabotage::during(seed, sabotage, || threads().block_on(workload.run()).check()));
}

#[test]
fn server_with_broken_connections() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    passes_beside([proxy.url(), server.url(), server.url()], |rng| match rng.u8(..4) {
        0 => sabotage::network(&proxy, rng),
        _ => sabotage::server(&server, rng),
    });
}

#[test]
fn cluster_with_moving_slots() {
    let cluster = Cluster::start(3, 0);
    passes_beside([(); 3].map(|()| cluster.url()), |rng| match rng.u8(..4) {
        0 => sabotage::move_a_used_slot(&cluster, rng),
        _ => sabotage::server(rng.choice(cluster.nodes()).unwrap(), rng),
    });
}

macro_rules! finds_violations {
    ($($name:ident: $rule:ident,)+) => {$(
        #[test]
        fn $name() {
            let faults = Faults { without: Some(Rule::$rule), shards: true, ..faults() };
            let mix = Mix { clears: matches!(Rule::$rule, Rule::ClearVersions), ..Mix::default() };
            let finds = |seed| !run(simulation(), &TestBackend::embedded(), seed, 10_000, faults, mix).violations.is_empty();
            assert!((1..=100).any(finds));
        }
    )+};
}

finds_violations! {
    it_notices_fills_without_a_fence: Fence,
    it_notices_a_version_that_is_made_after_the_read: VersionBeforeRead,
    it_notices_a_version_that_is_deleted_before_its_entry: EntryBeforeVersion,
    it_notices_a_version_that_is_deleted_before_a_refresh_is_stored: FillBeforeVersion,
    it_notices_a_refresh_that_keeps_its_fence: NewFence,
    it_notices_a_clear_that_leaves_the_versions: ClearVersions,
    it_notices_a_writer_that_leaves_the_group: Groups,
    it_notices_a_writer_that_leaves_the_patterns: Patterns,
}
