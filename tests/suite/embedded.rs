//! The embedded store as a release build has it: values are kept as they are, and evicted by use.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;

use cached_runtime::blocking::{scope, wait};
use cached_runtime::testing::TestConfig;
use cached_runtime::{Cache, Options, Value, cache, key};
use serde::{Deserialize, Serialize};

use crate::support::{builder, ms};

fn without_codecs() -> TestConfig {
    let mut config = TestConfig::default();
    config.skips_codecs = true;
    config
}

fn of_capacity(bytes: u64) -> Cache {
    without_codecs().build(builder("memory://").embedded_capacity(bytes)).unwrap()
}

/// Says whether it has loaded.
async fn loads<V: Value + std::fmt::Debug>(cache: &Cache, id: u64, value: V) -> bool {
    let mut has_loaded = false;
    let load = async || {
        has_loaded = true;
        Ok::<_, ()>(value)
    };
    _ = cache.get_or_load(key!("v1:any:<id>"), Options::ttl(ms(3_600_000)), load).await;
    has_loaded
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    #[serde(skip)]
    secret: u64,
}

#[cache(key = "v1:kept:<id>", ttl = 1h)]
fn user(id: u64) -> Arc<User> {
    Arc::new(User { id, secret: 7 })
}

#[tokio::test]
async fn a_hit_is_the_value_itself_and_only_a_test_refuses_what_a_server_would() {
    for (cache, is_kept) in [(of_capacity(1 << 20), true), (Cache::for_test(), false)] {
        for id in 0..3 {
            let (first, second) = scope(&cache, || (user(id), user(id)));
            assert_eq!((Arc::ptr_eq(&first, &second), second.secret), (is_kept, 7));
        }
    }
}

#[tokio::test]
async fn a_value_can_be_read_as_any_type_of_its_shape() {
    let cache = of_capacity(1 << 20);
    let original = scope(&cache, || user(1));
    let by_hand = cache.get::<Arc<User>>(key!("v1:kept:1")).await.unwrap();
    assert!(Arc::ptr_eq(&by_hand, &original));
    assert_eq!(cache.get::<User>(key!("v1:kept:1")).await.map(|user| user.id), Some(1));
    assert_eq!(cache.get::<String>(key!("v1:kept:1")).await, None);
    assert!(Arc::ptr_eq(&scope(&cache, || user(1)), &original));

    assert!(
        cache
            .set(key!("v1:kept:1"), Arc::new(User { id: 5, secret: 6 }), Options::ttl(ms(60_000)))
            .await
    );
    assert_eq!(*scope(&cache, || user(1)), User { id: 5, secret: 6 });
}

#[tokio::test(start_paused = true)]
async fn a_hidden_error_is_not_stored_and_a_hidden_none_is_brief() {
    let cache = without_codecs().sibling(&Cache::for_test());
    for id in [10, 20] {
        let read = async || {
            [
                loads(&cache, id, vec![Err::<u8, u8>(0)]).await,
                loads(&cache, id + 1, None::<u8>).await,
                loads(&cache, id + 2, Some(0_u8)).await,
            ]
        };
        assert_eq!([read().await, read().await], [[true; 3], [true, false, false]]);
        tokio::time::advance(ms(31_000)).await;
        assert_eq!(read().await, [true, true, false]);
    }
}

#[tokio::test]
async fn a_scan_does_not_push_out_what_is_read_again() {
    let (cache, mut reloads) = (of_capacity(1 << 20), 0);
    for round in 1..20 {
        for id in (0..200).flat_map(|id| [id, id]) {
            reloads += usize::from(loads(&cache, id, vec![0_u8; 1000]).await && round > 1);
        }
        for id in 0..2000 {
            loads(&cache, round * 10_000 + id, vec![0_u8; 1000]).await;
        }
    }
    assert_eq!(reloads, 0);
    assert!(cache.stats().await.local_bytes <= 1 << 20);
}

#[tokio::test]
async fn a_large_value_gets_room_from_all_shards_and_one_too_large_is_counted() {
    let cache = of_capacity(8 << 20);
    for id in 0..1000 {
        loads(&cache, id, "x".repeat(10_000)).await;
    }
    let twice = async |id, len| {
        [loads(&cache, id, "x".repeat(len)).await, loads(&cache, id, "x".repeat(len)).await]
    };
    assert_eq!(
        [twice(1001, 3 << 20).await, twice(1002, 5 << 20).await],
        [[true, false], [true, true]]
    );
    let stats = cache.stats().await;
    assert!((7 << 20..=8 << 20).contains(&stats.local_bytes), "{}", stats.local_bytes);
    assert_eq!(stats.template("v1:any:<id>").oversized, 2);
}

/// Makes cached calls whenever it is cloned or dropped.
#[derive(Serialize, Deserialize)]
struct Meddler(u64);

impl Clone for Meddler {
    fn clone(&self) -> Self {
        Self(user(self.0).id)
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        let id = self.0;
        wait(Cache::current().invalidate(key!("v1:kept:<id>")));
    }
}

#[cache(key = "v1:meddler:<id>", ttl = 1h)]
fn meddler(id: u64) -> Meddler {
    Meddler(id)
}

#[test]
fn a_values_clone_and_drop_may_use_the_cache() {
    let cache = of_capacity(16 << 10);
    scope(&cache, || {
        for id in 0..500 {
            assert_eq!((meddler(id).0, meddler(id).0), (id, id));
            if id % 3 == 0 {
                wait(cache.invalidate(key!("v1:meddler:<id>")));
            }
        }
        wait(cache.clear());
    });
}

#[cache(key = "v1:crowded:<id>", ttl = 1h, skip(rows))]
fn crowded(rows: &[AtomicUsize], id: usize) -> Arc<(usize, usize)> {
    Arc::new((id, rows[id].load(SeqCst)))
}

/// Copies for threads, evictions and compactions all come and go.
#[test]
fn threads_that_crowd_a_small_store_read_their_own_keys_and_no_old_value() {
    let (cache, start) = (of_capacity(256 << 10), Barrier::new(3));
    let [rows, invalidated] =
        [(); 2].map(|()| Vec::from_iter((0..4000).map(|_| AtomicUsize::new(0))));
    let work = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        start.wait();
        for _ in 0..60_000 {
            let id = (rng.f64().powi(4) * rows.len() as f64) as usize;
            if rng.u8(..40) == 0 {
                let version = rows[id].fetch_add(1, SeqCst) + 1;
                wait(cache.invalidate(key!("v1:crowded:<id>")));
                invalidated[id].fetch_max(version, SeqCst);
            }
            let (least, found) = (invalidated[id].load(SeqCst), crowded(&rows, id));
            assert!(found.0 == id && found.1 >= least, "{found:?} for {id} after {least}");
        }
    };
    thread::scope(|threads| {
        (0..3).for_each(|seed| {
            _ = threads.spawn({
                let (cache, work) = (&cache, &work);
                move || scope(cache, || work(seed))
            })
        })
    });
    assert!(wait(cache.stats()).local_bytes <= 257 << 10);
    wait(cache.clear());
    assert!(wait(cache.stats()).local_bytes < 4 << 10);
}
