//! Invalidated means gone, however the writer ends and whatever load is under way.

use cached_runtime::{Cache, cache, invalidate};
use tokio::time::sleep;

use crate::support::{Answer, Db, Down, Found, Row, TestBackend, get_template_stats, ms, spawn};

const KEY: &str = "v2:row:<id>";

#[cache(key = "v2:row:<id>", ttl = 1h, lock, tag = "row:<id>", tag = "group:<return.group>", skip(db))]
async fn row(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[invalidate(key = "v2:row:<id>")]
async fn by_key(db: Db, id: u64) {
    db.write(id);
}

#[invalidate(tag = "row:<id>")]
async fn by_argument_tag(db: Db, id: u64) {
    db.write(id);
}

#[invalidate(tag = "group:<return>")]
async fn by_result_tag(db: Db, id: u64) -> u64 {
    db.write(id);
    id % 10
}

#[invalidate(key = "v2:row:<id>")]
async fn write_then<T: Send>(db: Db, id: u64, rest: impl Future<Output = T> + Send) -> T {
    db.write(id);
    rest.await
}

#[invalidate(key = "v2:row:<id>", again_after = 500ms)]
async fn with_lagging_replica(id: u64) {}

#[invalidate(key = "v1:row:<id>")]
async fn older_release(db: Db, id: u64) {
    db.write(id);
}

#[invalidate(key = "v3:row:<id>")]
async fn newer_release(db: Db, id: u64) {
    db.write(id);
}

#[invalidate(key = "v2:row:<return[].id>", tag = "<kind>:<return[].id>", key = "v2:row:<extra[]>")]
async fn write_all(db: Db, kind: String, ids: Vec<u64>, extra: &[u64]) -> Result<Vec<Row>, Down> {
    drop(kind);
    ids.iter().chain(extra).for_each(|id| db.write(*id));
    Ok(db.read_many(&ids).await?.into_values().collect())
}

/// A load reads the old row, another process writes, and then the load ends.
async fn race(backend: &TestBackend, db: &Db, write: impl Future) {
    let mut hold = db.hold_next();
    let slow = spawn(row(db.clone(), 1));
    hold.reached().await;
    backend.process().scope(write).await;
    drop(hold);
    assert_eq!(slow.await.unwrap().version(), 0);
    assert_eq!(row(db.clone(), 1).await.version(), 1);
    assert_eq!(get_template_stats(KEY).await.refused_fills, 1);
}

on_every_store! {
    async fn a_slow_load_never_lands_after_a_result_tag(backend, db) {
        race(backend, db, by_result_tag(db.clone(), 1)).await;
    }

    async fn every_kind_of_writer_reaches_another_process(backend, db) {
        let writer = backend.process();
        let read = async || row(db.clone(), 1).await.version();
        assert_eq!((read().await, read().await, db.loads()), (0, 0, 1));
        writer.scope(by_key(db.clone(), 1)).await;
        assert_eq!(read().await, 1);
        writer.scope(by_argument_tag(db.clone(), 1)).await;
        assert_eq!(read().await, 2);
        writer.scope(by_result_tag(db.clone(), 1)).await;
        assert_eq!(read().await, 3);
        writer.scope(older_release(db.clone(), 1)).await;
        assert_eq!(read().await, 4);
        writer.scope(newer_release(db.clone(), 1)).await;
        assert_eq!((read().await, read().await, db.loads()), (5, 5, 6));
    }
}

on_quick_stores! {
    async fn a_slow_load_never_lands_after_a_key(backend, db) {
        race(backend, db, by_key(db.clone(), 1)).await;
    }

    async fn a_slow_load_never_lands_after_an_argument_tag(backend, db) {
        race(backend, db, by_argument_tag(db.clone(), 1)).await;
    }

    async fn a_later_call_does_not_share_an_earlier_load(_, db) {
        for id in 1..=3 {
            let mut hold = db.hold_next();
            let slow = spawn(row(db.clone(), id));
            hold.reached().await;
            match id {
                1 => by_key(db.clone(), id).await,
                2 => by_argument_tag(db.clone(), id).await,
                _ => _ = by_result_tag(db.clone(), id).await,
            }
            let misses = get_template_stats(KEY).await.misses;
            let later = spawn(row(db.clone(), id));
            crate::support::wait_until("it has looked", async || get_template_stats(KEY).await.misses > misses).await;
            drop(hold);
            assert_eq!((slow.await.unwrap().version(), later.await.unwrap().version()), (0, 1));
        }
    }

    async fn an_error_and_a_panic_invalidate(_, db) {
        row(db.clone(), 1).await.version();
        assert_eq!(write_then(db.clone(), 1, async { Err::<(), _>(Down) }).await, Err(Down));
        assert_eq!(row(db.clone(), 1).await.version(), 1);
        let panicked = spawn(write_then(db.clone(), 1, async { panic!("after the commit") })).await;
        assert!(panicked.unwrap_err().is_panic());
        assert_eq!(row(db.clone(), 1).await.version(), 2);
    }

    async fn a_dropped_writer_invalidates_at_once_and_again(backend, db) {
        row(db.clone(), 1).await.version();
        let hung_up = tokio::time::timeout(ms(1), write_then(db.clone(), 1, std::future::pending::<()>()));
        assert!(hung_up.await.is_err());
        assert_eq!(row(db.clone(), 1).await.version(), 1);

        // A commit that was still on its way.
        backend.process().scope(row(db.clone(), 1)).await.version();
        db.write(1);
        Cache::current().flush(ms(30_000)).await;
        assert_eq!(backend.process().scope(row(db.clone(), 1)).await.version(), 2);
    }

    async fn again_after_deletes_a_second_time(_, db) {
        with_lagging_replica(1).await;
        assert_eq!(row(db.clone(), 1).await.version(), 0);
        db.write(1);
        sleep(ms(500)).await;
        Cache::current().flush(ms(30_000)).await;
        assert_eq!(row(db.clone(), 1).await.version(), 1);
    }

    async fn a_writer_names_each_element_of_its_arguments_and_result(_, db) {
        let read_all = async || futures_util::future::join_all((1..=4).map(|id| async move { row(db.clone(), id).await.version() })).await;
        read_all().await;
        db.write(4);
        write_all(db.clone(), "row".into(), vec![1, 2], &[3]).await.unwrap();
        assert_eq!(read_all().await, [1, 1, 1, 0]);
    }
}

on_stores! { [server]
    async fn a_slow_load_never_lands_after_an_unlink_from_outside(backend, db) {
        race(backend, db, async {
            db.write(1);
            backend.servers()[0].command::<()>(&["UNLINK", "v2:row:1"]);
        })
        .await;
    }

    async fn a_slow_load_never_lands_once_the_tag_log_is_gone(backend, db) {
        race(backend, db, async { backend.servers()[0].command::<()>(&["UNLINK", "!log:0"]); db.write(1) }).await;
    }
}

on_stores! { [server]
    async fn no_writers_deletes_are_cut_in_two_to_fill_a_script(backend, _) {
        let (server, cache) = (backend.servers()[0], Cache::current());
        // Each key goes with its two neighbouring versions, so only one writer fits a command.
        let write = |writer: u64| {
            let mut guard = cache.invalidate_on_exit();
            for id in writer * 1000..writer * 1000 + 200 {
                guard.key(cached_runtime::key!("v1:bulk:<id>"));
            }
            guard.finish()
        };
        write(0).await;
        let before = server.calls("evalsha");
        futures_util::future::join_all((1..=3).map(write)).await;
        assert_eq!(server.calls("evalsha") - before, 3);
    }
}
