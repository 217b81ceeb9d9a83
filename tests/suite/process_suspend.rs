//! A process that is forked, frozen or suspended.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use cached_runtime::testing::{queued, suspend};
use cached_runtime::{Cache, cache};
use fork::Fork;
use test_servers::{Proxy, Server};

use crate::support::child::{Child, get_test_name, is_child, send_message, wait_for_parent};
use crate::support::rows::App;
use crate::support::{Db, builder, connect, ms, wait_until};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Runs the test in a process of its own, since it would upset the others.
fn alone(test: &str, body: impl FnOnce()) {
    if is_child() {
        body();
        return send_message("passed");
    }
    assert_eq!(Child::start(test, &[]).read_message(), "passed");
}

/// Runs `child` in a fork, which then exits normally, beside `parent`.
fn forked(child: impl FnOnce(), parent: impl FnOnce()) {
    match fork::fork().unwrap() {
        Fork::Child => std::process::exit(catch_unwind(AssertUnwindSafe(child)).is_err().into()),
        Fork::Parent(id) => {
            parent();
            assert_eq!(fork::waitpid(id).unwrap(), 0);
        }
    }
}

#[test]
fn a_fork_has_connections_a_tier_and_fences_of_its_own() {
    alone("process_suspend::a_fork_has_connections_a_tier_and_fences_of_its_own", || {
        let server = Server::start();
        let app = App::new(connect(&server.url()), &Db::default());
        let embedded = App::new(Cache::embedded(), &Db::default());
        futures_executor::block_on(app.read(0));
        block_on(app.warm_local(1));
        block_on(embedded.warm(1));
        let (mut to_child, mut to_parent) = UnixStream::pair().unwrap();
        let child = || {
            // Without a runtime, the parent's calls went through the library's thread.
            futures_executor::block_on(app.read(100));
            block_on(async {
                app.exercise(2).await;
                embedded.exercise(1).await;
                app.warm_local(1).await;
                let version = app.read_local(1).await;
                app.db.write(1);
                to_parent.write_all(b".").unwrap();
                wait_until("it hears the parent", async || app.read_local(1).await == version + 1)
                    .await;
            });
        };
        forked(child, || {
            futures_executor::block_on(app.read(101));
            to_child.read_exact(&mut [0]).unwrap();
            block_on(app.write_local(1));
        });
        block_on(app.exercise(3));
        let fence = |key| server.command::<Vec<u8>>(&["GETRANGE", key, "2", "17"]);
        assert_ne!(fence("v1:served:100"), fence("v1:served:101"));
    });
}

#[test]
fn a_fork_delivers_the_queue_that_it_inherits() {
    alone("process_suspend::a_fork_delivers_the_queue_that_it_inherits", || {
        let server = Server::start();
        let (db, gate) = (Db::default(), std::process::id());
        // Only the child gets the password, so the parent delivers nothing.
        server.command::<()>(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"]);
        let provider = async move || {
            let password = if std::process::id() == gate { "wrong" } else { "secret" };
            Ok(cached_runtime::Credentials::new(password, ms(60_000)).username("app"))
        };
        let app = App::new(builder(&server.url()).credentials(provider).build().unwrap(), &db);
        block_on(App::new(connect(&server.url()), &db).warm(1));
        block_on(app.write_by_key(1));
        assert!(queued(&app.cache) > 0);
        // The exit delivers it.
        forked(|| assert!(queued(&app.cache) > 0), || {});
        assert!(!server.keys().contains(&"v1:served:1".to_owned()));
    });
}

#[test]
fn a_fork_inherits_no_lock_of_a_thread_that_reads_statistics() {
    alone(&get_test_name(), || {
        let (app, is_done) = (App::new(Cache::embedded(), &Db::default()), AtomicBool::new(false));
        (0..100).for_each(|id| _ = futures_executor::block_on(app.read(id)));
        let read_statistics = || {
            app.cache.publish_metrics();
            futures_executor::block_on(app.cache.stats())
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    read_statistics();
                }
            });
            let child = || {
                std::thread::spawn(|| {
                    std::thread::sleep(ms(20_000));
                    std::process::abort();
                });
                futures_executor::block_on(app.read(1));
                assert_eq!(read_statistics().templates.len(), 1);
            };
            let result =
                catch_unwind(AssertUnwindSafe(|| (0..200).for_each(|_| forked(child, || {}))));
            is_done.store(true, SeqCst);
            result.unwrap();
        });
    });
}

#[cache(key = "v1:slept:<id>", ttl = 1m, xfetch = off, skip(db))]
async fn minute(db: &Db, id: u64) -> crate::support::Answer {
    db.read(id).await
}

#[test]
fn time_goes_on_during_a_suspend() {
    alone("process_suspend::time_goes_on_during_a_suspend", || {
        block_on(async {
            let (server, db) = (Server::start(), Db::default());
            let proxy = Proxy::start(server.port());
            let (app, embedded) =
                (App::new(builder(&proxy.url()).build().unwrap(), &db), Cache::embedded());
            app.warm_local(1).await;
            let version = app.read_local(1).await;
            for _ in 0..3 {
                embedded.scope(minute(&db, 1)).await.unwrap();
            }
            proxy.black_hole();
            App::new(connect(&server.url()), &db).write_local(1).await;
            suspend(ms(120_000));
            assert_eq!(app.read_local(1).await, version + 1);
            let loads = db.loads();
            embedded.scope(minute(&db, 1)).await.unwrap();
            assert_eq!(db.loads(), loads + 1);
        });
    });
}

#[test]
fn a_frozen_process_serves_nothing_old_and_delivers_its_queue() {
    if is_child() {
        return block_on(async {
            let app = App::new(Cache::current(), &Db::default());
            app.warm_local(1).await;
            let hits = app.local_hits().await;
            send_message("warm");
            wait_for_parent();
            app.write_by_key(2).await;
            send_message(queued(&app.cache) > 0);
            wait_for_parent();
            app.read_local(1).await;
            send_message(app.local_hits().await - hits);
            wait_for_parent();
        });
    }
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let test = "process_suspend::a_frozen_process_serves_nothing_old_and_delivers_its_queue";
    let mut child = Child::start(test, &[("CACHE_URL", &proxy.url())]);
    let app = App::new(connect(&server.url()), &Db::default());
    block_on(app.warm(2));
    assert_eq!(child.read_message(), "warm");
    proxy.black_hole();
    child.go();
    assert_eq!(child.read_message(), "true");
    child.signal("-STOP");
    block_on(app.write_local(1));
    // The bound of `local`.
    std::thread::sleep(ms(1000));
    proxy.heal();
    child.go();
    child.signal("-CONT");
    assert_eq!(child.read_message(), "0");
    test_servers::wait_until("the queue is delivered", || {
        !server.keys().contains(&"v1:served:2".to_owned())
    });
}
