//! What the tests of all database crates share.

use std::time::{Duration, Instant};

use cached_runtime::{Cache, key};
use test_servers::Server;

/// Whether the connections of the crates other than sqlx can be asked.
pub const HAS_FEATURES: bool = cfg!(feature = "database-features");

pub const CREATE_TABLE: &str =
    "CREATE TABLE prices (id integer PRIMARY KEY, cents integer NOT NULL);
    INSERT INTO prices VALUES (1, 12)";
pub const SELECT: &str = "SELECT cents FROM prices WHERE id = 1";
pub const UPDATE: &str = "UPDATE prices SET cents = 20";

/// Runs each function in the scope of an embedded cache, and in that of a server's.
macro_rules! on_both_stores {
    ($(async fn $name:ident() $body:block)*) => {$(
        async fn $name() $body

        mod $name {
            #[tokio::test]
            async fn embedded() {
                cached_runtime::Cache::embedded().scope(super::$name()).await;
            }

            #[tokio::test]
            async fn server() {
                let (_server, cache) = crate::support::start_server();
                cache.scope(super::$name()).await;
            }
        }
    )*};
}

pub fn start_server() -> (Server, Cache) {
    let (server, timeout) = (Server::start(), Duration::from_secs(20));
    let builder = Cache::builder().url(server.url()).timeout(timeout).connect_timeout(timeout);
    (server, builder.build().unwrap())
}

pub async fn invalidate_price() {
    Cache::current().invalidate(key!("v1:price")).await;
}

/// Whether a read leaves the price in the cache for its whole TTL of an hour.
pub async fn is_stored_by(read: impl AsyncFnOnce() -> i32) -> bool {
    invalidate_price().await;
    read().await;
    let entry = Cache::current().inspect("v1:price").await.unwrap();
    entry.is_some_and(|entry| entry.ttl.as_secs() > 3000)
}

pub async fn count_unchecked_connections() -> u64 {
    Cache::current().stats().await.template("v1:price").unchecked_connections
}

pub async fn wait_for_price(expected: i32, mut read: impl AsyncFnMut() -> i32) {
    let started = Instant::now();
    while read().await != expected {
        assert!(started.elapsed().as_secs() < 30, "the price has not become {expected}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
