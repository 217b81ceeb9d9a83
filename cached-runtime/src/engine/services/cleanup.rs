//! Frees the values that have been invalidated or have expired, which may be secrets.
//!
//! No hit needs this: it only drops what would no longer be served.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::clock::{Clock, background};
use crate::local::Tier;
use crate::store::SharedStore;

const PERIOD: Duration = Duration::from_secs(1);
/// Without a change, it looks for expired values only in one of so many rounds.
const QUIET_ROUNDS: u32 = 30;
/// It pauses for this many times as long as it has worked, up to a limit.
const RESTS: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// It ends with the tier.
pub(crate) fn start(tier: Weak<Tier>, store: &SharedStore) {
    let (store, clock) = (Arc::downgrade(store), Clock::system());
    background().spawn(async move {
        let (mut seen, mut pause) = (Default::default(), PERIOD);
        for round in (0..QUIET_ROUNDS).cycle().skip(1) {
            clock.sleep(pause).await;
            let Some((tier, store)) = tier.upgrade().zip(store.upgrade()) else { return };
            let (changes, began) = (tier.changes.count(), clock.now());
            if std::mem::replace(&mut seen, changes) != changes || round == 0 {
                // A user's `Drop` may be slow, and the heartbeat must not wait for it.
                _ = tokio::task::spawn_blocking(move || {
                    tier.drop_ended();
                    store.drop_ended();
                })
                .await;
            }
            pause = (RESTS * (clock.now() - began)).clamp(PERIOD, MAX_PAUSE);
        }
    });
}
