//! What is not used costs the server nothing.

use std::sync::Arc;

use cached_runtime::{Cache, Counter, Delivery, cache, key};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::support::{TestBackend, ms};

static VISITS: Counter<u64> = Counter::new("visits");

#[cache(key = "v1:idle-client:<id>", ttl = 1h, codec = none, tag = "idle-clients:<id>")]
async fn get_client(id: u64) -> Arc<dyn Send + Sync> {
    Arc::new(id)
}

fn get_server_count(backend: &TestBackend, field: &str) -> u64 {
    backend.servers()[0].info(field).parse().unwrap()
}

async fn write_visits() -> i64 {
    let mut total = 0;
    let write = async |batch: cached_runtime::Batch<u64>| {
        total += batch.counts.iter().map(|(_, amount)| amount).sum::<i64>();
        Ok::<_, &str>(())
    };
    assert!(VISITS.write_now(write).await);
    total
}

on_stores! { [server]
    async fn a_round_makes_no_round_trip_for_each_idle_tenant(backend, _) {
        const TENANT_COUNT: u64 = 2000;
        for tenant in 0..TENANT_COUNT {
            Cache::current().partition(tenant).scope(async { VISITS.add(&1, 1) }).await;
        }
        assert_eq!(write_visits().await, TENANT_COUNT as i64);
        assert_eq!(Cache::current().flush(ms(30_000)).await, Delivery::Delivered);
        let read_count = get_server_count(backend, "total_reads_processed");
        Cache::current().partition(7).scope(async { VISITS.add(&1, 5) }).await;
        assert_eq!(write_visits().await, 5);
        let read_count = get_server_count(backend, "total_reads_processed") - read_count;
        assert!(read_count < TENANT_COUNT / 10, "the server read {read_count} requests");
    }

    async fn unread_values_without_a_codec_are_not_checked_for_other_keys_writes(backend, _) {
        const VALUE_COUNT: u64 = 2000;
        let writer = backend.process();
        for id in 0..VALUE_COUNT {
            get_client(id).await;
        }
        // Each is checked once, in the sweep after its load.
        sleep(ms(2500)).await;
        let hit_count = get_server_count(backend, "keyspace_hits");
        let invalidations = (0..20_000).map(async |id| writer.invalidate(key!("v1:other:<id>")).await);
        stream::iter(invalidations).buffer_unordered(100).count().await;
        sleep(ms(2500)).await;
        let hit_count = get_server_count(backend, "keyspace_hits") - hit_count;
        assert!(hit_count < VALUE_COUNT / 2, "the server answered {hit_count} reads");
    }
}
