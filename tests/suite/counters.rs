//! Write-behind counters.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use cached_runtime::testing::{Faults, TestConfig};
use cached_runtime::{Batch, Cache, Counter, Delivery};
use sqlx::PgPool;
use test_servers::{Postgres, Proxy, Server};

use crate::support::child::{Child, get_test_name, is_child, send_message, wait_for_parent};
use crate::support::{builder, connect, ms, spawn, wait_until};

static VIEWS: Counter<u64> = Counter::new("views");
static WORDS: Counter<String> = Counter::new("words {and} more");

async fn written<K: cached_runtime::Value + Eq + std::hash::Hash>(
    counter: &Counter<K>,
) -> Vec<Batch<K>> {
    let mut batches = Vec::new();
    assert!(
        counter
            .write_now(async |batch| {
                batches.push(batch);
                io::Result::Ok(())
            })
            .await
    );
    batches
}

fn sums<K: Ord + Clone>(batches: &[Batch<K>]) -> BTreeMap<K, i64> {
    let mut sums = BTreeMap::new();
    batches
        .iter()
        .flat_map(|batch| &batch.counts)
        .for_each(|(id, amount)| *sums.entry(id.clone()).or_default() += amount);
    sums
}

on_every_store! {
    async fn counts_add_up_and_are_written_once(_, _) {
        let odd = "a b\n\"ü\"".to_owned();
        WORDS.add(&odd, 1 << 60);
        WORDS.add(&odd, -1);
        for id in 0..2500 {
            VIEWS.add(&id, 2);
        }
        VIEWS.add(&0, -2);
        assert_eq!(VIEWS.pending(&7).await, 2);
        assert_eq!(Cache::current().flush(ms(30_000)).await, Delivery::Delivered);
        VIEWS.add(&7, 1);
        assert_eq!(VIEWS.pending(&7).await, 3);
        let batches = written(&VIEWS).await;
        assert!(batches.len() > 1);
        assert_eq!(sums(&batches), (1..2500).map(|id| (id, if id == 7 { 3 } else { 2 })).collect());
        assert_eq!(written(&WORDS).await[0].counts, [(odd, (1 << 60) - 1)]);
        assert_eq!((written(&VIEWS).await, VIEWS.pending(&7).await), (vec![], 0));
    }

    async fn each_tenant_has_its_own(_, _) {
        let root = Cache::current();
        let tenants = [root.partition("a:b"), root.partition(7), root.partition(7).partition("")];
        for (amount, tenant) in (1..).zip(&tenants) {
            tenant.scope(async { VIEWS.add(&1, amount) }).await;
        }
        assert_eq!((tenants[1].scope(VIEWS.pending(&1)).await, VIEWS.pending(&1).await), (2, 0));
        assert_eq!(tenants[0].scope(written(&VIEWS)).await.len(), 1);
        let mut found = Vec::new();
        let write = async |batch: Batch<u64>| { found.push((batch.tenants, batch.counts, VIEWS.pending(&1).await)); io::Result::Ok(()) };
        assert!(VIEWS.write_now(write).await);
        found.sort();
        assert_eq!(found, [(vec!["7".into()], vec![(1, 2)], 2), (vec!["7".into(), String::new()], vec![(1, 3)], 3)]);
    }
}

on_both_stores! {
    async fn a_batch_is_offered_again_as_it_was(_, _) {
        VIEWS.add(&1, 5);
        let mut refused = None;
        assert!(!VIEWS.write_now(async |batch| { refused = Some(batch); Err("down") }).await);
        VIEWS.add(&1, 1);
        assert_eq!(VIEWS.pending(&1).await, 6);
        let batches = written(&VIEWS).await;
        assert_eq!((Some(&batches[0]), &batches[1].counts[..]), (refused.as_ref(), &[(1, 1)][..]));
        assert_ne!(batches[0].id, batches[1].id);
    }

    async fn a_rejected_batch_blocks_no_other_id(_, _) {
        let (mut accepted, mut rejected) = (Vec::new(), BTreeMap::new());
        let mut write = async |batch: Batch<u64>| {
            if batch.counts.iter().all(|(id, _)| *id != 13) {
                accepted.push(batch);
                return Ok(());
            }
            let first_offer = rejected.entry(batch.id.clone()).or_insert_with(|| batch.clone());
            assert_eq!(*first_offer, batch);
            Err("13 violates a constraint")
        };
        (0..100).for_each(|id| VIEWS.add(&id, 1));
        assert!(!VIEWS.write_now(&mut write).await);
        for _ in 0..20 {
            // 7 was in the rejected batch, and 700 was not.
            [7, 13, 700].iter().for_each(|id| VIEWS.add(id, 1));
            assert!(!VIEWS.write_now(&mut write).await);
        }
        assert_eq!(sums(&accepted), [(7, 20), (700, 20)].into());
        assert!(rejected.len() <= 3, "{} batches were rejected", rejected.len());
        assert_eq!(VIEWS.pending(&13).await, 21);

        let expected = (0..100).map(|id| (id, if id == 13 { 21 } else { 1 }));
        assert_eq!(sums(&written(&VIEWS).await), expected.collect());
    }

    async fn an_id_of_another_type_blocks_nothing_and_stays(_, _) {
        static OLD_VIEWS: Counter<String> = Counter::new("views");
        OLD_VIEWS.add(&"home".into(), 3);
        VIEWS.add(&1, 1);
        assert_eq!(sums(&written(&VIEWS).await), [(1, 1)].into());
        assert_eq!(sums(&written(&OLD_VIEWS).await), [("home".into(), 3)].into());
    }
}

on_stores! { [embedded]
    async fn a_flusher_that_hangs_gives_way(_, _) {
        let batches = Arc::new(Mutex::new(Vec::new()));
        VIEWS.add(&1, 1);
        spawn(VIEWS.write_behind(ms(1000), async |_| std::future::pending::<io::Result<()>>().await));
        let own = batches.clone();
        spawn(VIEWS.write_behind(ms(1500), async move |batch| { own.lock().unwrap().push(batch); io::Result::Ok(()) }));
        for (seconds, expected) in [(25, 0), (15, 1)] {
            tokio::time::sleep(ms(1000 * seconds)).await;
            assert_eq!(batches.lock().unwrap().len(), expected);
        }
    }
}

on_stores! { [server cluster]
    async fn commands_that_are_lost_or_run_twice_count_once(backend, _) {
        let faults = Faults { lose: 0.2, duplicate: 0.3, delay: 0.3, max_delay: ms(5), ..Faults::default() };
        let cache = backend.create_process_with(&TestConfig::with_faults(faults));
        for _ in 0..30 {
            cache.scope(async { (0..50).for_each(|id| VIEWS.add(&id, 1)) }).await;
            assert_eq!(cache.flush(ms(30_000)).await, Delivery::Delivered);
        }
        assert_eq!(sums(&written(&VIEWS).await), (0..50).map(|id| (id, 30)).collect());
    }
}

on_stores! { [server]
    async fn a_flusher_that_keeps_failing_gives_way(backend, _) {
        let (batches, offered) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
        let (own, refused) = (batches.clone(), offered.clone());
        VIEWS.add(&1, 1);
        spawn(VIEWS.write_behind(ms(20), async move |batch| { refused.lock().unwrap().push(batch); Err("down") }));
        wait_until("it has been refused", async || !offered.lock().unwrap().is_empty()).await;
        spawn(backend.process().scope(VIEWS.write_behind(ms(30), async move |batch| { own.lock().unwrap().push(batch); io::Result::Ok(()) })));
        wait_until("the other has it", async || !batches.lock().unwrap().is_empty()).await;
        assert_eq!(batches.lock().unwrap()[0], offered.lock().unwrap()[0]);
    }

    async fn a_full_server_is_emptied_and_a_user_who_may_not_count_still_caches(backend, _) {
        let (server, cache) = (backend.servers()[0], Cache::current());
        VIEWS.add(&1, 1);
        cache.flush(ms(30_000)).await;
        server.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        assert_eq!(sums(&written(&VIEWS).await), [(1, 1)].into());
        server.command::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
        server.command::<()>(&["ACL", "SETUSER", "default", "-hincrby"]);
        VIEWS.add(&1, 2);
        assert_eq!(cache.flush(ms(200)).await, Delivery::Queued);
        let stats = cache.stats().await;
        assert_eq!((stats.outage, stats.waiting_counts, VIEWS.pending(&1).await), (None, 1, 2));
        server.command::<()>(&["ACL", "SETUSER", "default", "+hincrby"]);
        assert_eq!(sums(&written(&VIEWS).await), [(1, 2)].into());
    }
}

#[tokio::test]
async fn with_the_cache_off() {
    let counted = async {
        VIEWS.add(&1, 1);
        sums(&written(&VIEWS).await)
    };
    assert_eq!(builder("off").build().unwrap().scope(counted).await, [(1, 1)].into());
}

#[tokio::test]
async fn during_an_outage_they_wait_in_bounded_memory() {
    let mut server = Server::start();
    let cache = connect(&server.url());
    server.kill();
    let long = |number: u64| format!("{number:010000}");
    cache.scope(async { (0..7000).for_each(|number| WORDS.add(&long(number), 1)) }).await;
    wait_until("some are dropped", async || cache.stats().await.lost_counts > 0).await;
    server.restart();
    assert_eq!(cache.flush(ms(30_000)).await, Delivery::Delivered);
    let (kept, stats) = (sums(&cache.scope(written(&WORDS)).await).len(), cache.stats().await);
    assert!(kept > 6500 && kept as u64 + stats.lost_counts == 7000, "{kept} {stats}");
    assert!(stats.to_string().contains("counts were dropped"));
}

async fn record(db: &PgPool, batch: &Batch<u64>) -> sqlx::Result<()> {
    let (ids, amounts): (Vec<i64>, Vec<i64>) =
        batch.counts.iter().map(|(id, amount)| (*id as i64, *amount)).unzip();
    let statement =
        "WITH new AS (INSERT INTO batches VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
        INSERT INTO views SELECT counts.* FROM new, unnest($2, $3) AS counts
        ON CONFLICT (id) DO UPDATE SET count = views.count + excluded.count";
    sqlx::query(statement).bind(&batch.id).bind(ids).bind(amounts).execute(db).await.map(drop)
}

const ADDS: u64 = 250_000;
const IDS: u64 = 5000;

/// A child process that exits with counts that it has not sent.
fn run_adder() {
    for number in 0..ADDS {
        VIEWS.add(&(number % IDS), 1);
        if number % (ADDS / 10) == 0 {
            wait_for_parent();
        }
    }
}

/// A child process that stops in its second batch, before the commit or after it.
async fn run_flusher(database_url: &str) {
    let (db, mut batch_count) = (PgPool::connect(database_url).await.unwrap(), 0);
    let write = async |batch: Batch<u64>| {
        batch_count += 1;
        if batch_count == 1 || std::env::var("COMMITS").unwrap() == "true" {
            record(&db, &batch).await?;
        }
        if batch_count == 2 {
            send_message(&batch.id);
            wait_for_parent();
        }
        Ok::<(), sqlx::Error>(())
    };
    VIEWS.write_behind(ms(20), write).await;
}

#[tokio::test]
async fn a_million_adds_from_four_processes_with_killed_flushers_and_cut_connections() {
    match std::env::var("DATABASE") {
        Ok(url) if is_child() => return run_flusher(&url).await,
        Err(_) if is_child() => return run_adder(),
        _ => {}
    }
    let (server, postgres) = (Server::start(), Postgres::start());
    let (proxy, db) =
        (Proxy::start(server.port()), PgPool::connect(&postgres.url()).await.unwrap());
    let tables = "CREATE TABLE batches (id text PRIMARY KEY); CREATE TABLE views (id bigint PRIMARY KEY, count bigint)";
    sqlx::raw_sql(tables).execute(&db).await.unwrap();
    proxy.delay(ms(5));
    let (url, mut abandoned) = (proxy.url(), Vec::new());
    let mut adders = [(); 4].map(|()| Child::start(&get_test_name(), &[("CACHE_URL", &url)]));
    for round in 0..10 {
        let calls = server.calls("hincrby");
        adders.iter_mut().for_each(Child::go);
        if round == 9 {
            break;
        }
        // Some chunks have run then, and their replies are on their way.
        wait_until("counts arrive", async || server.calls("hincrby") > calls).await;
        proxy.cut();
        if round % 3 == 1 {
            let variables = [
                ("CACHE_URL", &*url),
                ("DATABASE", &postgres.url()),
                ("COMMITS", &(round != 4).to_string()),
            ];
            abandoned.push(Child::start(&get_test_name(), &variables).read_message());
        }
    }
    adders.iter_mut().for_each(|adder| assert_eq!(adder.finish(), ""));
    assert!(
        connect(&server.url())
            .scope(VIEWS.write_now(async |batch| record(&db, &batch).await))
            .await
    );
    let totals = sqlx::query_as("SELECT count(*), min(count), max(count) FROM views")
        .fetch_one(&db)
        .await
        .unwrap();
    assert_eq!((IDS as i64, (4 * ADDS / IDS) as i64, (4 * ADDS / IDS) as i64), totals);
    let recorded: sqlx::Result<i64> =
        sqlx::query_scalar("SELECT count(*) FROM batches WHERE id = ANY($1)")
            .bind(&abandoned)
            .fetch_one(&db)
            .await;
    assert_eq!(recorded.unwrap(), 3);
}
