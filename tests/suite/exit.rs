//! The end of a process, with no call to `flush`.

use std::future::pending;
use std::time::{Duration, Instant};

use cached_runtime::{Batch, Cache, Counter, Delivery, cache, invalidate, key, transaction};
use futures_util::FutureExt;
use test_servers::Server;
use tokio::runtime::Runtime;

use crate::support::child::{Child, get_test_name, is_child, send_message, wait_for_parent};
use crate::support::{Answer, Db, Found, TestBackend, ms, wait_until};

#[cache(key = "v1:exited:<id>", ttl = 1h, skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[invalidate(key = "v1:exited:1")]
async fn cut_off(has_begun: tokio::sync::oneshot::Sender<()>) {
    _ = has_begun.send(());
    pending().await
}

#[invalidate(key = "v1:exited:1", again_after = 4s)]
async fn behind_a_replica() {}

/// Runs `job` in a child. The parent caches a row, writes it, and calls `watch` to let the child
/// run.
fn around(test: &str, job: impl Future<Output = ()>, watch: impl AsyncFnOnce(&Server, Child, &Db)) {
    if is_child() {
        wait_for_parent();
        return Runtime::new().unwrap().block_on(job);
    }
    TestBackend::server().run(async |backend, db| {
        row(db, 1).await.version();
        db.write(1);
        let child = Child::start(test, &[("CACHE_URL", &backend.url())]);
        watch(backend.servers()[0], child, db).await;
    });
}

async fn write_during_a_stall() {
    assert_eq!(Cache::current().invalidate(key!("v1:exited:1")).await, Delivery::Queued);
    send_message("queued");
}

#[test]
fn what_is_queued_is_delivered() {
    around(
        "exit::what_is_queued_is_delivered",
        write_during_a_stall(),
        async |server, mut child, db| {
            server.freeze();
            child.go();
            assert_eq!(child.read_message(), "queued");
            std::thread::sleep(ms(1500));
            server.thaw();
            assert_eq!(child.finish(), "");
            assert_eq!(row(db, 1).await.version(), 1);
        },
    );
}

#[test]
fn one_error_counts_what_is_lost() {
    around(
        "exit::one_error_counts_what_is_lost",
        write_during_a_stall(),
        async |server, mut child, _| {
            server.freeze();
            child.go();
            assert_eq!(child.read_message(), "queued");
            let (started, errors) = (Instant::now(), child.finish());
            assert!(started.elapsed() < Duration::from_secs(15));
            assert_eq!(errors.lines().count(), 1, "{errors}");
            // The key, and the same key one version up and down.
            assert!(errors.starts_with("error: 3 cache invalidations were lost"), "{errors}");
        },
    );
}

#[test]
fn a_writer_that_the_runtime_drops_is_delivered() {
    let job = async {
        let (has_begun, beginning) = tokio::sync::oneshot::channel();
        tokio::spawn(cut_off(has_begun));
        beginning.await.unwrap();
    };
    around("exit::a_writer_that_the_runtime_drops_is_delivered", job, async |_, mut child, db| {
        child.go();
        assert_eq!((child.finish(), row(db, 1).await.version()), (String::new(), 1));
        db.write(1);
        wait_until("a late commit is seen", async || row(db, 1).await.version() == 2).await;
    });
}

const WRITER_COUNT: u64 = 200_000;
static VISITS: Counter<u64> = Counter::new("visits");

#[invalidate(key = "v1:exited:<id>")]
async fn write_row(id: u64) {}

#[test]
fn a_large_dropped_transaction_and_many_counts_are_delivered() {
    let job = async {
        let writers = transaction(async {
            for id in 0..WRITER_COUNT {
                write_row(id).await;
                VISITS.add(&id, 1);
            }
            pending::<()>().await;
        });
        assert_eq!(tokio::task::unconstrained(writers).now_or_never(), None);
    };
    around(&get_test_name(), job, async |server, mut child, db| {
        let sampled_ids = || (0..WRITER_COUNT).step_by(101);
        for id in sampled_ids() {
            row(db, id).await.version();
        }
        child.go();
        assert_eq!(child.finish(), "");
        for id in sampled_ids() {
            assert!(
                !server.command::<bool>(&["EXISTS", &format!("v1:exited:{id}")]),
                "{id} is stale"
            );
        }
        let mut total = 0;
        let write = async |batch: Batch<u64>| {
            total += batch.counts.iter().map(|(_, amount)| *amount as u64).sum::<u64>();
            std::io::Result::Ok(())
        };
        assert!(VISITS.write_now(write).await);
        assert_eq!(total, WRITER_COUNT);
    });
}

#[test]
fn again_after_outlives_the_writer() {
    around(
        "exit::again_after_outlives_the_writer",
        behind_a_replica(),
        async |_, mut child, db| {
            child.go();
            assert_eq!((child.finish(), row(db, 1).await.version()), (String::new(), 1));
            db.write(1);
            wait_until("the replica's row has ended", async || row(db, 1).await.version() == 2)
                .await;
        },
    );
}

#[test]
fn a_delivery_under_way_outlives_a_call_to_exit() {
    let job = async {
        let cache = Cache::current();
        let mut delivery = std::pin::pin!(cache.invalidate(key!("v1:exited:1")));
        assert!(futures_util::poll!(&mut delivery).is_pending());
        send_message("under way");
        std::process::exit(0);
    };
    around(
        "exit::a_delivery_under_way_outlives_a_call_to_exit",
        job,
        async |server, mut child, db| {
            server.freeze();
            child.go();
            assert_eq!(child.read_message(), "under way");
            std::thread::sleep(ms(300));
            server.thaw();
            assert_eq!((child.finish(), row(db, 1).await.version()), (String::new(), 1));
        },
    );
}
