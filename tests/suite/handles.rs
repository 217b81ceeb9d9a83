//! An application's own database handles. `tests/database_crates` has those of real crates.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use cached_runtime::{Cache, DatabaseHandle, cache, invalidate, key};
use tokio::sync::RwLock;

use crate::support::{Answer, Db, Found, wait_until};

/// Says whether it is in a transaction.
struct Session(bool);

impl DatabaseHandle for Session {
    fn is_in_transaction(&self) -> bool {
        self.0
    }
}

struct Request {
    id: u64,
    session: Session,
}

impl DatabaseHandle for Request {
    fn is_in_transaction(&self) -> bool {
        self.session.0
    }
}

/// These cannot be asked.
struct Transaction;
struct DbPool;

/// Counts the calls of its `deref_mut`.
struct Tracked(u32);

impl Deref for Tracked {
    type Target = u32;

    fn deref(&self) -> &u32 {
        &self.0
    }
}

impl DerefMut for Tracked {
    fn deref_mut(&mut self) -> &mut u32 {
        self.0 += 1;
        &mut self.0
    }
}

trait Executor: Send {}

impl Executor for DbPool {}

macro_rules! declare_functions {
    ($($reader:ident, $writer:ident: $handle:ty;)+) => {$(
        #[cache(key = "v1:handled:<id>", ttl = 1h, skip(_handle, db))]
        async fn $reader(_handle: $handle, db: &Db, id: u64) -> Answer {
            db.read(id).await
        }

        #[invalidate(key = "v1:handled:<id>")]
        async fn $writer(_handle: $handle, id: u64) {}
    )+};
}

declare_functions! {
    read_session, write_session: &mut Session;
    read_locked, write_locked: &Option<Arc<Mutex<Session>>>;
    read_nested, write_nested: Option<&Arc<RwLock<Box<Session>>>>;
    read_tracked, write_tracked: &mut Tracked;
    read_generic, write_generic: impl DatabaseHandle;
    read_optional, write_optional: Option<&mut Transaction>;
    read_payment, write_payment: &Transaction;
    read_own_pool, write_own_pool: &mut DbPool;
    read_dyn, write_dyn: &mut dyn Executor;
    read_buffer, write_buffer: &mut Vec<Transaction>;
}

#[cache(key = "v1:handled:<request.id>", ttl = 1h, skip(db))]
async fn read_request(request: &Request, db: &Db) -> Answer {
    db.read(request.id).await
}

#[cache(key = "v1:handled:<id>", ttl = 1h, committed, skip(_handle, db))]
async fn read_committed(_handle: &mut Transaction, db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:handled-tenant", ttl = 1h, skip(_tx, db))]
async fn read_in_partition(_tx: &mut Transaction, db: &Db) -> Answer {
    Cache::current().partition(1).scope(read_payment(&Transaction, db, 1)).await
}

#[cache(key = "v1:handled-snapshot", ttl = 1h, skip(db))]
async fn read_in_own_transaction(db: &Db) -> Answer {
    read_session(&mut Session(true), db, 1).await
}

/// Whether the reader stores the row. It panics unless it then also reads it from the cache.
async fn is_cached(db: &Db, read: impl AsyncFn() -> Answer) -> bool {
    let cache = Cache::current();
    cache.invalidate(key!("v1:handled:1")).await;
    read().await.version();
    let is_stored = cache.inspect("v1:handled:1").await.unwrap().is_some();
    read_payment(&Transaction, db, 1).await.version();
    let load_count = db.loads();
    read().await.version();
    assert_eq!(db.loads() == load_count, is_stored);
    is_stored
}

/// Whether the row's next value is stored for less than its TTL.
async fn is_commit_pending(db: &Db, id: u64, write: impl AsyncFnOnce(u64)) -> bool {
    write(id).await;
    read_payment(&Transaction, db, id).await.version();
    let entry = Cache::current().inspect(format!("v1:handled:{id}")).await.unwrap();
    entry.is_none_or(|entry| entry.ttl.as_secs() < 3000)
}

fn share_session(is_in_transaction: bool) -> Option<Arc<Mutex<Session>>> {
    Some(Arc::new(Mutex::new(Session(is_in_transaction))))
}

on_both_stores! {
    async fn a_database_handle_is_asked(_, db) {
        for (id, is_open) in [(10, false), (20, true)] {
            let request = Request { id: 1, session: Session(is_open) };
            let are_cached = [
                is_cached(db, async || read_session(&mut Session(is_open), db, 1).await).await,
                is_cached(db, async || read_locked(&share_session(is_open), db, 1).await).await,
                is_cached(db, async || read_generic(Session(is_open), db, 1).await).await,
                is_cached(db, async || read_request(&request, db).await).await,
                is_cached(db, async || read_optional(is_open.then_some(&mut Transaction), db, 1).await).await,
            ];
            assert_eq!(are_cached, [!is_open; 5]);
            let are_pending = [
                is_commit_pending(db, id, async |id| write_session(&mut Session(is_open), id).await).await,
                is_commit_pending(db, id + 1, async |id| write_locked(&share_session(is_open), id).await).await,
                is_commit_pending(db, id + 2, async |id| write_generic(Session(is_open), id).await).await,
                is_commit_pending(db, id + 3, async |id| write_optional(is_open.then_some(&mut Transaction), id).await).await,
            ];
            assert_eq!(are_pending, [is_open; 4]);
        }
    }

    async fn a_handle_behind_a_lock_is_cached_only_if_it_answers(_, db) {
        for (id, is_open, is_held) in [(10, false, false), (11, true, false), (12, false, true)] {
            let lock = Arc::new(RwLock::new(Box::new(Session(is_open))));
            let _guard = is_held.then(|| lock.try_write().unwrap());
            let is_idle = !is_open && !is_held;
            assert_eq!(is_cached(db, async || read_nested(Some(&lock), db, 1).await).await, is_idle);
            assert_eq!(is_commit_pending(db, id, async |id| write_nested(Some(&lock), id).await).await, !is_idle);
        }
    }

    async fn an_argument_is_not_modified(_, db) {
        let mut tracked = Tracked(0);
        read_tracked(&mut tracked, db, 1).await.version();
        write_tracked(&mut tracked, 1).await;
        assert_eq!(*tracked, 0);
    }

    async fn data_and_committed_connections_are_cached(_, db) {
        assert!(is_cached(db, async || read_payment(&Transaction, db, 1).await).await);
        assert!(is_cached(db, async || read_buffer(&mut Vec::new(), db, 1).await).await);
        assert!(is_cached(db, async || read_committed(&mut Transaction, db, 1).await).await);
        assert!(!is_commit_pending(db, 2, async |id| write_payment(&Transaction, id).await).await);
        assert!(!is_commit_pending(db, 3, async |id| write_buffer(&mut Vec::new(), id).await).await);
    }

    async fn an_opaque_executor_is_cached_and_its_commit_or_rollback_is_seen(_, db) {
        assert!(is_cached(db, async || read_own_pool(&mut DbPool, db, 1).await).await);
        assert!(is_cached(db, async || read_dyn(&mut DbPool, db, 1).await).await);
        write_own_pool(&mut DbPool, 2).await;
        write_dyn(&mut DbPool, 3).await;
        for id in [2, 3] {
            assert_eq!(read_dyn(&mut DbPool, db, id).await.version(), 0);
            db.write(id);
            wait_until("the change is seen", async || read_dyn(&mut DbPool, db, id).await.version() == 1).await;
        }
    }

    async fn a_partition_inside_a_reader_with_a_transaction_is_not_cached(_, db) {
        for _ in 0..2 {
            read_in_partition(&mut Transaction, db).await.version();
        }
        assert_eq!(db.loads(), 2);
    }

    async fn a_body_that_reads_a_cached_function_through_its_own_transaction_is_not_stored(_, db) {
        for _ in 0..2 {
            read_in_own_transaction(db).await.version();
        }
        assert_eq!(db.loads(), 2);
    }
}
