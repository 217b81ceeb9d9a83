//! Fields that a body only logs need not be in its key.

use cached_runtime::{Cache, cache};
use tracing::{Level, error, info_span, span};

struct Caller {
    id: u64,
    name: &'static str,
}

mod logger {
    pub use tracing::info;
}

#[cache(key = "v1:logged:<who.id>", ttl = 1m)]
async fn get_quota(who: &Caller) -> Option<u64> {
    logger::info!("{}", who.name);
    let _span = span!(Level::INFO, "quota", name = who.name);
    {
        let _guard = info_span!("quota", name = who.name).entered();
    }
    "x".parse::<u8>().map(drop).unwrap_or_else(|cause| error!("{} {cause}", who.name));
    u8::try_from(who.id).map_err(|cause| error!("{} {cause}", who.name)).ok().map(u64::from)
}

#[tokio::test]
async fn callers_that_differ_in_a_logged_field_share_an_entry() {
    let cache = Cache::for_test();
    for name in ["first", "second"] {
        assert_eq!(cache.scope(get_quota(&Caller { id: 7, name })).await, Some(7));
    }
    assert_eq!(cache.stats().await.template("v1:logged:<who.id>").loads, 1);
}
