//! What the tests share.

mod backend;
pub mod child;
mod db;
pub mod logs;
pub mod rows;

use std::time::Duration;

pub use backend::{TestBackend, builder, connect, isolated, spawn};
pub use db::{ABSENT, Answer, Db, Down, Found, Row};
use proptest::test_runner::{Config, RngSeed};

/// Runs each function on the embedded store, on a paused clock, and on a server.
macro_rules! on_both_stores {
    ($($tests:tt)*) => { on_stores! { [embedded server] $($tests)* } };
}

/// Also on a Cluster, which takes seconds to start, and behind the stand-ins for hosted services.
macro_rules! on_every_store {
    ($($tests:tt)*) => { on_stores! { [embedded server cluster one_endpoint first_key_routing serverless expiring_tokens] $($tests)* } };
}

/// Like `on_every_store`, without the Cluster.
macro_rules! on_quick_stores {
    ($($tests:tt)*) => { on_stores! { [embedded server one_endpoint first_key_routing serverless expiring_tokens] $($tests)* } };
}

macro_rules! on_stores {
    ($stores:tt $(async fn $name:ident($backend:pat_param, $db:pat_param) $body:block)*) => {$(
        async fn $name($backend: &crate::support::TestBackend, $db: &crate::support::Db) $body

        mod $name {
            on_stores!(@each $name $stores);
        }
    )*};
    (@each $name:ident [$($store:ident)*]) => {$(
        #[test]
        fn $store() {
            crate::support::TestBackend::$store().run(super::$name);
        }
    )*};
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits for something that another task, thread or process does.
pub async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = tokio::time::Instant::now();
    while !condition().await {
        assert!(started.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        tokio::time::sleep(ms(5)).await;
    }
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The figures of a template in the current cache.
pub async fn get_template_stats(template: &str) -> cached_runtime::TemplateStats {
    cached_runtime::Cache::current().stats().await.template(template)
}
