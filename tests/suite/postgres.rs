//! Transactions on a real PostgreSQL, written as an application would write them.

use cached_runtime::{Cache, cache, invalidate, transaction};
use sqlx::{PgConnection, PgExecutor, PgPool, Transaction};
use test_servers::Postgres;
use tokio::time::sleep;

use crate::support::{TestBackend, get_template_stats, logs, ms, spawn, wait_until};

type Tx<'a> = Transaction<'a, sqlx::Postgres>;

const KEY: &str = "v1:role:<id>";
const SELECT: &str = "SELECT role FROM users WHERE id = $1";

async fn database(backend: &TestBackend) -> (Postgres, PgPool) {
    if backend.is_embedded() {
        tokio::time::resume();
    }
    let server = Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let users = "CREATE TABLE users AS SELECT id, 'viewer' AS role FROM generate_series(1, 2) id";
    sqlx::query(users).execute(&pool).await.unwrap();
    (server, pool)
}

async fn update(db: impl PgExecutor<'_>, id: i32, role: &str) {
    let query = sqlx::query("UPDATE users SET role = $2 WHERE id = $1");
    query.bind(id).bind(role).execute(db).await.unwrap();
}

#[cache(key = "v1:role:<id>", ttl = 1h, skip(db))]
async fn role(db: impl PgExecutor<'_>, id: i32) -> String {
    sqlx::query_scalar(SELECT).bind(id).fetch_one(db).await.unwrap()
}

#[cache(key = "v1:greeting:<id>", ttl = 1h, skip(tx))]
async fn greeting(tx: &mut Tx<'_>, id: i32) -> String {
    format!("hello, {}", role(&mut **tx, id).await)
}

#[invalidate(key = "v1:role:<id>")]
async fn grant_in_open_transaction(tx: &mut Tx<'_>, id: i32, role: &str) {
    update(&mut **tx, id, role).await;
}

#[invalidate(key = "v1:role:<id>")]
async fn grant(db: impl PgExecutor<'_>, id: i32, role: &str) {
    update(db, id, role).await;
}

#[invalidate(key = "v1:role:<id>", committed)]
async fn grant_and_commit(db: &mut PgConnection, id: i32, role: &str) {
    update(db, id, role).await;
}

/// How long the stored role has left, in seconds.
async fn life(id: i32) -> u64 {
    let entry = Cache::current().inspect(format!("v1:role:{id}")).await.unwrap();
    entry.map_or(0, |entry| entry.ttl.as_secs())
}

on_both_stores! {
    async fn a_reader_between_the_writer_and_its_commit(backend, _) {
        let ((_server, pool), other) = (database(backend).await, backend.process());
        let mut tx = pool.begin().await.unwrap();
        grant_in_open_transaction(&mut tx, 1, "admin").await;
        grant(&mut *tx, 2, "admin").await;
        for id in [1, 2] {
            assert_eq!(other.scope(role(&pool, id)).await, "viewer");
        }
        tx.commit().await.unwrap();
        for id in [1, 2] {
            wait_until("the commit is seen", async || other.scope(role(&pool, id)).await == "admin").await;
        }
        let warnings = logs::lines_with("grant_in_open_transaction");
        assert!(matches!(&warnings[..], [warning] if warning.contains("transaction(")), "{warnings:?}");
    }

    async fn a_read_inside_a_transaction_that_is_rolled_back(backend, _) {
        let (_server, pool) = database(backend).await;
        assert_eq!(role(&pool, 2).await, "viewer");
        let mut tx = pool.begin().await.unwrap();
        for id in [1, 2] {
            update(&mut *tx, id, "admin").await;
            assert_eq!(greeting(&mut tx, id).await, "hello, admin");
        }
        tx.rollback().await.unwrap();
        assert_eq!(role(&pool, 1).await, "viewer");
        assert_eq!(greeting(&mut pool.begin().await.unwrap(), 1).await, "hello, viewer");

        // As a plain connection, the transaction is known only by the writer before.
        let mut tx = pool.begin().await.unwrap();
        grant(&mut *tx, 1, "admin").await;
        assert_eq!(role(&mut *tx, 1).await, "admin");
        tx.rollback().await.unwrap();
        wait_until("the rollback is seen", async || role(&pool, 1).await == "viewer").await;
    }

    async fn a_client_hangs_up_while_its_update_waits_for_a_lock(backend, _) {
        let ((_server, pool), other) = (database(backend).await, backend.process());
        let mut holder = pool.begin().await.unwrap();
        sqlx::query("SELECT 1 FROM users FOR UPDATE").execute(&mut *holder).await.unwrap();
        let revoke = async |pool: PgPool, id| grant(&pool, id, "nobody").await;
        let writers = [spawn(revoke(pool.clone(), 1)), spawn(transaction(revoke(pool.clone(), 2)))];
        let waiting = "SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        wait_until("both wait", async || sqlx::query_scalar(waiting).fetch_one(&pool).await.unwrap()).await;
        for writer in writers {
            writer.abort();
            assert!(writer.await.is_err());
        }
        // Until the last repeat of a dropped writer's delete has passed.
        sleep(ms(3200)).await;
        for id in [1, 2] {
            assert_eq!(other.scope(role(&pool, id)).await, "viewer");
        }
        holder.commit().await.unwrap();
        for id in [1, 2] {
            wait_until("the commit is seen", async || other.scope(role(&pool, id)).await == "nobody").await;
        }
    }

    async fn a_commit_that_is_seen_costs_one_load(backend, _) {
        let (_server, pool) = database(backend).await;
        grant(&pool, 1, "a").await;
        grant_and_commit(&mut pool.acquire().await.unwrap(), 1, "b").await;
        transaction(async {
            let mut tx = pool.begin().await.unwrap();
            grant_in_open_transaction(&mut tx, 1, "c").await;
            tx.commit().await.unwrap();
        })
        .await;
        assert_eq!(role(&pool, 1).await, "c");
        assert!(life(1).await > 3000);
    }

    async fn a_pool_and_a_connection_share_an_entry(backend, _) {
        let (_server, pool) = database(backend).await;
        let mut connection = pool.acquire().await.unwrap();
        for _ in 0..10 {
            assert_eq!(role(&pool, 1).await, role(&mut *connection, 1).await);
        }
        assert_eq!(get_template_stats(KEY).await.loads, 1);
    }
}
