//! What each thread keeps for itself: values, which no invalidation may miss, and counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;

use cached_runtime::{Cache, cache, key};
use futures_executor::block_on;
use test_servers::Server;
use tokio::runtime::{Builder, Runtime};

use crate::support::{Answer, Db, Found, connect};

#[cache(key = "v1:counter:<id>", ttl = 1h, tag = "counter:<id>", skip(row))]
async fn counter(row: &AtomicU64, id: u64) -> u64 {
    row.load(SeqCst)
}

#[cache(key = "v1:pair:<left>:<right>", ttl = 1h)]
async fn pair(left: i128, right: u8) -> (i128, u8) {
    (left, right)
}

#[test]
fn no_thread_reads_an_invalidated_value() {
    const WRITES: u64 = 20_000;
    let (cache, row, floor) = (Cache::embedded(), AtomicU64::new(0), AtomicU64::new(0));
    // The readers end with the writer, also when it panics.
    let read = async |writer: Weak<()>| {
        while writer.strong_count() > 0 {
            let least = floor.load(SeqCst);
            assert!(counter(&row, 1).await >= least);
        }
    };
    thread::scope(|scope| {
        let writer = Arc::new(());
        for _ in 0..2 {
            let reader = cache.scope(read(Arc::downgrade(&writer)));
            scope.spawn(|| block_on(reader));
        }
        for version in 1..=WRITES {
            row.store(version, SeqCst);
            if version % 2 == 0 {
                block_on(cache.invalidate(key!("v1:counter:1")));
            } else {
                block_on(cache.invalidate_tag(key!("counter:1")));
            }
            floor.store(version, SeqCst);
            // Lets the value settle in every thread's table.
            (0..20).for_each(|_| assert_eq!(block_on(cache.scope(counter(&row, 1))), version));
        }
    });
}

#[test]
fn integers_that_do_not_fit_a_word_stay_apart() {
    let cache = Cache::embedded();
    for _ in 0..3 {
        for left in [0, 1, -1, u64::MAX.into(), 1 << 64] {
            for right in [0, 1] {
                assert_eq!(block_on(cache.scope(pair(left, right))), (left, right));
            }
        }
    }
}

#[cache(key = "v1:texts:<left>:<#right>:<number>", ttl = 1h)]
async fn texts(left: &str, right: String, number: u8) -> (String, String, u8) {
    (left.to_owned(), right, number)
}

#[test]
fn texts_stay_apart_wherever_one_ends_and_the_next_begins() {
    let cache = Cache::embedded();
    // Around the longest that is not rendered, and with the bytes that follow a text in the hash.
    let all = [
        "",
        "a",
        "aa",
        "\0\x01",
        "a\x01\x01",
        &"a".repeat(255),
        &"a".repeat(256),
        &"a".repeat(257),
    ];
    for _ in 0..3 {
        for (left, right) in all.iter().flat_map(|left| all.map(|right| (*left, right))) {
            for number in [0, 1] {
                let expected = (left.to_owned(), right.to_owned(), number);
                assert_eq!(block_on(cache.scope(texts(left, right.to_owned(), number))), expected);
            }
        }
    }
}

#[cache(key = "v1:named:<name>", ttl = 1h, skip(row))]
async fn named(row: &AtomicU64, name: &str) -> u64 {
    row.load(SeqCst)
}

#[test]
fn an_invalidation_reaches_a_text_key_through_either_interface() {
    let (cache, row, name) = (Cache::embedded(), AtomicU64::new(0), "ann@example.com");
    let key = || key!("v1:named:<name>");
    for version in 0..3 {
        for _ in 0..3 {
            assert_eq!(block_on(cache.scope(named(&row, name))), version);
            assert_eq!(block_on(cache.get(key())), Some(version));
        }
        row.fetch_add(1, SeqCst);
        block_on(cache.invalidate(key()));
        assert_eq!(block_on(cache.get::<u64>(key())), None);
    }
}

#[cache(key = "v1:held:<id>", ttl = 1h, lock(lease = 1h), skip(db))]
async fn held(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[test]
fn a_load_that_ends_with_its_thread_is_counted_and_frees_its_lock() {
    thread_local! {
        static RUNTIME: Runtime = Builder::new_current_thread().enable_all().build().unwrap();
    }
    let (server, db) = (Server::start(), Db::default());
    let (cache, mut hold) = (connect(&server.url()), db.hold_next());
    let start_load = |runtime: &Runtime| {
        runtime.spawn(cache.scope(held(db.clone(), 1)));
        runtime.block_on(hold.reached());
    };
    thread::scope(|scope| scope.spawn(|| RUNTIME.with(start_load)).join().unwrap());

    let other = connect(&server.url());
    assert_eq!(block_on(other.scope(held(db.clone(), 1))).version(), 0);
    let get_template_stats = |cache: &Cache| block_on(cache.stats()).template("v1:held:<id>");
    assert_eq!(
        (get_template_stats(&cache).failed_loads, get_template_stats(&other).wait_timeouts),
        (1, 0)
    );
}
