//! diesel-async on PostgreSQL.

use cached_runtime::{cache, invalidate};
use diesel::pg::Pg;
use diesel::sql_types::Integer;
use diesel_async::pooled_connection::AsyncDieselConnectionManager;
use diesel_async::pooled_connection::deadpool::{Object, Pool};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use test_servers::Postgres;

use crate::support::{CREATE_TABLE, HAS_FEATURES, SELECT, UPDATE, is_stored_by, wait_for_price};

async fn start_database() -> (Postgres, Pool<AsyncPgConnection>) {
    let server = Postgres::start();
    let pool = Pool::builder(AsyncDieselConnectionManager::<AsyncPgConnection>::new(server.url()))
        .build()
        .unwrap();
    pool.get().await.unwrap().batch_execute(CREATE_TABLE).await.unwrap();
    (server, pool)
}

async fn select(db: &mut impl AsyncConnection<Backend = Pg>) -> i32 {
    diesel::dsl::sql::<Integer>(SELECT).get_result(db).await.unwrap()
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_connection(db: &mut AsyncPgConnection) -> i32 {
    select(db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_pooled(db: &mut Object<AsyncPgConnection>) -> i32 {
    select(db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_generic(db: &mut impl AsyncConnection<Backend = Pg>) -> i32 {
    select(db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(pool))]
async fn get_by_pool(pool: &Pool<AsyncPgConnection>) -> i32 {
    select(&mut pool.get().await.unwrap()).await
}

#[invalidate(key = "v1:price")]
async fn update(db: &mut AsyncPgConnection) {
    db.batch_execute(UPDATE).await.unwrap();
}

on_both_stores! {
    async fn an_idle_connection_is_cached_if_it_can_be_asked() {
        let (_server, pool) = start_database().await;
        let mut db = pool.get().await.unwrap();
        let are_stored = [
            is_stored_by(async || get_by_connection(&mut db).await).await,
            is_stored_by(async || get_by_pooled(&mut db).await).await,
            is_stored_by(async || get_by_generic(&mut *db).await).await,
        ];
        assert_eq!(are_stored, [HAS_FEATURES; 3]);
        assert!(is_stored_by(async || get_by_pool(&pool).await).await);
        update(&mut db).await;
        assert_eq!(is_stored_by(async || get_by_pool(&pool).await).await, HAS_FEATURES);
    }

    async fn a_row_that_is_rolled_back_is_not_cached() {
        let (_server, pool) = start_database().await;
        let mut db = pool.get().await.unwrap();
        let result = db.transaction(async |db| {
            db.batch_execute(UPDATE).await?;
            assert_eq!([get_by_connection(db).await, get_by_pooled(db).await, get_by_generic(&mut **db).await], [20; 3]);
            Err::<(), _>(diesel::result::Error::RollbackTransaction)
        });
        assert_eq!(result.await, Err(diesel::result::Error::RollbackTransaction));
        assert_eq!(get_by_pool(&pool).await, 12);
    }

    async fn a_late_commit_is_seen() {
        let (_server, pool) = start_database().await;
        let mut db = pool.get().await.unwrap();
        let result = db.transaction(async |db| {
            update(db).await;
            diesel::QueryResult::Ok(get_by_pool(&pool).await)
        });
        assert_eq!(result.await, Ok(12));
        wait_for_price(20, async || get_by_pool(&pool).await).await;
    }
}
