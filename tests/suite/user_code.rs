//! The user's `Drop`, recursion and `weigher`.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use cached_runtime::testing::TestConfig;
use cached_runtime::{Cache, blocking, cache, key};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::support::{Answer, Db, Found, builder, get_template_stats, ms, wait_until};

/// The first `Drop` after [`IS_DROP_SLOW`] is set waits twice at the barrier.
#[derive(Clone, Serialize, Deserialize)]
struct SlowDrop(u64);

static IS_DROP_SLOW: AtomicBool = AtomicBool::new(false);
static DROP_BARRIER: Barrier = Barrier::new(2);

impl Drop for SlowDrop {
    fn drop(&mut self) {
        if IS_DROP_SLOW.swap(false, SeqCst) {
            DROP_BARRIER.wait();
            DROP_BARRIER.wait();
        }
    }
}

/// Lets the slow `Drop` return, also when the test fails.
struct DropRelease;

impl Drop for DropRelease {
    fn drop(&mut self) {
        DROP_BARRIER.wait();
    }
}

#[cache(key = "v1:slow-drop:<id>", ttl = 1h, local = 1h)]
async fn get_slow_drop(id: u64) -> Arc<SlowDrop> {
    Arc::new(SlowDrop(id))
}

#[cache(key = "v1:beside-drop:<id>", ttl = 1h, local = 1h, skip(db))]
async fn get_row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:sum:<limit>", ttl = 1h)]
fn sum_up_to(limit: u64) -> u64 {
    if limit == 0 { 0 } else { limit + sum_up_to(limit - 1) }
}

#[cache(key = "v1:async-sum:<limit>", ttl = 1h)]
async fn sum_up_to_async(limit: u64) -> u64 {
    if limit == 0 { 0 } else { limit + Box::pin(sum_up_to_async(limit - 1)).await }
}

const CAPACITY: u64 = 8 << 20;

/// Each clone holds a reference to `tracker`, and claims to take `size` bytes.
#[derive(Clone)]
struct Buffer {
    _tracker: Arc<()>,
    size: usize,
}

#[cache(key = "v1:buffer:<id>", ttl = 1h, codec = none, weigher = |buffer| buffer.size, skip(tracker, size))]
async fn get_buffer(tracker: &Arc<()>, id: u64, size: usize) -> Option<Buffer> {
    Some(Buffer { _tracker: tracker.clone(), size })
}

#[cache(key = "v1:buffers:<ids[]>", ttl = 1h, codec = none, batch, weigher = |buffer| buffer.size, skip(tracker))]
async fn get_buffers(tracker: &Arc<()>, ids: &[u64]) -> HashMap<u64, Buffer> {
    ids.iter().map(|id| (*id, Buffer { _tracker: tracker.clone(), size: 1 << 20 })).collect()
}

async fn get_local_hit_count(template: &str) -> u64 {
    get_template_stats(template).await.local_hits
}

/// Its last clone spawns a task, as a pooled connection does, which calls a cached function.
struct Client(Cache, UnboundedSender<u64>);

impl Drop for Client {
    fn drop(&mut self) {
        let (sum, sender) = (blocking::scope(&self.0, || sum_up_to(3)), self.1.clone());
        tokio::spawn(async move { sender.send(sum) });
    }
}

#[cache(key = "v1:spawning-client", ttl = 1h, codec = none, skip(sender))]
async fn get_client(sender: UnboundedSender<u64>) -> Arc<Client> {
    Arc::new(Client(Cache::current(), sender))
}

#[cache(key = "v1:pending-sum:<limit>", ttl = 1h)]
async fn wait_at_depth(limit: u64) -> u64 {
    if limit == 0 { std::future::pending().await } else { Box::pin(wait_at_depth(limit - 1)).await }
}

on_stores! { [embedded]
    async fn a_deep_recursion_can_be_cancelled(_, _) {
        let cache = Cache::current();
        let thread = std::thread::Builder::new().stack_size(512 << 10).spawn(move || {
            blocking::scope(&cache, || wait_at_depth(1000).now_or_never())
        });
        assert_eq!(thread.unwrap().join().unwrap(), None);
    }
}

on_stores! { [server]
    async fn a_drop_may_spawn_a_task_and_call_a_cached_function(backend, _) {
        let (sender, mut receiver) = unbounded_channel();
        get_client(sender).await;
        backend.process().invalidate(key!("v1:spawning-client")).await;
        assert_eq!(tokio::time::timeout(ms(30_000), receiver.recv()).await, Ok(Some(6)));
    }

    async fn a_slow_drop_delays_no_other_invalidation(backend, db) {
        // The writer has no copy, so the `Drop` runs when the message arrives.
        let writer = backend.process();
        wait_until("both values are local", async || {
            get_slow_drop(1).await;
            get_row(db, 1).await.version();
            get_local_hit_count("v1:slow-drop:<id>").await > 0
                && get_local_hit_count("v1:beside-drop:<id>").await > 0
        })
        .await;
        IS_DROP_SLOW.store(true, SeqCst);
        writer.invalidate(key!("v1:slow-drop:1")).await;
        tokio::task::spawn_blocking(|| DROP_BARRIER.wait()).await.unwrap();
        let _release = DropRelease;
        db.write(1);
        writer.invalidate(key!("v1:beside-drop:1")).await;
        let hit_count = get_local_hit_count("v1:beside-drop:<id>").await;
        wait_until("the new row is local", async || {
            get_row(db, 1).await.version() == 1
                && get_local_hit_count("v1:beside-drop:<id>").await > hit_count
        })
        .await;
    }
}

on_both_stores! {
    async fn a_weigher_makes_the_capacity_a_bound(backend, _) {
        let builder = builder(&backend.url()).timeout(ms(30_000)).connect_timeout(ms(30_000));
        let cache = TestConfig::default().build(builder.local_capacity(CAPACITY).embedded_capacity(CAPACITY)).unwrap();
        let (single, in_batch) = (Arc::new(()), Arc::new(()));
        cache.scope(async {
            for id in 0..100 {
                get_buffer(&single, id, 1 << 20).await;
            }
            wait_until("the evicted values are dropped", async || Arc::strong_count(&single) <= 9).await;
            assert!(Arc::strong_count(&single) > 1);
            get_buffers(&in_batch, &Vec::from_iter(0..100)).await;
            wait_until("those of the batch are dropped", async || Arc::strong_count(&in_batch) <= 9).await;

            let oversized = Arc::new(());
            get_buffer(&oversized, 100, usize::MAX).await;
            assert_eq!(Arc::strong_count(&oversized), 1);
            assert_eq!(get_template_stats("v1:buffer:<id>").await.oversized, 1);
        })
        .await;
    }

    async fn deep_recursion_fits_a_small_stack(_, _) {
        let cache = Cache::current();
        let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(move || {
            blocking::scope(&cache, || (sum_up_to(1000), blocking::wait(sum_up_to_async(1000))))
        });
        let sums = tokio::task::spawn_blocking(|| thread.unwrap().join().unwrap()).await.unwrap();
        assert_eq!(sums, (500_500, 500_500));
    }
}
