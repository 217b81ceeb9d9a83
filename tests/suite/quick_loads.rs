//! Loads on the embedded store that put their claims off. On a paused clock every load is quick, so
//! each after a function's first is one of them.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread;

use cached_runtime::blocking::wait;
use cached_runtime::testing::{Faults, TestConfig};
use cached_runtime::{Cache, Options, cache, invalidate, key, propagate};
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::yield_now;
use tokio::time::advance;

use crate::support::{Down, get_template_stats, ms};

#[derive(Default)]
struct Source {
    version: AtomicU32,
    loads: AtomicUsize,
}

impl Source {
    fn write(&self) -> u32 {
        self.version.fetch_add(1, SeqCst) + 1
    }
}

/// Reads the source, and then runs `meanwhile`.
#[cache(key = "v1:quick:<id>", ttl = 1h, skip(source, meanwhile))]
async fn quick(source: &Source, id: u64, meanwhile: Meanwhile<'_>) -> Result<u32, Down> {
    source.loads.fetch_add(1, SeqCst);
    let version = source.version.load(SeqCst);
    meanwhile.await.map(|()| version)
}

type Meanwhile<'a> = futures_util::future::LocalBoxFuture<'a, Result<(), Down>>;

async fn read(source: &Source, id: u64) -> Result<u32, Down> {
    quick(source, id, async { Ok(()) }.boxed_local()).await
}

async fn with_quick_loads(test: impl AsyncFnOnce(&Cache, &Source)) {
    let (cache, source) = (Cache::for_test(), Source::default());
    cache.scope(read(&Source::default(), 0)).await.unwrap();
    cache.scope(test(&cache, &source)).await;
}

/// Runs `job` outside the body's context, and while the body's first poll lasts.
fn on_another_thread<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    let runtime = Handle::current();
    thread::scope(|threads| {
        let run = || {
            let _paused_clock = runtime.enter();
            job()
        };
        threads.spawn(run).join().unwrap()
    })
}

#[tokio::test(start_paused = true)]
async fn a_write_of_any_kind_voids_one() {
    let writes: [fn(&Cache, u32); 4] = [
        |cache, _| _ = wait(cache.invalidate(key!("v1:quick:1"))),
        |cache, version| {
            assert!(wait(cache.set(key!("v1:quick:1"), version, Options::ttl(ms(60_000)))))
        },
        |cache, _| _ = wait(cache.clear()),
        |cache, _| _ = wait(cache.clear_template("v1:quick:<id>")).unwrap(),
    ];
    for (write, then_waits) in writes.into_iter().flat_map(|write| [(write, false), (write, true)])
    {
        with_quick_loads(async |cache, source| {
            let meanwhile = async {
                on_another_thread(|| write(cache, source.write()));
                if then_waits {
                    yield_now().await;
                }
                Ok(())
            };
            assert_eq!(quick(source, 1, meanwhile.boxed_local()).await, Ok(0));
            assert_eq!(read(source, 1).await, Ok(1));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_comes_meanwhile_shares_its_value_or_its_error() {
    for ending in [Ok(()), Err(Down)] {
        for then_waits in [false, true] {
            with_quick_loads(async |_, source| {
                let mut other = propagate(read(source, 1)).boxed_local();
                let meanwhile = async {
                    // Its context was taken outside the body, so it is no call of the body's.
                    assert_eq!((&mut other).now_or_never(), None);
                    if then_waits {
                        yield_now().await;
                    }
                    ending.clone()
                };
                let first = quick(source, 1, meanwhile.boxed_local()).await;
                assert_eq!((other.await, source.loads.load(SeqCst)), (first, 1));
            })
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_comes_after_a_write_does_not_wait_for_it() {
    with_quick_loads(async |cache, source| {
        let meanwhile = async {
            let later = on_another_thread(|| {
                source.write();
                wait(cache.invalidate(key!("v1:quick:1")));
                cache.scope(read(source, 1)).now_or_never()
            });
            assert_eq!(later, Some(Ok(1)));
            Ok(())
        };
        assert_eq!(quick(source, 1, meanwhile.boxed_local()).await, Ok(0));
        assert_eq!((read(source, 1).await, source.loads.load(SeqCst)), (Ok(1), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_that_makes_a_cached_call_is_stored_and_depends_on_it() {
    with_quick_loads(async |cache, source| {
        read(source, 2).await.unwrap();
        let outer = async || {
            quick(source, 1, read(source, 2).map(|inner| inner.map(drop)).boxed_local()).await
        };
        assert_eq!((outer().await, outer().await, source.loads.load(SeqCst)), (Ok(0), Ok(0), 2));
        source.write();
        cache.invalidate(key!("v1:quick:2")).await;
        assert_eq!(outer().await, Ok(1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_that_panics_counts_as_failed_and_frees_its_key() {
    with_quick_loads(async |_, source| {
        let load = quick(source, 1, async { panic!("the source is broken") }.boxed_local());
        assert!(AssertUnwindSafe(load).catch_unwind().await.is_err());
        assert_eq!(read(source, 1).now_or_never(), Some(Ok(0)));
        assert_eq!(get_template_stats("v1:quick:<id>").await.failed_loads, 1);
    })
    .await;
}

#[invalidate(key = "v1:quick:<id>")]
async fn failing_write(id: u64) -> Result<(), Down> {
    Err(Down)
}

#[tokio::test(start_paused = true)]
async fn a_pending_commit_shortens_its_ttl() {
    with_quick_loads(async |_, source| {
        failing_write(1).await.unwrap_err();
        assert_eq!(read(source, 1).await, Ok(0));
        source.write();
        advance(ms(100)).await;
        assert_eq!(read(source, 1).await, Ok(1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn its_entry_is_counted_ages_and_expires_like_any_other() {
    with_quick_loads(async |cache, source| {
        (_, _) = (read(source, 1).await, read(source, 2).await);
        advance(ms(3_000_000)).await;
        let entry = cache.inspect("v1:quick:1").await.unwrap().unwrap();
        assert_eq!(
            (entry.age, entry.ttl, entry.json.as_deref()),
            (ms(3_000_000), ms(600_000), Some("0"))
        );
        source.write();
        assert_eq!((read(source, 1).await, read(source, 2).await), (Ok(0), Ok(0)));
        advance(ms(600_000)).await;
        assert_eq!((read(source, 1).await, read(source, 2).await), (Ok(1), Ok(1)));
        let figures = get_template_stats("v1:quick:<id>").await;
        assert_eq!(
            (figures.misses, figures.loads, figures.fills, figures.local_hits),
            (5, 5, 5, 2)
        );
    })
    .await;
}

#[cache(key = "v1:with-deadline:<id>", ttl = |_| ms(60_000))]
async fn with_deadline(id: u64) -> u64 {
    id
}

#[tokio::test(start_paused = true)]
async fn one_that_claims_after_its_body_has_returned_has_not_failed() {
    with_quick_loads(async |_, _| {
        for id in 0..3 {
            with_deadline(id).await;
        }
        let figures = get_template_stats("v1:with-deadline:<id>").await;
        assert_eq!((figures.loads, figures.failed_loads), (3, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pending_commit_affects_only_the_loads_of_its_key() {
    #[invalidate(key = "v1:quick:<id>")]
    async fn fail_to_write(id: u64) -> Result<(), Down> {
        Err(Down)
    }
    let config = TestConfig::with_faults(Faults::default());
    let (cache, source) = (config.sibling(&Cache::for_test()), Source::default());
    let read_and_count = async |id| {
        read(&source, id).await.unwrap();
        config.get_quick_load_count()
    };
    let scenario = async {
        assert_eq!(read_and_count(0).await, 0);
        fail_to_write(1).await.unwrap_err();
        assert_eq!((read_and_count(1).await, read_and_count(2).await), (0, 1));
    };
    cache.scope(scenario).await;
}
