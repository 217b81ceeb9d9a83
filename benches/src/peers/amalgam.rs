//! amalgam-cache. Tagging is off unless the row has tags, which spares each read its marker checks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use amalgam::provider::{
    PostcardSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker,
};
use amalgam::{Cache, CacheBuilder, EntryOptions, FactoryContext, FactoryError};

use super::{CAPACITY, TTL, leak};
use crate::harness::{Bench, Call};
use crate::source::{Record, group_of, load, load_after};

/// With a size bound its memory store has one lock; the sharded one is unbounded.
fn bounded<V: Clone + Send + Sync + 'static>() -> CacheBuilder<V> {
    Cache::builder()
        .max_capacity(CAPACITY as u64)
        .default_options(EntryOptions::new(TTL))
        .disable_tagging(true)
}

pub fn in_process(bench: &Bench) -> impl Call + use<> {
    let cache = leak(bench.block_on(bounded().try_build_ready()).expect("valid settings"));
    move |id: u64| async move {
        let factory = move |_| async move { Ok::<_, Infallible>(Arc::new(load(id))) };
        cache.get_or_set(itoa::Buffer::new().format(id), factory).await.expect("a value")
    }
}

/// Postcard is its most compact codec, and has no field names to parse.
#[derive(Clone, Copy)]
pub struct OnRedis(&'static Cache<Record>);

impl OnRedis {
    /// Every read goes to the server.
    pub fn remote(bench: &Bench) -> Self {
        Self::connect(bench, without_memory(bounded()))
    }

    /// Every read goes to the server, and a miss takes a lock there.
    pub fn locking(bench: &Bench) -> Self {
        let locker = bench.block_on(RedisDistributedLocker::connect(&bench.worker.url));
        let locker = Arc::new(locker.expect("connect the locker"));
        Self::connect(bench, without_memory(bounded()).distributed_locker(locker))
    }

    /// Values stay in the process, and the backplane invalidates them, as with our `local`.
    pub fn two_tier(bench: &Bench, has_tags: bool) -> Self {
        let backplane = bench.block_on(RedisBackplane::connect(&bench.worker.url));
        let backplane = Arc::new(backplane.expect("connect the backplane"));
        Self::connect(bench, bounded().backplane(backplane).disable_tagging(!has_tags))
    }

    fn connect(bench: &Bench, builder: CacheBuilder<Record>) -> Self {
        let store = bench.block_on(RedisDistributedCache::connect(&bench.worker.url));
        let builder = builder
            .distributed(Arc::new(store.expect("connect amalgam")))
            .serializer(Arc::new(PostcardSerializer));
        Self(leak(bench.block_on(builder.try_build_ready()).expect("valid settings")))
    }

    pub fn reader(self) -> impl Call {
        move |id| self.read(id, Duration::ZERO)
    }

    pub async fn read(self, id: u64, load_time: Duration) -> Record {
        let factory = move |_| async move { Ok::<_, Infallible>(load_after(load_time, id).await) };
        self.0.get_or_set(itoa::Buffer::new().format(id), factory).await.expect("a value")
    }

    /// The factory sets the tag, so a hit does not pay for rendering it.
    pub async fn read_tagged(self, id: u64, load_time: Duration) -> Record {
        let factory = move |mut context: FactoryContext<Record>| async move {
            context.try_set_tags([group_of(id).to_string()]).map_err(FactoryError::from_source)?;
            Ok::<_, FactoryError>(load_after(load_time, id).await)
        };
        self.0.get_or_set(itoa::Buffer::new().format(id), factory).await.expect("a value")
    }

    pub async fn invalidate(self, id: u64) {
        self.0.remove(itoa::Buffer::new().format(id)).await.expect("a delete");
    }

    pub async fn invalidate_group(self, group: u64) {
        self.0.remove_by_tag(group.to_string()).await.expect("a tag invalidation");
    }
}

fn without_memory(builder: CacheBuilder<Record>) -> CacheBuilder<Record> {
    builder.default_options(EntryOptions::new(TTL).with_skip_memory(true, true))
}
