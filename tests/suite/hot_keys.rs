//! Finding hot keys, and spreading them over a Cluster.

use cached_runtime::{Cache, cache, key};
use tokio::time::sleep;

use crate::support::{Answer, Db, Found, builder, ms};

#[cache(key = "v1:copied:<id>", ttl = 1h, copies = 10, tag = "copied", skip(db))]
async fn copied(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:ranked:<rank>", ttl = 1h)]
async fn ranked(rank: u64) -> u64 {
    rank
}

on_stores! { [cluster]
    async fn copies_spread_the_reads_and_lag_by_a_second_at_most(backend, db) {
        let reads = || backend.servers().iter().map(|shard| shard.calls("get")).collect::<Vec<_>>();
        for _ in 0..3000 {
            copied(db, 1).await.version();
        }
        let reads = reads();
        assert!(reads.iter().all(|own| own * 2 <= reads.iter().sum()), "{reads:?}");
        for shard in backend.servers() {
            assert!(shard.keys().iter().all(|key| shard.command::<i64>(&["PTTL", key]) != -1));
        }

        db.write(1);
        Cache::current().invalidate_tag(key!("copied")).await;
        sleep(ms(1000)).await;
        for _ in 0..100 {
            assert_eq!(copied(db, 1).await.version(), 1);
        }
        assert_eq!(db.loads(), 2);
    }

    async fn no_copy_is_read_just_after_a_queued_invalidation(_, db) {
        #[cached_runtime::invalidate(tag = "copied")]
        async fn write_for_ever() {
            std::future::pending().await
        }
        for _ in 0..100 {
            copied(db, 1).await.version();
        }
        db.write(1);
        assert_eq!(futures_util::FutureExt::now_or_never(write_for_ever()), None);
        Cache::current().flush(ms(30_000)).await;
        for _ in 0..20 {
            assert_eq!(copied(db, 1).await.version(), 1);
        }
    }
}

#[tokio::test]
async fn zipf_traffic_shows_its_top_ten_and_stays_within_the_bound() {
    const CAPACITY: u64 = 1 << 20;
    let cache = builder("memory://").embedded_capacity(CAPACITY).build().unwrap();
    let weights = (1..=1_000_000).scan(0.0, |sum, rank| {
        *sum += 1.0 / f64::from(rank).powf(1.2);
        Some(*sum)
    });
    let (cumulative, mut rng) = (weights.collect::<Vec<f64>>(), fastrand::Rng::with_seed(1));
    let traffic = async {
        for _ in 0..1_500_000 {
            let draw = rng.f64() * cumulative[cumulative.len() - 1];
            ranked(cumulative.partition_point(|sum| *sum < draw) as u64).await;
        }
    };
    cache.scope(traffic).await;

    let hot = cache.hot_keys();
    // The tenth and the eleventh are within the sample's error of each other.
    let top: Vec<&str> = hot[..12].iter().map(|hot| hot.key.as_str()).collect();
    assert!((0..10).all(|rank| top.contains(&key!("v1:ranked:<rank>").as_ref())), "{top:?}");
    assert!((1.8..3.0).contains(&(hot[0].reads_per_second / hot[1].reads_per_second)), "{hot:?}");
    assert!((CAPACITY / 2..=CAPACITY).contains(&cache.stats().await.local_bytes));
}
