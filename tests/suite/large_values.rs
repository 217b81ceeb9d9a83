//! Large entries and large fills hold up nothing else.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;

use cached_runtime::{Cache, cache, key};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize, Serializer};
use test_servers::Server;

use crate::support::{connect, get_template_stats, spawn};

const MIB: usize = 1 << 20;

/// It does not compress much.
fn noise(seed: u64) -> Arc<str> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let block: String = (0..MIB).map(|_| rng.alphanumeric()).collect();
    block.into()
}

#[cache(key = "v1:large:<id>", ttl = 1h, skip(value))]
async fn large(value: Arc<str>, id: u64) -> Arc<str> {
    value
}

#[cache(key = "v1:large:<ids[]>", ttl = 1h, batch, skip(value))]
async fn large_batch(value: Arc<str>, ids: &[u64]) -> HashMap<u64, Arc<str>> {
    ids.iter().map(|&id| (id, value.clone())).collect()
}

#[derive(Clone, Deserialize)]
#[serde(transparent)]
struct Traced(String);

impl Serialize for Traced {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let written = serializer.serialize_str(&self.0)?;
        let is_apart = thread::current().name() == Some("cached-encoder");
        assert!(!(self.0.starts_with('!') && is_apart), "it is encoded apart");
        Ok(written)
    }
}

#[cache(key = "v1:traced:<start>:<len>", ttl = 1h)]
async fn traced(start: char, len: usize) -> Traced {
    Traced(start.to_string().repeat(len))
}

fn peak_growth(server: &Server) -> usize {
    let number = |field| server.info(field).parse::<usize>().unwrap();
    number("used_memory_peak") - number("used_memory")
}

#[tokio::test]
async fn the_server_holds_few_replies_at_a_time() {
    let (server, value) = (Server::start(), noise(1));
    let writer = connect(&server.url());
    for id in 0..60 {
        writer.scope(large(value.clone(), id)).await;
    }
    // Each reader goes out alone, and the second cache has seen only a small entry.
    for cache in [&writer, &connect(&server.url())] {
        cache.scope(large("small".into(), 100)).await;
        server.freeze();
        let mut readers = Vec::new();
        for _ in 0..200 {
            readers.push(tokio::spawn(cache.scope(large("".into(), 0))));
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        }
        server.thaw();
        assert!(join_all(readers).await.into_iter().all(|read| read.unwrap() == value));
    }
    let newcomer = connect(&server.url());
    let singles = join_all((0..60).map(|id| newcomer.scope(large("".into(), id)))).await;
    let batch = connect(&server.url()).scope(large_batch("".into(), &Vec::from_iter(0..60))).await;
    assert!(singles.iter().chain(batch.values()).all(|read| *read == value));
    assert!(peak_growth(&server) < 25 * MIB, "{}", peak_growth(&server));
}

on_stores! { [server cluster]
    async fn a_reader_after_a_write_shares_no_earlier_read(_, _) {
        let (old, new) = (noise(1), noise(2));
        large(old.clone(), 1).await;
        let earlier = join_all((0..50).map(|_| spawn(large(new.clone(), 1))));
        tokio::task::yield_now().await;
        Cache::current().invalidate(key!("v1:large:1")).await;
        assert!(large(new.clone(), 1).await == new);
        earlier.await;
    }
}

#[cache(key = "v1:small:<ids[]>", ttl = 1h, batch, tag = "small:<ids[]>", tag = "all")]
async fn small_batch(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

on_stores! { [server]
    async fn small_hits_and_batches_overtake_large_reads(_, _) {
        let (value, ids) = (noise(1), Vec::from_iter(0..1000));
        large_batch(value, &ids[..100]).await;
        small_batch(&ids).await;
        let reads = Vec::from_iter((0..100).map(|id| spawn(async move { large_batch("".into(), &[id]).await.len() })));
        tokio::task::yield_now().await;
        for count in [1, 1000] {
            assert_eq!(small_batch(&ids[..count]).await.len(), count);
        }
        assert!(!reads[99].is_finished());
        assert_eq!(get_template_stats("v1:small:<ids[]>").await.loads, 1);
    }

    async fn only_large_values_are_encoded_apart_and_a_panic_reaches_the_caller(_, _) {
        assert_eq!(traced('a', MIB).await.0.len() + traced('b', MIB).await.0.len(), 2 * MIB);
        assert_eq!(traced('!', 10).await.0.len(), 10);
        assert!(spawn(traced('!', MIB)).await.is_err_and(|error| error.is_panic()));
        assert_eq!(get_template_stats("v1:traced:<start>:<len>").await.fills, 3);
    }
}
