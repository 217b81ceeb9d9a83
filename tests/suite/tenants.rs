//! Partitions: no tenant gets another's value, and every writer reaches what it should.

use std::collections::HashMap;

use cached_runtime::testing::TestConfig;
use cached_runtime::{BloomFilter, Cache, Delivery, Options, cache, invalidate, key, refresh};
use test_servers::Server;

use crate::support::child::{Child, is_child};
use crate::support::{Answer, Db, Down, Found, Row, builder, logs, ms};

#[cache(key = "v1:token:<id>", ttl = 1h, tag = "tokens", tag = "token-group:<return.group>", cache = secrets, skip(secrets, db))]
async fn token(secrets: &Cache, db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:tenants:<ids[]>", ttl = 1h, batch, local = 1h, tag = "tokens", skip(db))]
async fn batch(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

#[cache(key = "v1:rate:<id>", ttl = 1h, shared, tag = "rates", tag = "rate-group:<return.group>", skip(db))]
async fn rate(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:invoice", ttl = 1h, skip(db))]
async fn invoice(db: &Db) -> Answer {
    rate(db, 1).await
}

#[cache(key = "v1:not-so-shared", ttl = 1h, shared, skip(db))]
async fn not_so_shared(db: &Db) -> u32 {
    batch(db, &[1]).await.unwrap()[&1].version
}

#[cache(key = "v1:forgotten", ttl = 1h, cache = root, skip(root, db))]
async fn without_propagate(root: Cache, db: Db) -> Answer {
    db.read(1).await
}

#[invalidate(tag = "token-group:1")]
async fn admin_job(db: &Db) {
    db.write(1);
}

/// Each with a database of its own, in which row 1 has the tenant's number as its version.
fn tenants(root: &Cache) -> [(Cache, Db, u32); 2] {
    [1, 2].map(|number| {
        let db = Db::default();
        (0..number).for_each(|_| db.write(1));
        (root.partition(number), db, number)
    })
}

fn hour() -> Options {
    Options::ttl(ms(3_600_000))
}

#[cache(key = "v1:spawned", ttl = 1h, skip(tenant))]
async fn on_the_default_cache(tenant: u32) -> u32 {
    tenant
}

/// In a process of its own, since it changes what all calls without a scope do.
#[tokio::test]
async fn a_spawned_task_does_not_leak_through_a_cache_that_no_scope_reaches() {
    if !is_child() {
        let test = "tenants::a_spawned_task_does_not_leak_through_a_cache_that_no_scope_reaches";
        let server = Server::start();
        Child::start(test, &[]).finish();
        Child::start(test, &[("CACHE_URL", &server.url())]).finish();
        return;
    }
    let (root, secrets) = (Cache::embedded(), Cache::builder().build().unwrap());
    assert_eq!(on_the_default_cache(0).await, 0);
    for (tenant, db, number) in tenants(&root) {
        let request = async {
            assert_eq!(tokio::spawn(on_the_default_cache(number)).await.unwrap(), number);
            let task = tokio::spawn(without_propagate(secrets.clone(), db));
            assert_eq!(task.await.unwrap().version(), number);
        };
        tenant.scope(request).await;
    }
}

on_both_stores! {
    async fn every_cache_takes_the_partition_of_the_scope(backend, _) {
        let (root, secrets) = (Cache::current(), backend.process());
        for (tenant, db, number) in tenants(&root) {
            let reads = async {
                assert_eq!(root.get::<u32>(key!("v1:by-hand-set")).await, None);
                root.set(key!("v1:by-hand-set"), number, hour()).await;
                for _ in 0..2 {
                    assert_eq!(token(&secrets, &db, 1).await.version(), number);
                    assert_eq!(secrets.scope(batch(&db, &[1])).await.unwrap()[&1].version, number);
                    assert_eq!(root.get_or_load(key!("v1:by-hand"), hour(), || db.read(1)).await.version(), number);
                }
            };
            tenant.scope(reads).await;
            assert_eq!(db.loads(), 3);
        }
    }

    async fn a_task_without_propagate_stores_nothing(_, _) {
        let root = Cache::current();
        for (tenant, db, number) in tenants(&root) {
            let spawning = async { tokio::spawn(without_propagate(root.clone(), db)).await };
            assert_eq!(tenant.scope(spawning).await.unwrap().version(), number);
        }
        assert_eq!(root.inspect("v1:forgotten").await, Ok(None));
        // One for each store that this test runs on.
        assert!((1..=2).contains(&logs::lines_with("without_propagate").len()));
    }

    async fn require_partition_applies_before_any_partition_is_used(backend, db) {
        let cache = TestConfig::default().build(builder(&backend.url()).timeout(ms(20_000)).require_partition()).unwrap();
        for _ in 0..2 {
            token(&cache, db, 1).await.version();
            cache.scope(rate(db, 2)).await.version();
        }
        for _ in 0..2 {
            cache.partition(1).scope(token(&cache, db, 3)).await.version();
        }
        assert_eq!(db.queries().concat(), [1, 2, 1, 3]);
    }

    async fn entering_the_current_partition_changes_nothing(_, db) {
        let (root, read) = (Cache::current(), async || token(&Cache::current(), db, 1).await.version());
        root.partition(1).scope(async {
            read().await;
            Cache::current().partition(1).scope(read()).await;
            assert_eq!(db.loads(), 1);
            Cache::current().partition(1).scope(admin_job(db)).await;
            assert_eq!(read().await, 1);
        })
        .await;
    }

    async fn a_switch_of_tenant_inside_a_scope_loses_no_invalidation(_, db) {
        let root = Cache::current();
        let switched = root.partition(1).scope(async { Cache::current().partition(2) }).await;
        let spellings = [root.partition(2), switched.clone(), root.partition(3).partition(2)];
        let readers = [&spellings[..], &[root.partition(2).partition("team"), switched.partition("team")]].concat();
        let read = async || token(&Cache::current(), db, 1).await.version();
        let mut expected = 0;
        for (writer, kind) in spellings.iter().flat_map(|writer| (0..6).map(move |kind| (writer, kind))) {
            for reader in &readers {
                assert_eq!(reader.scope(read()).await, expected, "before kind {kind}");
            }
            db.write(1);
            expected += 1;
            match kind {
                0 => _ = writer.invalidate(key!("v1:token:1")).await,
                1 => _ = writer.invalidate_tag(key!("tokens")).await,
                2 => _ = writer.invalidate_tag(key!("token-group:1")).await,
                3 => _ = writer.clear().await,
                4 => _ = writer.clear_template("v1:token:<id>").await.unwrap(),
                _ => {
                    writer.scope(refresh(read())).await;
                    let load_count = db.loads();
                    assert_eq!((writer.scope(read()).await, db.loads()), (expected, load_count));
                }
            }
        }
        assert_eq!(root.partition(2).scope(read()).await, expected);
    }

    async fn a_nested_partition_is_not_served_the_value_of_its_innermost_name(_, _) {
        let root = Cache::current();
        assert!(root.partition(2).set(key!("v1:nested"), 2, hour()).await);
        assert_eq!(root.partition(1).partition(2).get::<u32>(key!("v1:nested")).await, None);
    }

    async fn an_insert_after_a_switch_of_tenant_reaches_its_filter(_, _) {
        static FILTER: BloomFilter = BloomFilter::new("switched", 100, 0.001);
        let root = Cache::current();
        let spellings = [root.partition(2), root.partition(1).partition(2), root.partition(3).partition(2)];
        for (id, writer) in (0_u64..).zip(&spellings) {
            for reader in &spellings {
                let no_ids = async || futures_util::stream::empty::<Result<u64, Down>>();
                reader.scope(FILTER.rebuild(no_ids)).await.unwrap();
                assert!(!reader.scope(FILTER.contains(id)).await);
            }
            writer.scope(FILTER.insert(id)).await;
            for reader in &spellings {
                assert!(reader.scope(FILTER.contains(id)).await);
            }
        }
    }

    async fn get_in_a_partition_returns_only_shared_entries_from_outside(_, _) {
        let (root, load) = (Cache::current(), async || Ok::<u32, Down>(1));
        for _ in 0..2 {
            root.get_or_load(key!("v1:outside"), hour(), load).await.unwrap();
            root.set(key!("v1:outside-set"), 1_u32, hour().local(ms(60_000))).await;
            root.get_or_load(key!("v1:outside-shared"), hour().shared(), load).await.unwrap();
        }
        let tenant = root.partition("a");
        for _ in 0..2 {
            assert_eq!(tenant.get::<u32>(key!("v1:outside")).await, None);
            assert_eq!(tenant.get::<u32>(key!("v1:outside-set")).await, None);
            assert_eq!(tenant.get::<u32>(key!("v1:outside-shared")).await, Some(1));
        }
    }

    async fn a_value_that_depends_on_a_tenants_is_not_shared(_, _) {
        for (tenant, db, number) in tenants(&Cache::current()) {
            assert_eq!(tenant.scope(not_so_shared(&db)).await, number);
            assert_eq!(tenant.scope(not_so_shared(&db)).await, number);
        }
    }
}

on_every_store! {
    async fn a_writer_outside_reaches_every_tenant(backend, db) {
        let (root, admin) = (Cache::current(), backend.process());
        let tenants = [root.partition(1), root.partition(2).partition("team")];
        let all_see = async |version| {
            for tenant in [&tenants, &tenants].into_iter().flatten() {
                assert_eq!(tenant.scope(token(&root, db, 1)).await.version(), version);
            }
            assert_eq!(db.loads(), 2 * (version as usize + 1));
        };
        all_see(0).await;
        db.write(1);
        assert_eq!(admin.invalidate_tag(key!("tokens")).await, Delivery::Delivered);
        all_see(1).await;
        db.write(1);
        admin.invalidate(key!("v1:token:1")).await;
        all_see(2).await;
        admin.scope(admin_job(db)).await;
        all_see(3).await;
    }

    async fn a_writer_inside_reaches_only_its_tenant(_, _) {
        let root = Cache::current();
        let [(one, one_db, _), (two, two_db, _)] = tenants(&root);
        let both = async || (token(&one, &one_db, 1).await.version(), token(&two, &two_db, 1).await.version());
        assert_eq!(both().await, (1, 2));
        one.scope(admin_job(&one_db)).await;
        assert_eq!(both().await, (2, 2));
        one_db.write(1);
        one.scope(async { root.invalidate(key!("v1:token:1")).await }).await;
        assert_eq!((both().await, two_db.loads()), ((3, 2), 1));
    }

    async fn a_shared_value_is_cached_once_and_any_writer_reaches_it(backend, db) {
        let root = Cache::current();
        let all_see = async |version| {
            for tenant in [1, 2] {
                assert_eq!(root.partition(tenant).scope(invoice(db)).await.version(), version);
            }
            assert_eq!((rate(db, 1).await.version(), db.loads()), (version, version as usize + 1));
        };
        all_see(0).await;
        let mut version = 0;
        for writer in [backend.process(), backend.process().partition(3)] {
            for way in 0..3 {
                db.write(1);
                version += 1;
                match way {
                    0 => writer.invalidate(key!("v1:rate:1")).await,
                    1 => writer.invalidate_tag(key!("rates")).await,
                    _ => writer.invalidate_tag(key!("rate-group:1")).await,
                };
                all_see(version).await;
            }
        }
    }

    async fn the_manual_api_shares_too(_, db) {
        let root = Cache::current();
        for (tenant, ..) in tenants(&root) {
            tenant.get_or_load(key!("v1:plans"), hour().shared(), || db.read(1)).await.version();
        }
        assert_eq!(db.loads(), 1);
    }
}
