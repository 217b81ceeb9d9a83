//! The options for a source that is down or slow.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cached_runtime::cache;
use serde::{Deserialize, Serialize};

use super::Grid;
use crate::harness::{Expect, Ids, OURS, Workload};
use crate::servers::Store;
use crate::source::{Record, counted, load};

const FEW_IDS: u64 = 32;
const TTL: Duration = Duration::from_millis(50);

static IS_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Down;

#[cache(key = "v1:reserve:<id>", ttl = TTL, stale_if_error = 1h)]
async fn with_reserve(id: u64) -> Result<Record, Down> {
    if IS_DOWN.load(Relaxed) { counted(Err(Down)) } else { Ok(load(id)) }
}

#[cache(key = "v1:raced:<id>", ttl = TTL, stale_if_error = 1h, soft_timeout = 20ms)]
async fn raced(id: u64) -> Result<Record, Down> {
    Ok(load(id))
}

#[cache(key = "v1:failed:<id>", ttl = 1h, error_ttl = 1h)]
async fn failed(id: u64) -> Result<Record, Down> {
    counted(Err(Down))
}

pub fn add(grid: &mut Grid) {
    let few = Ids::Uniform(FEW_IDS);
    grid.add_prepared("stale-if-error/source-down", &Store::ALL, move |bench, callers| {
        bench.fill(0..FEW_IDS, with_reserve);
        IS_DOWN.store(true, Relaxed);
        std::thread::sleep(TTL);
        let read = |id| async move { with_reserve(id).await.expect("the old value") };
        Workload::new(callers, few, Expect::FewLoads(0.05)).by(OURS, read)
    });
    grid.add("expiring/soft-timeout", few, Expect::SomeLoads(0.5), raced);
    grid.hit("error-ttl", failed);
}
