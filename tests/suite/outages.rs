//! A server that is down, frozen or cut off fails no call and loses no invalidation.

use std::time::Instant;

use cached_runtime::{Delivery, Options, key};
use futures_util::future::join_all;
use test_servers::{Proxy, Server};
use tokio::time::sleep;

use crate::support::rows::{App, KEY};
use crate::support::{Db, builder, connect, logs, ms, wait_until};

/// What a loaded test machine may add to a wait.
const SLACK: u64 = 750;

fn app(url: &str, db: &Db) -> App {
    App::new(builder(url).build().unwrap(), db)
}

/// The first calls wait for one deadline at most, and the later ones not at all.
async fn calls_go_to_their_bodies(app: &App, deadline: u64) {
    let started = Instant::now();
    join_all((100..120).map(|id| app.read(id))).await;
    assert!(started.elapsed() < ms(deadline + SLACK), "{:?}", started.elapsed());
    let started = Instant::now();
    for id in 200..300 {
        assert!(!app.is_hit(id).await);
    }
    assert!(started.elapsed() < ms(SLACK), "{:?}", started.elapsed());
}

async fn caching_resumes(app: &App) {
    let returned = Instant::now();
    app.warm(9).await;
    assert!(returned.elapsed() < ms(2000), "{:?}", returned.elapsed());
}

#[tokio::test]
async fn down_at_start() {
    let mut server = Server::start();
    server.kill();
    let app = app(&server.url(), &Db::default());
    calls_go_to_their_bodies(&app, 0).await;

    app.db.set_latency(ms(50));
    let loads = app.db.loads();
    join_all((0..100).map(|_| app.read(1))).await;
    assert_eq!(app.db.loads() - loads, 1, "callers still share a load");
    app.db.set_latency(ms(0));

    assert!(app.cache.stats().await.outage.unwrap().contains("refused"));
    sleep(ms(800)).await;
    assert_eq!(logs::lines_with(&format!(":{}:", server.port())).len(), 1);
    server.restart();
    caching_resumes(&app).await;
}

#[tokio::test]
async fn frozen_at_start() {
    let server = Server::start();
    server.freeze();
    let app = app(&server.url(), &Db::default());
    calls_go_to_their_bodies(&app, 1000).await;
    server.thaw();
    caching_resumes(&app).await;
}

#[tokio::test]
async fn frozen() {
    let (server, db) = (Server::start(), Db::default());
    let (app, other) = (app(&server.url(), &db), App::new(connect(&server.url()), &db));
    app.warm(1).await;
    server.freeze();
    calls_go_to_their_bodies(&app, 250).await;
    app.write_by_key(1).await;
    server.thaw();
    caching_resumes(&app).await;
    app.flush().await;
    assert_eq!(other.read(1).await, 1);
}

#[tokio::test]
async fn a_stall_leaves_no_lock_behind() {
    let (server, db) = (Server::start(), Db::default());
    let app = app(&server.url(), &db);
    let locked = async |id| {
        let options = Options::ttl(ms(60_000)).lock().lease(ms(60_000));
        app.cache.get_or_load(key!("v1:stalled:<id>"), options, || db.read(id)).await
    };
    app.warm(1).await;
    // One lock cannot be freed, and the others are granted after their callers have given up.
    let mut hold = db.hold_next();
    let stall = async move {
        hold.reached().await;
        server.freeze();
        join_all((2..10).map(locked)).await;
        server
    };
    let server = tokio::join!(locked(1), stall).1;
    server.thaw();
    app.warm(2).await;
    let calls = join_all((1..10).map(locked));
    assert!(tokio::time::timeout(ms(10_000), calls).await.is_ok());
}

#[tokio::test]
async fn paused_for_writes() {
    let server = Server::start();
    let app = app(&server.url(), &Db::default());
    app.warm(1).await;
    server.command::<()>(&["CLIENT", "PAUSE", "20000", "WRITE"]);
    calls_go_to_their_bodies(&app, 250).await;
    server.command::<()>(&["CLIENT", "UNPAUSE"]);
    caching_resumes(&app).await;
}

#[tokio::test]
async fn writes_during_an_outage_outlive_an_old_snapshot() {
    let (mut server, db) = (Server::start(), Db::default());
    let app = app(&server.url(), &db);
    for id in 1..=4 {
        app.warm(id).await;
    }
    server.command::<()>(&["SAVE"]);
    app.write_by_key(1).await;
    server.kill();
    calls_go_to_their_bodies(&app, 0).await;
    app.write_by_key(2).await;
    app.write_by_tag(3).await;
    assert_eq!(app.cache.invalidate(key!("v1:other")).await, Delivery::Queued);
    assert_eq!(app.cache.flush(ms(100)).await, Delivery::Queued);

    server.restart();
    wait_until("it has reconnected", async || {
        assert_eq!([app.read(1).await, app.read(2).await, app.read(3).await], [1; 3]);
        app.is_hit(4).await
    })
    .await;
    app.flush().await;
    let other = App::new(connect(&server.url()), &db);
    assert_eq!([other.read(1).await, other.read(2).await, other.read(3).await], [1; 3]);
}

#[tokio::test]
async fn a_restart_replays_only_the_last_moments() {
    let mut server = Server::start();
    let app =
        App::new(builder(&server.url()).replay_window(ms(100)).build().unwrap(), &Db::default());
    app.cache.clear().await;
    app.warm(1).await;
    sleep(ms(1500)).await;
    server.command::<()>(&["SAVE"]);
    server.restart();
    app.warm(2).await;
    app.flush().await;
    assert!(server.keys().contains(&"v1:served:1".into()));
}

#[tokio::test]
async fn an_overflowing_queue_widens_to_the_templates() {
    let (server, db) = (Server::start(), Db::default());
    let (proxy, other) = (Proxy::start(server.port()), App::new(connect(&server.url()), &db));
    let app = App::new(builder(&proxy.url()).queue_limit(5).build().unwrap(), &db);
    join_all((0..200).map(|id| other.read(id))).await;
    other.cache.set(key!("v1:bystander"), 1, cached_runtime::Options::ttl(ms(60_000))).await;
    app.warm(0).await;

    proxy.black_hole();
    for id in 0..200 {
        if id < 100 {
            app.write_by_key(id).await
        } else {
            app.write_by_tag(id).await
        }
        assert!(app.cache.stats().await.queued_invalidations <= 7);
    }
    proxy.heal();
    app.flush().await;
    assert_eq!(join_all((0..200).map(|id| other.read(id))).await, [1; 200]);
    assert_eq!(other.cache.get(key!("v1:bystander")).await, Some(1));
}

#[tokio::test]
async fn a_proxy_that_cuts_delays_or_swallows() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::start(server.port());
    let (app, other) = (app(&proxy.url(), &db), App::new(connect(&server.url()), &db));
    let faults: [fn(&Proxy); 3] = [Proxy::cut, |proxy| proxy.delay(ms(2000)), Proxy::black_hole];
    for (version, fault) in (1..).zip(faults) {
        app.warm(1).await;
        fault(&proxy);
        let started = Instant::now();
        app.write_by_tag(1).await;
        assert_eq!(app.read(1).await, version);
        assert!(started.elapsed() < ms(250 + SLACK), "{:?}", started.elapsed());
        proxy.delay(ms(0));
        proxy.heal();
        app.flush().await;
        assert_eq!(other.read(1).await, version);
    }
}

#[tokio::test]
async fn a_busy_process_does_not_blame_the_server() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let app = App::new(builder(&proxy.url()).timeout(ms(1000)).build().unwrap(), &Db::default());
    app.warm(1).await;
    proxy.delay(ms(50));
    let hog = async {
        sleep(ms(20)).await;
        std::thread::sleep(ms(2000));
    };
    assert!(tokio::join!(app.is_hit(1), hog).0);
    assert_eq!(app.cache.stats().await.template(KEY).store_errors, 0);
}

#[tokio::test]
async fn a_dropped_cache_closes_its_connections() {
    let server = Server::start();
    let clients = || server.info("connected_clients");
    App::new(connect(&server.url()), &Db::default()).exercise(1).await;
    wait_until("only the test's own is left", async || clients() == "1").await;
}
