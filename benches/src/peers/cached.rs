//! `cached`, through the stores that its macros wrap. It hashes with aHash by default.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cached::{
    AsyncRedisCache, Cached, ConcurrentCachedAsync, LruTtlCache, SerializeCachedAsync,
    ShardedLruTtlCache,
};
use futures_util::future::join_all;

use super::{CAPACITY, TTL, leak};
use crate::harness::{Bench, Call};
use crate::source::{GROUP_SIZE, Record, load, load_after};

/// One lock and no choice of shard, which can win on one thread or one key.
pub fn one_lock() -> impl Call {
    #[cached::macros::cached(max_size = 20_000, ttl_secs = 3600)]
    fn record(id: u64) -> Arc<Record> {
        Arc::new(load(id))
    }
    |id| async move { record(id) }
}

/// A hit takes its shard's write lock, so it gets more shards than the default of four a core.
/// The sharded store that reads under a shared lock has no size bound.
pub fn sharded() -> impl Call {
    let builder = ShardedLruTtlCache::builder().max_size(CAPACITY).ttl(TTL).shards(64);
    let cache = leak(builder.build().expect("valid settings"));
    move |id: u64| async move { cache.get_or_set_with(id, || Arc::new(load(id))) }
}

/// The two stores with string keys, looked up by reference: the macro would allocate one for each
/// call.
pub fn one_lock_by_text(texts: &'static [String]) -> impl Call {
    let store = LruTtlCache::builder().max_size(CAPACITY).ttl(TTL).build().expect("valid settings");
    let cache = leak(Mutex::new(store));
    move |id: u64| async move {
        let (text, mut cache) = (&texts[id as usize], cache.lock().expect("no caller panics"));
        let found = cache.cache_get(text.as_str()).cloned();
        found.unwrap_or_else(|| {
            cache.cache_get_or_set_with(text.clone(), || Arc::new(load(0))).clone()
        })
    }
}

pub fn sharded_by_text(texts: &'static [String]) -> impl Call {
    let builder = ShardedLruTtlCache::builder().max_size(CAPACITY).ttl(TTL).shards(64);
    let cache = leak(builder.build().expect("valid settings"));
    move |id: u64| async move {
        let text = &texts[id as usize];
        let fill = || cache.get_or_set_with(text.clone(), || Arc::new(load(0)));
        cache.get(text.as_str()).unwrap_or_else(fill)
    }
}

/// MessagePack on one multiplexed connection, without the reconnecting manager around it.
#[derive(Clone, Copy)]
pub struct OnRedis(&'static AsyncRedisCache<u64, Record>);

impl OnRedis {
    pub fn remote(bench: &Bench) -> Self {
        Self::connect(bench, "remote", false)
    }

    /// Keeps up to 10,000 replies in the process, which the server's tracking invalidates.
    pub fn client_side(bench: &Bench) -> Self {
        Self::connect(bench, "client-side", true)
    }

    fn connect(bench: &Bench, prefix: &str, client_side: bool) -> Self {
        let builder = AsyncRedisCache::builder(prefix)
            .namespace("")
            .ttl(TTL)
            .connection_string(&bench.worker.url)
            .client_side_caching(client_side);
        Self(leak(bench.block_on(builder.build()).expect("connect `cached`")))
    }

    pub fn reader(self) -> impl Call {
        move |id| self.read(id, Duration::ZERO)
    }

    pub async fn read(self, id: u64, load_time: Duration) -> Record {
        if let Some(record) = self.0.async_cache_get(&id).await.expect("a read") {
            return record;
        }
        let record = load_after(load_time, id).await;
        // The plain setter also reads the old value back.
        self.0.async_cache_set_ref(&id, &record).await.expect("a fill");
        record
    }

    pub async fn invalidate(self, id: u64) {
        self.0.async_cache_delete(&id).await.expect("a delete");
    }

    /// It has no tags, so it is told the members.
    pub async fn invalidate_group(self, group: u64) {
        let members = group * GROUP_SIZE..(group + 1) * GROUP_SIZE;
        join_all(members.map(|id| self.invalidate(id))).await;
    }
}
