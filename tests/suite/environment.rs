//! The default cache, which takes a process of its own to test.

use cached_runtime::{Cache, Error, cache};
use test_servers::Server;

use crate::support::child::{self, Child};
use crate::support::{Answer, Db, Found, logs};

#[cache(key = "v1:default:<id>", ttl = 1m, skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

/// The loads that four calls made, and the log.
fn outcome(variables: &[(&str, &str)]) -> (String, String) {
    let mut child = Child::start("environment::the_environment_picks_the_store", variables);
    (child.read_message(), child.read_message())
}

fn call_on_four_executors() {
    logs::start();
    let db = Db::default();
    for _ in 0..2 {
        tokio::runtime::Runtime::new().unwrap().block_on(row(&db, 1)).version();
    }
    futures_executor::block_on(row(&db, 1)).version();
    let blocked = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    blocked.block_on(async { futures_executor::block_on(row(&db, 1)) }).version();
    assert_eq!(Cache::embedded().install().err(), Some(Error::AlreadyInstalled));
    child::send_message(db.loads());
    child::send_message(logs::lines_with("cached_runtime::cache").join(" | "));
}

#[test]
fn the_environment_picks_the_store() {
    if child::is_child() {
        return call_on_four_executors();
    }
    let (loads, log) = outcome(&[]);
    assert!(loads == "1" && log.contains("embedded store") && !log.contains('|'), "{log}");
    assert_eq!(outcome(&[("CACHE_URL", "Memory://")]), ("1".into(), String::new()));
    assert_eq!(outcome(&[("CACHE_URL", " OFF ")]), ("4".into(), String::new()));

    let server = Server::start();
    let url = format!(" \"{}/\" ", server.url().replace("redis", "Valkey"));
    assert_eq!(outcome(&[("CACHE_URL", &url), ("CACHE_NAMESPACE", "shop")]).0, "1");
    assert_eq!(server.keys(), ["shop:v1:default:1"]);

    for (variable, value, cause) in [
        ("CACHE_URL", "reddis://:hunter2@127.0.0.1", "unknown scheme `reddis`"),
        ("CACHE_URL", "", "empty"),
        ("CACHE_NAMESPACE", "a{b}", "the namespace contains '{'"),
    ] {
        let (loads, log) = outcome(&[(variable, value)]);
        assert_eq!(loads, "4");
        assert!(
            log.contains("ERROR")
                && log.contains(cause)
                && !log.contains("hunter2")
                && !log.contains('|'),
            "{log}"
        );
    }
}
