//! The data source behind every contender. It counts its loads, so that a row can prove that its
//! hits hit and its misses miss.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How many consecutive ids share a tag.
pub const GROUP_SIZE: u64 = 10;

static LOADS: AtomicU64 = AtomicU64::new(0);

/// About 250 bytes in MessagePack with named fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: u64,
    pub group: u64,
    name: String,
    description: String,
    cents: u32,
    in_stock: bool,
    labels: Vec<String>,
}

pub fn loads() -> u64 {
    LOADS.load(Ordering::Relaxed)
}

/// Counts `value` as one load.
pub fn counted<T>(value: T) -> T {
    LOADS.fetch_add(1, Ordering::Relaxed);
    value
}

pub fn group_of(id: u64) -> u64 {
    id / GROUP_SIZE
}

pub fn load(id: u64) -> Record {
    counted(Record {
        id,
        group: group_of(id),
        name: format!("Cast-iron teapot no. {id}"),
        description: "Holds 1.2 litres and keeps them warm for an hour. Enamelled inside, with a \
                      steel strainer and a folding handle."
            .to_owned(),
        cents: 4_990,
        in_stock: true,
        labels: ["kitchen", "tea", "cast-iron", "gift-ideas"].map(str::to_owned).into(),
    })
}

pub async fn load_after(delay: Duration, id: u64) -> Record {
    // Even a sleep of zero waits for the timer's next tick.
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    load(id)
}

/// Random words from a small vocabulary, which compress about as well as prose.
pub fn text(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(0);
    let vocabulary: Vec<String> =
        (0..500).map(|_| (0..random.usize(2..10)).map(|_| random.lowercase()).collect()).collect();
    let mut text = String::new();
    while text.len() < bytes {
        text.push_str(&vocabulary[random.usize(..vocabulary.len())]);
        text.push(' ');
    }
    text.truncate(bytes);
    text
}
