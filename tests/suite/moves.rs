//! An address that comes to lead to another server while the old one lives on.

use cached_runtime::testing::set_host;
use test_servers::{Cluster, Proxy, Server};

use crate::idle::falls_silent;
use crate::support::rows::App;
use crate::support::{Db, connect, wait_until};

fn point(host: &str, server: &Server) {
    set_host(host, ([127, 0, 0, 1], server.port()).into());
}

/// From a runtime that has no connection yet.
fn on_a_new_connection<T: Send>(call: impl Future<Output = T> + Send) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(call)).join().unwrap())
}

#[tokio::test]
async fn data_and_heartbeat_follow_dns_together() {
    let (old, new, db) = (Server::start(), Server::start(), Db::default());
    point("moving.test", &old);
    let app = App::new(connect("redis://moving.test"), &db);
    app.warm_local(1).await;
    let version = app.read_local(1).await;
    point("moving.test", &new);
    on_a_new_connection(app.read(2));
    assert!(
        new.keys().is_empty() || new.calls("subscribe") > 0,
        "data went where no heartbeat does"
    );

    let newcomer = App::new(connect("redis://moving.test"), &db);
    newcomer.write_local(1).await;
    wait_until("it has moved", async || app.read_local(1).await == version + 1).await;
}

#[tokio::test]
async fn a_load_balancer_that_sends_new_connections_elsewhere() {
    let (old, new, db) = (Server::start(), Server::start(), Db::default());
    let proxy = Proxy::start(old.port());
    let (app, direct) = (App::new(connect(&proxy.url()), &db), App::new(connect(&new.url()), &db));
    app.warm_local(1).await;
    direct.warm(2).await;
    let version = direct.read(2).await;
    // The new server lacks this delete, as a promoted replica might.
    app.write_by_key(2).await;
    proxy.retarget(new.port());
    assert_eq!(on_a_new_connection(app.read(2)), version + 1);
    wait_until("the delete is sent again", async || direct.read(2).await == version + 1).await;
    app.warm_local(1).await;
    let version = app.read_local(1).await;
    direct.write_local(1).await;
    wait_until("the message arrives", async || app.read_local(1).await == version + 1).await;
}

#[tokio::test]
async fn a_name_that_moves_to_another_cluster() {
    let (old, new, db) = (Cluster::start(3, 0), Cluster::start(3, 0), Db::default());
    point("cluster.test", &old.nodes()[0]);
    let app = App::new(connect("redis://cluster.test"), &db);
    app.warm(1).await;
    let version = app.read(1).await;
    point("cluster.test", &new.nodes()[0]);
    App::new(connect("redis://cluster.test"), &db).write_by_key(1).await;
    wait_until("it has moved", async || app.read(1).await == version + 1).await;
}

#[tokio::test]
async fn the_first_call_after_a_silence_looks_the_name_up() {
    let (old, new, db) = (Server::start(), Server::start(), Db::default());
    point("idle.test", &old);
    let app = App::new(connect("redis://idle.test"), &db);
    app.warm(1).await;
    let version = app.read(1).await;
    falls_silent(&[&old]).await;
    point("idle.test", &new);
    App::new(connect("redis://idle.test"), &db).write_by_key(1).await;
    assert_eq!(app.read(1).await, version + 1);
}
