//! Writes whose commit may come after their invalidation.

use std::collections::HashMap;
use std::future::pending;

use cached_runtime::{Cache, Options, cache, invalidate, key, transaction};
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::support::{Answer, Db, Down, Found, Row, ms, wait_until};

struct Transaction;
struct Connection;

#[cache(key = "v1:doubted:<id>", ttl = 1h, xfetch = off, tag = "doubted:<id>", tag = "doubted-group:<return.group>", skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:doubted-page:<id>", ttl = 1h, stale = 1h, local = 1h, skip(db))]
async fn page(db: &Db, id: u64) -> Answer {
    row(db, id).await
}

#[cache(key = "v1:doubted-batch:<ids[]>", ttl = 1h, batch, tag = "doubted:<ids[]>", skip(db))]
async fn batch(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

async fn by_hand(db: &Db, id: u64) -> Answer {
    let options = Options::ttl(ms(3_600_000)).tag(key!("doubted:<id>"));
    Cache::current().get_or_load(key!("v1:doubted-by-hand:<id>"), options, || db.read(id)).await
}

#[invalidate(key = "v1:doubted:<id>")]
async fn in_transaction(_tx: &mut Transaction, id: u64) {}

#[invalidate(tag = "doubted:<id>")]
async fn on_connection(_db: &Connection, id: u64) {}

#[invalidate(tag = "doubted-group:<id>")]
async fn timed_out(id: u64) -> Result<(), Down> {
    Err(Down)
}

#[invalidate(key = "v1:doubted:<id>")]
async fn sure(id: u64) {}

#[invalidate(key = "v1:doubted:<return>")]
async fn key_from_result(db: &Db, id: u64) -> u64 {
    db.write(id);
    pending().await
}

#[invalidate(tag = "doubted-group:<return>")]
async fn tag_from_result(db: &Db, id: u64) -> u64 {
    db.write(id);
    pending().await
}

/// Whether a commit that no writer announces is seen, long before the TTL has passed.
async fn sees_a_late_commit(db: &Db, id: u64, read: impl AsyncFn() -> u32) {
    let before = read().await;
    db.write(id);
    wait_until("the commit is seen", async || read().await > before).await;
}

on_every_store! {
    async fn a_late_commit_is_seen_through_every_interface(backend, db) {
        on_connection(&Connection, 1).await;
        let readers = async {
            sees_a_late_commit(db, 1, async || row(db, 1).await.version()).await;
            sees_a_late_commit(db, 1, async || page(db, 1).await.version()).await;
            sees_a_late_commit(db, 1, async || batch(db, &[1, 2]).await.unwrap()[&1].version).await;
            sees_a_late_commit(db, 1, async || by_hand(db, 1).await.version()).await;
        };
        backend.process().scope(readers).await;
    }

    async fn an_error_leaves_the_commit_pending(backend, db) {
        assert_eq!(timed_out(1).await, Err(Down));
        let failing = transaction(async {
            sure(2).await;
            Err::<(), _>(Down)
        });
        assert_eq!(failing.await, Err(Down));
        for id in [1, 2] {
            backend.process().scope(sees_a_late_commit(db, id, async || row(db, id).await.version())).await;
        }
    }

    async fn a_cancelled_writer_reaches_the_names_of_its_result(backend, db) {
        let other = backend.process();
        let read = async || other.scope(page(db, 1)).await.version();
        assert_eq!(read().await, 0);
        assert_eq!(key_from_result(db, 1).now_or_never(), None);
        wait_until("the key is reached", async || read().await == 1).await;
        sees_a_late_commit(db, 1, read).await;
    }

    async fn a_cancelled_writer_reaches_the_tags_of_its_result(backend, db) {
        let other = backend.process();
        let read = async || other.scope(row(db, 1)).await.version();
        assert_eq!(read().await, 0);
        assert_eq!(tag_from_result(db, 1).now_or_never(), None);
        assert_eq!(row(db, 1).await.version(), 1);
        wait_until("the tag is reached", async || read().await == 1).await;
        sees_a_late_commit(db, 1, read).await;
    }
}

on_stores! { [embedded]
    async fn a_value_lives_no_longer_than_the_time_since_the_write(_, db) {
        in_transaction(&mut Transaction, 1).await;
        // Milliseconds since the step before, and the loads so far.
        let steps = [(0, 1), (900, 2), (0, 3), (1100, 4), (1900, 4), (200, 5), (600_000, 6), (3_000_000, 6)];
        for (wait, loads) in steps {
            sleep(ms(wait)).await;
            row(db, 1).await.version();
            assert_eq!(db.loads(), loads, "after {wait} ms");
        }
    }

    async fn a_committed_writer_does_not_remove_the_marker_of_another(_, db) {
        in_transaction(&mut Transaction, 1).await;
        sure(1).await;
        sees_a_late_commit(db, 1, async || row(db, 1).await.version()).await;
    }

    async fn other_keys_are_not_shortened(_, db) {
        on_connection(&Connection, 1).await;
        row(db, 2).await.version();
        sleep(ms(3_000_000)).await;
        assert_eq!((row(db, 2).await.version(), db.loads()), (0, 1));
    }
}
