//! What limits the life of a value that was built from cached values, and what its hits cost.

use std::time::Duration;

use cached_runtime::testing::{Faults, TestConfig};
use cached_runtime::{Cache, cache, key};
use futures_util::future::{BoxFuture, join_all};
use test_servers::Cluster;
use tokio::time::sleep;

use crate::support::{
    Answer, Db, Down, Found, TestBackend, builder, get_template_stats, ms, wait_until,
};

/// Runs any future as the body of a cached function.
#[cache(key = "v1:built:<name>", ttl = 1h, stale_if_error = 1h, skip(body))]
async fn built(name: &str, body: BoxFuture<'_, Answer>) -> Answer {
    body.await
}

async fn around(name: &str, body: impl Future<Output = Answer> + Send) -> Answer {
    built(name, Box::pin(body)).await
}

#[cache(key = "v1:aging-row:<id>", ttl = 400ms, stale = 1h, xfetch = off, skip(db))]
async fn aging(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:token:<id>", ttl = |_| ms(300 * id), skip(db))]
async fn token(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:session:<id>", ttl = 100ms, xfetch = off, skip(db))]
async fn session(db: &Db, id: u64) -> Answer {
    token(db, id).await
}

#[cache(key = "v1:fallible:<id>", ttl = 100ms, stale_if_error = 1h, error_ttl = 500ms, xfetch = off, skip(db))]
async fn fallible(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:elsewhere:<id>", ttl = 500ms, xfetch = off, cache = cache, skip(cache, db))]
async fn elsewhere(cache: &Cache, db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:missing:<id>", ttl = 1h, negative_ttl = 300ms, xfetch = off, tag = "group:<return.group>", skip(db, exists))]
async fn missing(db: &Db, exists: bool, id: u64) -> Answer {
    if exists { db.read(id).await } else { Ok(None) }
}

on_both_stores! {
    async fn a_stored_none_that_no_tag_can_end_is_a_ceiling(_, db) {
        assert_eq!((missing(db, false, 1).await, around("none", missing(db, false, 1)).await), (Ok(None), Ok(None)));
        sleep(ms(310)).await;
        assert_eq!(around("none", missing(db, true, 1)).await.version(), 0);
    }

    async fn a_body_gets_no_expired_value_and_leaves_it_for_others(backend, db) {
        aging(db, 1).await.version();
        sleep(ms(600)).await;
        db.write(1);
        let mut hold = db.hold_next();
        let meanwhile = async move {
            hold.reached().await;
            backend.process().scope(aging(db, 1)).await.version()
        };
        let (nested, direct) = tokio::join!(around("fresh", aging(db, 1)), meanwhile);
        assert_eq!((nested.version(), direct), (1, 0));
    }

    async fn a_deadline_is_a_ceiling_at_every_level(_, db) {
        let read = async |name| around(name, session(db, 3)).await;
        // One is built from loads, and one from a hit.
        assert_eq!((read("loaded").await.version(), read("hit").await.version()), (0, 0));
        sleep(ms(150)).await;
        read("loaded").await.version();
        assert_eq!(get_template_stats("v1:built:<name>").await.loads, 2, "the middle's own TTL is no ceiling");
        sleep(ms(760)).await;
        db.set_down(true);
        assert_eq!((read("loaded").await, read("hit").await), (Err(Down), Err(Down)));
    }

    async fn a_value_past_its_deadline_is_not_stored_in_another(_, db) {
        around("spent", token(db, 0)).await.version();
        around("spent", token(db, 0)).await.version();
        assert_eq!(db.loads(), 2);
    }

    async fn a_fallback_or_a_cached_error_lasts_until_it_is_tried_again(_, db) {
        let read = async |name, id| around(name, async { Ok(fallible(db, id).await.unwrap_or(None)) }).await;
        fallible(db, 1).await.version();
        sleep(ms(150)).await;
        db.write(1);
        db.set_down(true);
        assert_eq!((read("fallback", 1).await.version(), read("error", 2).await), (0, Ok(None)));
        assert_eq!((read("later-fallback", 1).await.version(), read("later-error", 2).await), (0, Ok(None)));
        assert_eq!(get_template_stats("v1:built:<name>").await.fills, 4);
        db.set_down(false);
        sleep(ms(1010)).await;
        for (name, id, version) in [("fallback", 1, 1), ("later-fallback", 1, 1), ("error", 2, 0), ("later-error", 2, 0)] {
            assert_eq!(read(name, id).await.version(), version, "{name}");
        }
    }

    async fn a_value_from_another_cache_caps_the_outer_lifetime(_, db) {
        let other = Cache::for_test();
        let read = async |name| around(name, elsewhere(&other, db, 1)).await.version();
        assert_eq!((read("loaded").await, read("hit").await, get_template_stats("v1:built:<name>").await.fills), (0, 0, 2));
        db.write(1);
        sleep(ms(510)).await;
        assert_eq!((read("loaded").await, read("hit").await), (1, 1));
    }
}

#[cache(key = "v1:part:<id>", ttl = 1h, tag = "part:<id>", skip(db))]
async fn part(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[tokio::test]
async fn a_value_whose_dependency_is_on_a_dead_shard_is_not_stored() {
    let (mut cluster, db) = (Cluster::start(3, 0), &Db::default());
    let alive = cluster.owner_of("v1:built:page");
    let id = (0..).find(|id| cluster.owner_of(&format!("v1:part:{id}")) != alive).unwrap();
    let (cache, dead) =
        (builder(&cluster.url()).build().unwrap(), cluster.owner_of(&format!("v1:part:{id}")));
    cache.stats().await;
    cluster.nodes_mut()[dead].kill();
    for version in 0..3 {
        assert_eq!(cache.scope(around("page", part(db, id))).await.version(), version);
        db.write(id);
    }
    let figures = cache.stats().await.template("v1:built:<name>");
    assert_eq!(figures.fills, 0);
    assert!(figures.refused_fills > 0, "{figures:?}");
}

#[cache(key = "v1:big-product:<id>", ttl = 1h, skip(db))]
async fn product(db: &Db, id: u64) -> (u32, String) {
    let mut rng = fastrand::Rng::with_seed(id);
    (
        db.read(id).await.version(),
        std::iter::repeat_with(|| rng.alphanumeric()).take(200_000).collect(),
    )
}

#[cache(key = "v1:big-price:<id>", ttl = 1h, skip(db))]
async fn price(db: &Db, id: u64) -> u32 {
    product(db, id).await.0
}

fn total(backend: &TestBackend, field: &str) -> u64 {
    backend.servers().iter().map(|server| server.info(field).parse::<u64>().unwrap()).sum()
}

on_every_store! {
    async fn a_hit_with_32_dependencies_is_one_round_trip(backend, db) {
        let parts = || async { join_all((0..32).map(|id| part(db, id))).await.remove(0) };
        around("parts", parts()).await.version();
        let config = TestConfig::with_faults(Faults::default());
        let cache = backend.create_process_with(&config);
        let mut round_trips = Vec::new();
        for _ in 0..2 {
            let before = config.round_trips();
            cache.scope(around("parts", parts())).await.version();
            round_trips.push(config.round_trips() - before);
        }
        assert_eq!((round_trips, db.loads()), (vec![2, usize::from(!backend.is_embedded())], 32));
    }

    async fn a_write_that_nothing_depends_on_is_one_round_trip(backend, db) {
        let config = TestConfig::with_faults(Faults::default());
        let cache = backend.create_process_with(&config);
        cache.scope(part(db, 1)).await.version();
        // On a Cluster, one that was slow takes a second.
        wait_until("one is quick", async || {
            let before = config.round_trips();
            cache.invalidate(key!("v1:part:1")).await;
            // Behind one endpoint the group follows.
            config.round_trips() - before <= 1 + usize::from(matches!(backend, TestBackend::Hosted(..)))
        })
        .await;
        assert!(backend.servers().iter().flat_map(|server| server.keys()).all(|key| !key.contains("!version") && !key.contains("!group")));
    }

    async fn one_field_of_a_large_record_moves_few_bytes(backend, db) {
        const HITS: u64 = 200;
        assert_eq!(price(db, 1).await, 0);
        let moved = || total(backend, "total_net_output_bytes") + total(backend, "total_net_input_bytes");
        let before = moved();
        for _ in 0..HITS {
            price(db, 1).await;
        }
        assert!((moved() - before) / HITS < 1000);
        assert_eq!(get_template_stats("v1:big-product:<id>").await.hits(), 0);

        db.write(1);
        backend.process().invalidate(key!("v1:big-product:1")).await;
        assert_eq!((price(db, 1).await, product(db, 1).await.0), (1, 1));
    }
}

on_stores! { [server]
    async fn an_evicted_inner_entry_leaves_the_outer_and_an_evicted_version_ends_it(backend, db) {
        let server = backend.servers()[0];
        let read = async || around("page", part(db, 1)).await.version();
        read().await;
        db.write(1);
        server.command::<()>(&["UNLINK", "v1:part:1"]);
        assert_eq!(read().await, 0);
        let left: u64 = server.command(&["PTTL", "!version:{v1:part:1}"]);
        assert!(ms(left) > Duration::from_secs(7000), "it outlives the outer entry");
        server.command::<()>(&["UNLINK", "!version:{v1:part:1}"]);
        assert_eq!(read().await, 1);
    }
}

on_stores! { [cluster]
    async fn dependencies_hold_while_their_slot_migrates(backend, db) {
        let TestBackend::Cluster(cluster) = backend else { unreachable!() };
        let read = async || around("page", part(db, 1)).await.version();
        let write = async || {
            db.write(1);
            assert_eq!(Cache::current().invalidate(key!("v1:part:1")).await, cached_runtime::Delivery::Delivered);
        };
        // The entry stays at the source, and its version is made at the target.
        part(db, 1).await.version();
        let slot = cluster.slot_of("v1:part:1");
        cluster.begin_migration(slot, (cluster.owner_of("v1:part:1") + 1) % 3);
        for version in 0..2 {
            assert_eq!((read().await, read().await, get_template_stats("v1:built:<name>").await.loads), (version, version, u64::from(version) + 1));
            write().await;
        }
        read().await;
        cluster.migrate_keys(slot);
        cluster.finish_migration(slot);
        write().await;
        assert_eq!(read().await, 3);
    }
}
