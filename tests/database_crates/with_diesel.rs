//! Diesel on SQLite.

use cached_runtime::{cache, invalidate};
use diesel::connection::{LoadConnection, SimpleConnection};
use diesel::r2d2::{ConnectionManager, Pool, PooledConnection};
use diesel::sql_types::Integer;
use diesel::sqlite::Sqlite;
use diesel::{Connection, RunQueryDsl, SqliteConnection};

use crate::support::{
    CREATE_TABLE, HAS_FEATURES, SELECT, UPDATE, count_unchecked_connections, is_stored_by,
};

type Manager = ConnectionManager<SqliteConnection>;

fn create_pool() -> Pool<Manager> {
    let pool = Pool::builder().max_size(1).build(Manager::new(":memory:")).unwrap();
    pool.get().unwrap().batch_execute(CREATE_TABLE).unwrap();
    pool
}

fn select(db: &mut impl LoadConnection<Backend = Sqlite>) -> i32 {
    diesel::dsl::sql::<Integer>(SELECT).get_result(db).unwrap()
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
fn get_by_connection(db: &mut SqliteConnection) -> i32 {
    select(db)
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
fn get_by_pooled(db: &mut PooledConnection<Manager>) -> i32 {
    select(db)
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
fn get_by_generic(db: &mut impl LoadConnection<Backend = Sqlite>) -> i32 {
    select(db)
}

#[cache(key = "v1:price", ttl = 1h, skip(pool))]
fn get_by_pool(pool: &Pool<Manager>) -> i32 {
    select(&mut pool.get().unwrap())
}

#[cache(key = "v1:price", ttl = 1h, committed, skip(db))]
fn get_committed(db: &mut SqliteConnection) -> i32 {
    select(db)
}

#[invalidate(key = "v1:price")]
fn update(db: &mut SqliteConnection) {
    db.batch_execute(UPDATE).unwrap();
}

on_both_stores! {
    async fn an_idle_connection_is_cached_if_it_can_be_asked() {
        let pool = create_pool();
        assert!(is_stored_by(async || get_by_pool(&pool)).await);
        let mut db = pool.get().unwrap();
        assert!(is_stored_by(async || get_committed(&mut db)).await);
        let are_stored = [
            is_stored_by(async || get_by_connection(&mut db)).await,
            is_stored_by(async || get_by_pooled(&mut db)).await,
            is_stored_by(async || get_by_generic(&mut *db)).await,
        ];
        assert_eq!(are_stored, [HAS_FEATURES; 3]);
        assert_eq!(count_unchecked_connections().await, if HAS_FEATURES { 0 } else { 3 });
        update(&mut db);
        assert_eq!(is_stored_by(async || get_committed(&mut db)).await, HAS_FEATURES);
    }

    async fn a_row_that_is_rolled_back_is_not_cached() {
        let pool = create_pool();
        let result = pool.get().unwrap().transaction(|db| {
            db.batch_execute(UPDATE)?;
            assert_eq!([get_by_connection(db), get_by_pooled(db), get_by_generic(db)], [20; 3]);
            Err::<(), _>(diesel::result::Error::RollbackTransaction)
        });
        assert_eq!((result, get_by_pool(&pool)), (Err(diesel::result::Error::RollbackTransaction), 12));
    }

    async fn the_commit_of_a_transaction_is_pending() {
        let pool = create_pool();
        pool.get().unwrap().transaction(|db| {
            update(db);
            diesel::QueryResult::Ok(())
        })
        .unwrap();
        assert!(!is_stored_by(async || get_by_pool(&pool)).await);
    }
}
