//! sqlx on PostgreSQL.

use cached_runtime::{cache, invalidate};
use sqlx::pool::PoolConnection;
use sqlx::{Acquire, PgConnection, PgExecutor, PgPool, Postgres, Transaction};

use crate::support::{
    CREATE_TABLE, SELECT, UPDATE, invalidate_price, is_stored_by, wait_for_price,
};

async fn start_database() -> (test_servers::Postgres, PgPool) {
    let server = test_servers::Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    sqlx::raw_sql(CREATE_TABLE).execute(&pool).await.unwrap();
    (server, pool)
}

async fn select(db: impl PgExecutor<'_>) -> i32 {
    sqlx::query_scalar(SELECT).fetch_one(db).await.unwrap()
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_executor(db: impl PgExecutor<'_>) -> i32 {
    select(db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_acquire<'c, A: Acquire<'c, Database = Postgres>>(db: A) -> i32 {
    select(&mut *db.acquire().await.unwrap()).await
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_connection(db: &mut PgConnection) -> i32 {
    select(db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_pooled(db: &mut PoolConnection<Postgres>) -> i32 {
    select(&mut **db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(pool, tx))]
async fn get_by_option(pool: &PgPool, tx: Option<&mut Transaction<'_, Postgres>>) -> i32 {
    match tx {
        Some(tx) => select(&mut **tx).await,
        None => select(pool).await,
    }
}

#[invalidate(key = "v1:price")]
async fn update(db: impl PgExecutor<'_>) {
    sqlx::query(UPDATE).execute(db).await.unwrap();
}

on_both_stores! {
    async fn a_pool_and_an_idle_connection_are_cached() {
        let (_server, pool) = start_database().await;
        let mut connection = pool.acquire().await.unwrap();
        // The write leaves no marker, so each value has its whole TTL.
        update(&mut *connection).await;
        assert!(is_stored_by(async || get_by_executor(&pool).await).await);
        assert!(is_stored_by(async || get_by_executor(&mut *connection).await).await);
        assert!(is_stored_by(async || get_by_acquire(&pool).await).await);
        assert!(is_stored_by(async || get_by_acquire(&mut connection).await).await);
        assert!(is_stored_by(async || get_by_connection(&mut connection).await).await);
        assert!(is_stored_by(async || get_by_pooled(&mut connection).await).await);
        assert!(is_stored_by(async || get_by_option(&pool, None).await).await);
    }

    async fn a_row_that_is_rolled_back_is_not_cached() {
        let (_server, pool) = start_database().await;
        assert_eq!(get_by_executor(&pool).await, 12);
        let mut tx = pool.begin().await.unwrap();
        sqlx::query(UPDATE).execute(&mut *tx).await.unwrap();
        for _ in 0..2 {
            let prices = [
                get_by_executor(&mut *tx).await,
                get_by_acquire(&mut tx).await,
                get_by_acquire(&mut *tx).await,
                get_by_connection(&mut tx).await,
                get_by_option(&pool, Some(&mut tx)).await,
            ];
            assert_eq!(prices, [20; 5]);
            invalidate_price().await;
        }
        assert!(!is_stored_by(async || get_by_executor(&mut *tx).await).await);
        tx.rollback().await.unwrap();
        assert_eq!(get_by_executor(&pool).await, 12);
    }

    async fn an_old_snapshot_is_not_cached() {
        let (_server, pool) = start_database().await;
        let mut tx = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
        select(&mut *tx).await;
        update(&pool).await;
        assert_eq!((get_by_executor(&mut *tx).await, get_by_executor(&pool).await), (12, 20));
    }

    async fn a_late_commit_is_seen() {
        let (_server, pool) = start_database().await;
        let mut tx = pool.begin().await.unwrap();
        update(&mut *tx).await;
        assert_eq!(get_by_executor(&pool).await, 12);
        tx.commit().await.unwrap();
        wait_for_price(20, async || get_by_executor(&pool).await).await;
    }
}
