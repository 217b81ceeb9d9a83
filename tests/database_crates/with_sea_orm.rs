//! SeaORM on PostgreSQL.

use cached_runtime::{cache, invalidate};
use sea_orm::{
    ConnectionTrait, Database, DatabaseConnection, DatabaseExecutor, DbBackend, Statement,
    TransactionTrait,
};
use test_servers::Postgres;

use crate::support::{CREATE_TABLE, HAS_FEATURES, SELECT, UPDATE, is_stored_by, wait_for_price};

async fn start_database() -> (Postgres, DatabaseConnection) {
    let server = Postgres::start();
    let db = Database::connect(server.url()).await.unwrap();
    db.execute_unprepared(CREATE_TABLE).await.unwrap();
    (server, db)
}

async fn select(db: &impl ConnectionTrait) -> i32 {
    let row = db.query_one_raw(Statement::from_string(DbBackend::Postgres, SELECT)).await;
    row.unwrap().unwrap().try_get_by_index(0).unwrap()
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_generic<C: ConnectionTrait>(db: &C) -> i32 {
    select(db).await
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
async fn get_by_executor(db: &DatabaseExecutor<'_>) -> i32 {
    select(db).await
}

#[invalidate(key = "v1:price")]
async fn update(db: &impl ConnectionTrait) {
    db.execute_unprepared(UPDATE).await.unwrap();
}

on_both_stores! {
    async fn a_pool_is_cached() {
        let (_server, db) = start_database().await;
        let executor = DatabaseExecutor::from(&db);
        update(&db).await;
        assert!(is_stored_by(async || get_by_generic(&db).await).await);
        assert_eq!(is_stored_by(async || get_by_generic(&executor).await).await, HAS_FEATURES);
        assert_eq!(is_stored_by(async || get_by_executor(&executor).await).await, HAS_FEATURES);
        update(&executor).await;
        assert_eq!(is_stored_by(async || get_by_generic(&db).await).await, HAS_FEATURES);
    }

    async fn a_row_that_is_rolled_back_is_not_cached() {
        let (_server, db) = start_database().await;
        let tx = db.begin().await.unwrap();
        tx.execute_unprepared(UPDATE).await.unwrap();
        let executor = DatabaseExecutor::from(&tx);
        let prices = [get_by_generic(&tx).await, get_by_generic(&executor).await, get_by_executor(&executor).await];
        assert_eq!(prices, [20; 3]);
        drop(executor);
        tx.rollback().await.unwrap();
        assert_eq!(get_by_generic(&db).await, 12);
    }

    async fn a_late_commit_is_seen() {
        let (_server, db) = start_database().await;
        let tx = db.begin().await.unwrap();
        update(&DatabaseExecutor::from(&tx)).await;
        assert_eq!(get_by_generic(&db).await, 12);
        tx.commit().await.unwrap();
        wait_for_price(20, async || get_by_generic(&db).await).await;
    }
}
