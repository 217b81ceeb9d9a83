//! Memory stays flat. The allocator counts for the whole binary, so the tests take turns.

use std::alloc::System;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use cached_runtime::testing::TestConfig;
use cached_runtime::{Cache, Options, Value, cache, invalidate, key};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use test_servers::Server;
use tokio::sync::Mutex;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
static TURN: Mutex<()> = Mutex::const_new(());

const MILLION: u64 = 1_000_000;
const MIB: i64 = 1 << 20;

#[cache(key = "v1:brief:<ids[]>", ttl = 100ms, batch, local = 1s, tag = "busy")]
async fn brief(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

#[invalidate(key = "v1:brief:<ids[]>", tag = "own:<ids[]>")]
async fn write(ids: &[u64]) {}

#[cache(key = "v1:shared:<name>:<id>", ttl = 1h, jitter = 10%, lock, tag = "shared:<id>")]
async fn shared(name: &str, id: u64) -> Result<Option<Arc<String>>, std::fmt::Error> {
    Ok(Some(name.to_owned().into()))
}

fn heap() -> i64 {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as i64 - stats.bytes_deallocated as i64
}

/// The most that `measure` read in the first quarter of a million ids, and in the rest.
async fn peaks<const N: usize>(
    step: impl AsyncFn(&[u64]),
    measure: impl Fn() -> [i64; N],
) -> [[i64; N]; 2] {
    let mut peaks = [[0; N]; 2];
    for start in (0..MILLION).step_by(1000) {
        step(&Vec::from_iter(start..start + 1000)).await;
        if start % 10_000 == 0 {
            let peak = &mut peaks[usize::from(start >= MILLION / 4)];
            peak.iter_mut().zip(measure()).for_each(|(peak, now)| *peak = now.max(*peak));
        }
    }
    peaks
}

/// A leak would make the later peak four times the earlier.
fn assert_flat<const N: usize>([early, late]: [[i64; N]; 2]) {
    println!("peaks in bytes: {early:?}, then {late:?}");
    assert!(
        early.iter().zip(late).all(|(early, late)| late < 2 * early + 4 * MIB),
        "{early:?}, then {late:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_million_brief_keys_under_one_tag_on_the_embedded_store() {
    let (_turn, cache) = (TURN.lock().await, Cache::for_test());
    let step = async |ids: &[u64]| {
        cache.scope(brief(ids)).await;
        tokio::time::advance(Duration::from_millis(50)).await;
    };
    let peaks = peaks(step, || [heap()]).await;
    assert!(peaks[1][0] < 32 * MIB, "it is only the capacity that bounds it: {peaks:?}");
    assert_flat(peaks);
}

#[tokio::test]
async fn a_million_brief_keys_under_one_tag_on_a_server() {
    let (_turn, server) = (TURN.lock().await, Server::start());
    let cache =
        Cache::builder().url(server.url()).timeout(Duration::from_secs(20)).build().unwrap();
    let step = async |ids: &[u64]| _ = cache.scope(brief(ids)).await;
    assert_flat(peaks(step, || [heap(), server.info("used_memory").parse().unwrap()]).await);
    assert!(cache.stats().await.templates[0].fills > MILLION * 9 / 10);
}

#[tokio::test]
async fn a_million_writes_during_an_outage() {
    let (_turn, mut server) = (TURN.lock().await, Server::start());
    server.kill();
    let cache = Cache::builder().url(server.url()).build().unwrap();
    let step = async |ids: &[u64]| {
        cache.scope(write(ids)).await;
        cache.scope(brief(ids)).await;
    };
    assert_flat(peaks(step, || [heap()]).await);
}

#[tokio::test]
async fn a_hit_on_the_embedded_store_allocates_nothing() {
    let (_turn, cache) = (TURN.lock().await, Cache::embedded());
    let allocations = cache.scope(async {
        for _ in 0..2 {
            shared("a name", 1).await.unwrap();
        }
        // Other threads of the test harness may allocate meanwhile, though not in every round.
        let round = async || {
            let before = ALLOCATOR.stats().allocations;
            for _ in 0..1000 {
                shared("a name", 1).await.unwrap();
            }
            ALLOCATOR.stats().allocations - before
        };
        [round().await, round().await, round().await, round().await].into_iter().min()
    });
    assert_eq!(allocations.await, Some(0));
}

#[cache(key = "v1:lean:<id>", ttl = 1h)]
async fn lean(id: u64) -> Arc<u64> {
    Arc::new(id)
}

#[tokio::test(start_paused = true)]
async fn a_plain_embedded_entry_takes_few_allocations_and_bytes() {
    const ENTRIES: i64 = 25_000;
    let (_turn, mut rounds) = (TURN.lock().await, Vec::new());
    // The caches of earlier tests may still be winding down, though not in most rounds.
    for _ in 0..9 {
        let mut config = TestConfig::default();
        config.skips_codecs = true;
        let cache = config.sibling(&Cache::for_test());
        let before = (ALLOCATOR.stats().allocations, heap());
        let fill = async {
            for id in 0..ENTRIES as u64 {
                assert_eq!(lean(id).await, lean(id).await);
            }
        };
        cache.scope(fill).await;
        let allocations = (ALLOCATOR.stats().allocations - before.0) as i64;
        rounds.push(((heap() - before.1) / ENTRIES, allocations / ENTRIES));
    }
    rounds.sort_unstable();
    let (bytes, allocations) = rounds[4];
    assert!(allocations <= 6 && (24..24 + 110).contains(&bytes), "{rounds:?}");
}

/// The bytes that were requested, and those plus the least that an allocator adds to each block.
fn get_heap_bounds() -> [i64; 2] {
    let stats = ALLOCATOR.stats();
    [heap(), heap() + 16 * (stats.allocations as i64 - stats.deallocations as i64)]
}

/// The heap that a full local tier takes, by both of those measures, over its capacity.
async fn measure_fullness<V: Value + Debug>(url: &str, value: impl Fn() -> V) -> [f64; 2] {
    const CAPACITY: i64 = 4 * MIB;
    let timeout = Duration::from_secs(20);
    let builder = Cache::builder().url(url).timeout(timeout).connect_timeout(timeout);
    let mut config = TestConfig::default();
    config.skips_codecs = true;
    let cache = config
        .build(builder.local_capacity(CAPACITY as u64).embedded_capacity(CAPACITY as u64))
        .unwrap();
    let options = Options::ttl(Duration::from_secs(3600)).local(Duration::from_secs(3600));
    let read = async |id: u64| {
        cache
            .get_or_load(key!("v1:shaped:<id>"), &options, async || Ok::<_, ()>(value()))
            .await
            .unwrap();
    };
    let get_local_bytes = async || cache.stats().await.local_bytes;
    let mut entry_size = 0;
    while entry_size == 0 {
        read(0).await;
        entry_size = get_local_bytes().await;
    }
    // On a busy machine a late heartbeat can empty the tier, and then it is filled again.
    let mut attempts = 0..20;
    let full = loop {
        attempts.next().expect("the tier has not filled up in 20 attempts");
        for id in (0..2 * CAPACITY as u64 / entry_size).flat_map(|id| [id, id]) {
            read(id).await;
        }
        let full = get_heap_bounds();
        if get_local_bytes().await > CAPACITY as u64 * 3 / 4 {
            break full;
        }
    };
    cache.clear().await;
    [0, 1].map(|index| (full[index] - get_heap_bounds()[index]) as f64 / CAPACITY as f64)
}

#[tokio::test]
async fn the_local_tier_keeps_to_its_capacity_whatever_the_shape() {
    let (_turn, server) = (TURN.lock().await, Server::start());
    keeps_to_its_capacity(&server.url()).await;
}

#[tokio::test]
async fn embedded_store_respects_capacity() {
    let _turn = TURN.lock().await;
    keeps_to_its_capacity("memory://").await;
}

async fn keeps_to_its_capacity(url: &str) {
    #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
    struct Small {
        id: u64,
        name: String,
        note: Option<(String, String)>,
    }
    let pairs = || [("a".to_owned(), 1_u64), ("b".to_owned(), 2)];
    let all = [
        measure_fullness(url, || vec![BTreeMap::from(pairs()); 100]).await,
        measure_fullness(url, || vec![HashMap::from(pairs()); 100]).await,
        measure_fullness(url, || vec![Small::default(); 300]).await,
        measure_fullness(url, || {
            serde_json::json!(vec![serde_json::json!({ "a": [1, 2, null] }); 50])
        })
        .await,
        measure_fullness(url, || vec![vec![0_u8]; 1000]).await,
        measure_fullness(url, || Arc::new(vec![0_u64; 5000])).await,
        measure_fullness(url, || vec![Some(Box::new(1_u8)); 1000]).await,
        measure_fullness(url, || "x".repeat(50_000)).await,
    ];
    println!("{all:.2?}");
    assert!(
        all.iter().all(|[requested, allocated]| *requested < 1.25 && *allocated > 0.15),
        "{all:.2?}"
    );
}

#[cache(key = "v1:secret:<id>", ttl = 1h, tag = "secrets")]
fn secret(id: u64) -> Vec<u64> {
    std::iter::repeat_with(|| fastrand::u64(..)).take(512).collect()
}

#[cache(key = "v1:derived:<id>", ttl = 1h)]
fn derived(id: u64) -> Vec<u64> {
    secret(id)
}

#[test]
fn what_is_invalidated_leaves_memory_with_no_further_call() {
    use cached_runtime::blocking::{scope, wait};
    let _turn = TURN.blocking_lock();
    let endings: [fn(&Cache); 3] = [
        |cache| (0..400).for_each(|id| _ = wait(cache.invalidate(key!("v1:secret:<id>")))),
        |cache| _ = wait(cache.invalidate_tag(key!("secrets"))),
        |cache| _ = wait(cache.clear()),
    ];
    for end in endings {
        let cache = Cache::embedded();
        let before = heap();
        let read_all = || {
            scope(&cache, || {
                (0..1200).for_each(|call| _ = (secret(call % 400), derived(call % 400)))
            })
        };
        read_all();
        std::thread::scope(|threads| _ = threads.spawn(read_all));
        let full = heap() - before;
        end(&cache);
        // Each of the places that hold a value has at least a tenth of it all.
        test_servers::wait_until("the values are freed", || heap() - before < full / 15);
    }
}
