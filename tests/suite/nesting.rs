//! A value that was built from cached values ends with them.

use std::collections::HashMap;
use std::time::Duration;

use cached_runtime::{
    BloomFilter, Cache, Delivery, Options, bypass, cache, invalidate, key, refresh,
};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::{
    ABSENT, Answer, Db, Down, Found, Row, TestBackend, get_template_stats, ms, spawn, wait_until,
};

const ROLE: &str = "v2:role:<id>";
const PAGE: &str = "v1:page-of:<id>";

#[cache(key = "v2:role:<id>", ttl = 1h, lock, tag = "user:<id>", tag = "team:<return.group>", skip(db))]
async fn role(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:page-of:<id>", ttl = 1h, skip(db))]
async fn page(db: Db, id: u64) -> Answer {
    role(db, id).await
}

#[cache(key = "v1:layer:<depth>:<id>", ttl = 1h, lock, skip(db))]
async fn layers(db: &Db, depth: u16, id: u64) -> Answer {
    if depth == 0 { role(db.clone(), id).await } else { Box::pin(layers(db, depth - 1, id)).await }
}

#[cache(key = "v1:near-page:<id>", ttl = 1h, local = 1h, skip(db))]
async fn local_page(db: &Db, id: u64) -> Answer {
    role(db.clone(), id).await
}

#[cache(key = "v1:stale-page:<id>", ttl = 1ms, stale = 1h, skip(db))]
async fn stale_page(db: &Db, id: u64) -> Answer {
    role(db.clone(), id).await
}

/// Runs any future as the body of a cached function.
#[cache(key = "v1:outer:<name>", ttl = 1h, skip(body))]
async fn outer(name: &str, body: std::pin::Pin<Box<dyn Future<Output = u32> + Send + '_>>) -> u32 {
    body.await
}

async fn around(name: &str, body: impl Future<Output = u32> + Send) -> u32 {
    outer(name, Box::pin(body)).await
}

async fn is_cached(name: &str) -> bool {
    Cache::current().get::<u32>(key!("v1:outer:<name>")).await.is_some()
}

#[invalidate(key = "v1:role:<id>")]
async fn older_release(id: u64) {}

const WAYS: u32 = 7;

/// Changes row `id`, and ends its cached role in one of the [`WAYS`].
async fn write(db: &Db, id: u64, way: u32) {
    db.write(id);
    let (cache, team) = (Cache::current(), id % 10);
    match way % WAYS {
        0 => _ = cache.invalidate(key!("v2:role:<id>")).await,
        1 => older_release(id).await,
        2 => _ = cache.invalidate_tag(key!("user:<id>")).await,
        3 => _ = cache.invalidate_tag(key!("team:<team>")).await,
        4 => _ = refresh(role(db.clone(), id)).await,
        5 => {
            let options =
                Options::ttl(ms(3_600_000)).tag(key!("user:<id>")).tag(key!("team:<team>"));
            assert!(
                cache.set(key!("v2:role:<id>"), db.read(id).await.unwrap().unwrap(), options).await
            );
        }
        _ => assert_eq!(cache.clear_template(ROLE).await, Ok(Delivery::Delivered)),
    }
}

/// `read` gives row 1's version through `template`, which must be cached between the writes.
async fn follows_every_write(
    backend: &TestBackend,
    db: &Db,
    template: &str,
    read: impl AsyncFn() -> u32,
) {
    let writer = backend.process();
    for version in 0..=WAYS {
        assert_eq!(read().await, version, "after way {}", version.wrapping_sub(1));
        let misses = get_template_stats(template).await.misses;
        assert_eq!((read().await, get_template_stats(template).await.misses), (version, misses));
        writer.scope(write(db, 1, version)).await;
    }
}

#[cache(key = "v2:role:<ids[]>", ttl = 1h, batch, tag = "user:<ids[]>", tag = "team:<return.group>", skip(db))]
async fn roles(db: &Db, ids: &[u64]) -> HashMap<u64, Row> {
    db.read_many(ids).await.unwrap()
}

#[cache(key = "v1:census", ttl = 1h, skip(db))]
async fn sum_of_thousands(db: &Db) -> u32 {
    roles(db, &Vec::from_iter(0..2000)).await.values().map(|row| row.version).sum()
}

#[cache(key = "v1:pages:<ids[]>", ttl = 1h, batch, skip(db))]
async fn pages(db: &Db, ids: &[u64]) -> HashMap<u64, Row> {
    roles(db, ids).await
}

#[cache(key = "v2:role:<id>", ttl = 20ms, xfetch = off, tag = "user:<id>", tag = "team:<return.group>", skip(db))]
async fn brief_role(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v2:role:<id>", ttl = 1h, keep = |_| false, tag = "user:<id>", tag = "team:<return.group>", skip(db))]
async fn unstored_role(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v2:role:<id>", ttl = 1h, when = false, tag = "user:<id>", tag = "team:<return.group>", skip(db))]
async fn uncached_role(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

const OUTER: &str = "v1:outer:<name>";

on_every_store! {
    async fn a_page_follows_its_role(backend, db) {
        follows_every_write(backend, db, PAGE, async || page(db.clone(), 1).await.version()).await;
    }

    async fn through_many_levels(backend, db) {
        follows_every_write(backend, db, "v1:layer:<depth>:<id>", async || layers(db, 12, 1).await.version()).await;
    }

    async fn through_a_batch_of_thousands(backend, db) {
        follows_every_write(backend, db, "v1:census", async || sum_of_thousands(db).await).await;
        let cache = Cache::current();
        sum_of_thousands(db).await;
        assert!(cache.inspect("v1:census").await.unwrap().unwrap().dependencies.len() < 20);
        cache.invalidate(key!("v1:unrelated:1")).await;
        cache.invalidate_tag(key!("unrelated:1")).await;
        assert!(cache.get::<u32>(key!("v1:census")).await.is_some());
    }

    async fn a_batch_follows_a_batch(backend, db) {
        let ids = Vec::from_iter(0..100);
        follows_every_write(backend, db, "v1:pages:<ids[]>", async || pages(db, &ids).await[&1].version).await;
    }

    async fn under_stale(backend, db) {
        follows_every_write(backend, db, "v1:stale-page:<id>", async || stale_page(db, 1).await.version()).await;
    }

    async fn under_local(backend, db) {
        let writer = backend.process();
        for way in 0..2 * WAYS {
            wait_until("it is served locally", async || {
                let before = get_template_stats("v1:near-page:<id>").await.local_hits;
                local_page(db, 1).await.version() == way && get_template_stats("v1:near-page:<id>").await.local_hits > before
            })
            .await;
            if way < WAYS {
                writer.scope(write(db, 1, way)).await;
            } else {
                write(db, 1, way).await;
                assert_eq!(local_page(db, 1).await.version(), way + 1, "at once in the writer's process");
            }
        }
    }

    async fn after_the_inner_entry_has_expired(backend, db) {
        let read = async || {
            let version = around("brief", async { brief_role(db, 1).await.version() }).await;
            sleep(ms(30)).await;
            version
        };
        follows_every_write(backend, db, OUTER, read).await;
    }

    async fn when_the_inner_value_was_never_stored(backend, db) {
        let read = async || {
            let unstored = around("unstored", async { unstored_role(db, 1).await.version() }).await;
            let uncached = around("uncached", async { uncached_role(db, 1).await.version() }).await;
            let bypassed = around("bypassed", async { bypass(role(db.clone(), 1)).await.version() }).await;
            unstored.min(uncached).min(bypassed)
        };
        follows_every_write(backend, db, OUTER, read).await;
    }

    async fn a_write_during_the_outer_load_voids_it(backend, db) {
        let (writer, template) = (backend.process(), Db::default());
        for way in 0..WAYS {
            let read = || {
                let (db, template) = (db.clone(), template.clone());
                spawn(around("slow", async move {
                    let version = role(db, 1).await.version();
                    template.read(0).await.version();
                    version
                }))
            };
            Cache::current().invalidate(key!("v1:outer:slow")).await;
            let (mut hold, slow) = (template.hold_next(), read());
            hold.reached().await;
            writer.scope(write(db, 1, way)).await;
            let misses = get_template_stats(OUTER).await.misses;
            let later = read();
            wait_until("it has looked", async || get_template_stats(OUTER).await.misses > misses).await;
            drop(hold);
            assert_eq!((slow.await.unwrap(), later.await.unwrap(), read().await.unwrap()), (way, way + 1, way + 1));
        }
    }

    async fn nothing_is_reloaded_from_an_entry_that_clear_has_yet_to_reach(_, db) {
        let cache = Cache::current();
        // Enough for the scan to take many steps.
        roles(db, &Vec::from_iter(100..4000)).await;
        let read_all = async || join_all((0..100).map(|id| page(db.clone(), id))).await;
        read_all().await;
        (0..100).for_each(|id| db.write(id));
        tokio::select! {
            delivery = cache.clear() => assert_eq!(delivery, Delivery::Delivered),
            _ = async { loop { read_all().await; tokio::task::yield_now().await } } => {}
        }
        assert!(read_all().await.into_iter().all(|answer| answer.version() == 1));
    }
}

#[cache(key = "v1:created:<id>", ttl = 1h, tag = "team:<return.group>", skip(exists))]
async fn created(exists: bool, id: u64) -> Option<Row> {
    exists.then_some(Row { id, group: 7, version: 1 })
}

static KNOWN: BloomFilter = BloomFilter::new("known", 100, 0.001);

#[cache(key = "v1:known:<id>", ttl = 1h, bloom = KNOWN, skip(db))]
async fn known(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:diamond:<id>", ttl = 1h, skip(db))]
async fn diamond(db: &Db, id: u64) -> [u32; 3] {
    let (left, right) = tokio::join!(page(db.clone(), id), local_page(db, id));
    [left, right, role(db.clone(), id).await].map(Found::version)
}

on_quick_stores! {
    async fn a_shared_load_passes_its_dependencies_to_every_caller(_, db) {
        let mut hold = db.hold_next();
        let leader = spawn(page(db.clone(), 1));
        hold.reached().await;
        let read = |db: Db| around("follower", async { page(db, 1).await.version() });
        let follower = spawn(read(db.clone()));
        wait_until("it waits", async || get_template_stats(PAGE).await.misses == 2).await;
        drop(hold);
        assert_eq!((leader.await.unwrap().version(), follower.await.unwrap()), (0, 0));
        assert!(get_template_stats(PAGE).await.shared_loads == 1 && is_cached("follower").await);
        write(db, 1, 3).await;
        assert_eq!(read(db.clone()).await, 1);
    }

    async fn manual_calls_and_propagated_tasks_count(_, db) {
        let cache = Cache::current();
        let load = || async { db.read(1).await.map(|row| row.unwrap().version) };
        let read = async || {
            let loaded = async { cache.get_or_load(key!("v1:by-hand"), Options::ttl(ms(3_600_000)), load).await.unwrap() };
            [
                around("loaded", loaded).await,
                around("got", async { cache.get(key!("v1:setting")).await.unwrap_or(0) }).await,
                around("spawned", async { spawn(role(db.clone(), 1)).await.unwrap().version() }).await,
            ]
        };
        assert_eq!(read().await, [0, 0, 0]);
        assert!(is_cached("loaded").await && is_cached("got").await && is_cached("spawned").await);
        write(db, 1, 0).await;
        cache.invalidate(key!("v1:by-hand")).await;
        cache.set(key!("v1:setting"), 1_u32, Options::ttl(ms(3_600_000))).await;
        assert_eq!(read().await, [1, 1, 1]);
    }

    async fn so_do_a_task_that_a_closure_spawns_and_a_get_under_refresh(_, db) {
        let (cache, hour) = (Cache::current(), Options::ttl(ms(3_600_000)));
        let load = || spawn(role(db.clone(), 1));
        let spawned = async || cache.get_or_load(key!("v1:spawner"), &hour, load).await.unwrap().version();
        let banner = async || around("banner", async { cache.get(key!("v1:banner")).await.unwrap_or(0) }).await;
        assert_eq!((spawned().await, refresh(banner()).await), (0, 0));
        write(db, 1, 0).await;
        cache.set(key!("v1:banner"), 1_u32, &hour).await;
        assert_eq!((spawned().await, banner().await), (1, 1));
    }

    async fn a_refresh_inside_a_refreshed_body_reloads_again(_, db) {
        let body = async {
            role(db.clone(), 1).await.version();
            db.write(1);
            refresh(role(db.clone(), 1)).await.version()
        };
        assert_eq!(refresh(around("writing", body)).await, 1);
    }

    async fn a_follower_depends_on_a_tag_that_its_leader_lacks(_, db) {
        let untagged = async { Cache::current().get_or_load(key!("v1:two-readers"), Options::ttl(ms(60_000)), || db.read(1)).await };
        let tagged = || async {
            let options = Options::ttl(ms(60_000)).tag(key!("second-reader"));
            Cache::current().get_or_load(key!("v1:two-readers"), options, || db.read(1)).await.version()
        };
        db.set_latency(ms(20));
        let (_, version) = tokio::join!(untagged, around("tagged", tagged()));
        db.write(1);
        Cache::current().invalidate_tag(key!("second-reader")).await;
        assert_eq!((version, around("tagged", tagged()).await), (0, 1));
    }

    async fn a_none_and_a_swallowed_error_count(_, db) {
        let cache = Cache::current();
        around("none", async { role(db.clone(), ABSENT).await.map_or(0, |_| 1) }).await;
        db.set_down(true);
        around("error", async { role(db.clone(), 1).await.map_or_else(|Down| 0, |_| 1) }).await;
        assert!(is_cached("none").await && is_cached("error").await);
        cache.invalidate(key!("v2:role:<ABSENT>")).await;
        cache.invalidate_tag(key!("user:1")).await;
        assert!(!is_cached("none").await && !is_cached("error").await);
    }

    async fn a_none_follows_the_result_tag_that_its_row_will_have(_, _) {
        let read = async |exists| around("new", async { created(exists, 1).await.map_or(0, |row| row.version) }).await;
        assert_eq!((read(false).await, read(true).await), (0, 0));
        Cache::current().invalidate_tag(key!("team:7")).await;
        assert_eq!(read(true).await, 1);
    }

    async fn a_bloom_refusal_ends_with_an_insert_or_a_rebuild(_, db) {
        let rebuild = async |id: u64| KNOWN.rebuild(async || futures_util::stream::iter([Ok::<_, Down>(id)])).await.unwrap();
        let read = async |id| around("refused", async { known(db, id).await.unwrap().is_some().into() }).await;
        rebuild(0).await;
        assert_eq!((read(1).await, is_cached("refused").await), (0, true));
        KNOWN.insert(1).await;
        assert!(!is_cached("refused").await);
        assert_eq!((read(2).await, is_cached("refused").await), (0, true));
        rebuild(2).await;
        assert_eq!(read(2).await, 1);
    }

    async fn a_partition_inside_a_body_counts(_, db) {
        let tenant = Cache::current().partition("tenant");
        let inner = || async { tenant.scope(role(db.clone(), 1)).await.version() };
        let read = async || Cache::current().partition("other").scope(around("crossing", inner())).await;
        assert_eq!(read().await, 0);
        db.write(1);
        assert_eq!(read().await, 0);
        tenant.invalidate(key!("v2:role:1")).await;
        assert_eq!(read().await, 1);
    }

    async fn untracked_calls_are_left_out(_, db) {
        let read = async || around("report", async { cached_runtime::untracked(page(db.clone(), 1)).await.version() }).await;
        assert_eq!(read().await, 0);
        write(db, 1, 0).await;
        assert_eq!((read().await, page(db.clone(), 1).await.version()), (0, 1));
    }

    async fn a_reader_cannot_overwrite_a_refresh_whose_fence_it_adopted(backend, db) {
        let steps = Db::default();
        let read = || {
            let (db, steps) = (db.clone(), steps.clone());
            around("raced", async move {
                steps.read(0).await.version();
                // Untracked, so that nothing but the fence can stop the old value.
                let version = cached_runtime::untracked(role(db, 1)).await.version();
                steps.read(0).await.version();
                version
            })
        };
        role(db.clone(), 1).await.version();
        db.write(1);
        let mut before_inner = steps.hold_next();
        let refreshing = spawn(refresh(read()));
        before_inner.reached().await;

        let mut entering = steps.hold_next();
        let reader = tokio::spawn(backend.process().scope(read()));
        entering.reached().await;
        let mut after_inner = steps.hold_next();
        drop(entering);
        after_inner.reached().await;

        drop(before_inner);
        assert_eq!(refreshing.await.unwrap(), 1);
        drop(after_inner);
        assert_eq!((reader.await.unwrap(), read().await), (0, 1));
    }

    async fn a_refresh_reloads_a_shared_inner_value_once_and_stores_every_level(backend, db) {
        db.set_latency(ms(5));
        diamond(db, 1).await;
        db.write(1);
        assert_eq!((refresh(diamond(db, 1)).await, db.loads()), ([1; 3], 2));
        assert_eq!(backend.process().get(key!("v1:diamond:1")).await, Some([1_u32; 3]));
        write(db, 1, 0).await;
        assert_eq!(diamond(db, 1).await, [2; 3]);
    }

    async fn stats_point_out_a_template_that_its_dependencies_keep_ending(_, db) {
        for _ in 0..101 {
            page(db.clone(), 1).await.version();
            write(db, 1, 0).await;
        }
        assert_eq!(get_template_stats(PAGE).await.ended_by_dependencies, 100);
        let warnings = Cache::current().stats().await.warnings();
        let about = |template| warnings.iter().filter(|line| line.starts_with(template) && line.contains("untracked")).count();
        assert_eq!((about(PAGE), about(ROLE)), (1, 0), "{warnings:?}");
    }
}

on_stores! { [embedded]
    async fn dependencies_outlast_a_long_outer_load(_, db) {
        let slow = async {
            let version = brief_role(db, 1).await.version();
            sleep(Duration::from_secs(600)).await;
            version
        };
        around("long", slow).await;
        sleep(Duration::from_secs(3000)).await;
        assert!(is_cached("long").await);
    }
}
