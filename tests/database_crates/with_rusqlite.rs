//! rusqlite.

use std::sync::{Arc, Mutex};

use cached_runtime::{cache, invalidate};
use rusqlite::Connection;

use crate::support::{CREATE_TABLE, HAS_FEATURES, SELECT, UPDATE, is_stored_by};

fn open_database() -> Connection {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch(CREATE_TABLE).unwrap();
    db
}

fn select(db: &Connection) -> i32 {
    db.query_row(SELECT, [], |row| row.get(0)).unwrap()
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
fn get_by_connection(db: &Connection) -> i32 {
    select(db)
}

#[cache(key = "v1:price", ttl = 1h, skip(db))]
fn get_by_mutex(db: &Arc<Mutex<Connection>>) -> i32 {
    select(&db.lock().unwrap())
}

#[cache(key = "v1:price", ttl = 1h, committed, skip(db))]
fn get_committed(db: &Connection) -> i32 {
    select(db)
}

#[invalidate(key = "v1:price")]
fn update(db: &Connection) {
    db.execute_batch(UPDATE).unwrap();
}

on_both_stores! {
    async fn an_idle_connection_is_cached_if_it_can_be_asked() {
        let (db, shared) = (open_database(), Arc::new(Mutex::new(open_database())));
        assert_eq!(is_stored_by(async || get_by_connection(&db)).await, HAS_FEATURES);
        assert_eq!(is_stored_by(async || get_by_mutex(&shared)).await, HAS_FEATURES);
        update(&db);
        assert_eq!(is_stored_by(async || get_committed(&db)).await, HAS_FEATURES);
    }

    async fn a_row_that_is_rolled_back_is_not_cached() {
        let (mut db, shared) = (open_database(), Arc::new(Mutex::new(open_database())));
        let tx = db.transaction().unwrap();
        tx.execute_batch(UPDATE).unwrap();
        shared.lock().unwrap().execute_batch(&format!("BEGIN; {UPDATE}")).unwrap();
        assert_eq!([get_by_connection(&tx), get_by_mutex(&shared)], [20; 2]);
        tx.rollback().unwrap();
        assert_eq!(get_committed(&db), 12);
    }

    async fn the_commit_of_a_transaction_is_pending() {
        let mut db = open_database();
        let tx = db.transaction().unwrap();
        update(&tx);
        tx.commit().unwrap();
        assert!(!is_stored_by(async || get_committed(&db)).await);
    }
}
