//! Logins, sockets and databases, and the messages when they are wrong.

use cached_runtime::Builder;
use test_servers::{Cluster, Sentinel, Server};

use crate::support::rows::App;
use crate::support::{Db, builder, logs, ms};

pub async fn works(builder: Builder) {
    App::new(builder.build().unwrap(), &Db::default()).exercise(1).await;
}

/// Calls go to their bodies, and the log has one line with the cause.
pub async fn fails(builder: Builder, server: &Server, cause: &str) {
    let index = format!(":{}:", server.port());
    let earlier = logs::lines_with(&index).len();
    let app = App::new(builder.timeout(ms(20_000)).build().unwrap(), &Db::default());
    for _ in 0..30 {
        assert!(!app.is_hit(1).await);
        tokio::time::sleep(ms(20)).await;
    }
    let lines = logs::lines_with(&index).split_off(earlier);
    assert!(matches!(&lines[..], [line] if line.contains(cause)), "{cause}: {lines:?}");
    assert!(!lines[0].contains("hunter2") && !lines[0].contains("served"), "{lines:?}");
}

pub fn with_login(server: &Server, login: &str) -> Builder {
    builder(&server.url().replace("://", &format!("://{login}@")))
}

#[tokio::test]
async fn passwords_and_users() {
    let server = Server::with_args(&[
        "--requirepass",
        "p@ss/word",
        "--user",
        "app",
        "on",
        ">secret",
        "~*",
        "&*",
        "+@all",
    ]);
    works(with_login(&server, ":p%40ss%2Fword").namespace("a")).await;
    works(with_login(&server, "app:secret").namespace("b")).await;
    works(with_login(&server, "old:old").username("app").password("secret").namespace("c")).await;
    fails(with_login(&server, "app:hunter2"), &server, "refused the user name or the password")
        .await;
    fails(builder(&server.url()), &server, "needs a password").await;
}

#[tokio::test]
async fn a_unix_socket_and_a_database_number() {
    let server = Server::start();
    works(builder(&format!("unix://{}?db=3", server.socket_path().display()))).await;
    works(builder(&format!("{}/4", server.url()))).await;
    assert!(
        server.keys().is_empty()
            && server.info("db3").starts_with("keys=")
            && server.info("db4").starts_with("keys=")
    );
    fails(builder(&format!("{}/99", server.url())), &server, "no database of that number").await;
}

#[tokio::test]
async fn a_url_for_the_wrong_kind_of_server() {
    let (cluster, sentinel) = (Cluster::start(1, 0), Sentinel::start());
    let (node, plain, watcher) = (&cluster.nodes()[0], sentinel.primary(), sentinel.sentinel());
    fails(builder(&format!("{}/99", node.url())), node, "database").await;
    fails(builder(&plain.url().replace("redis", "redis+cluster")), plain, "not a Cluster").await;
    fails(
        builder(&(plain.url().replace("redis", "redis+sentinel") + "/cache")),
        plain,
        "not a Sentinel",
    )
    .await;
    fails(builder(&watcher.url()), watcher, "it is a Sentinel").await;
    fails(builder(&(sentinel.url() + "-typo")), watcher, "no service of that name").await;
    fails(builder(&sentinel.replica().url()), sentinel.replica(), "replica").await;
}
