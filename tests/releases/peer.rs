//! A process for `tests/suite/releases.rs`, which builds it from an earlier release.
//!
//! It answers each line of its input with one line: `read <id> <version in the database>` with the
//! version that it is served, `near` likewise through the local tier, and `key <id>` or `tag <id>` once it has invalidated that.

use cached_runtime::{cache, invalidate};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Row {
    version: u32,
}

#[cache(key = "v1:released:<id>", ttl = 1h, xfetch = off, tag = "released:<id>", skip(version))]
async fn row(id: u32, version: u32) -> Row {
    Row { version }
}

#[cache(key = "v1:released-near:<id>", ttl = 1h, local = 1h, xfetch = off, tag = "released:<id>", skip(version))]
async fn near(id: u32, version: u32) -> Row {
    Row { version }
}

#[invalidate(key = "v1:released:<id>")]
async fn by_key(id: u32) {}

#[invalidate(tag = "released:<id>")]
async fn by_tag(id: u32) {}

/// The test calls this too, so that both releases run the same functions.
pub async fn answer(line: &str) -> u32 {
    let words: Vec<_> = line.split(' ').collect();
    let number = |index: usize| words[index].parse().unwrap();
    match words[0] {
        "read" => return row(number(1), number(2)).await.version,
        "near" => return near(number(1), number(2)).await.version,
        "key" => by_key(number(1)).await,
        _ => by_tag(number(1)).await,
    }
    0
}
