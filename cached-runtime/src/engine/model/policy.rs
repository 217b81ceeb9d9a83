//! The options of a cached function, as the engine sees them.

use std::time::Duration;

use crate::clock::millis;
use crate::codec::{Codec, Weigher};
use crate::entry::{Content, Life, Millis};
use crate::random;
use crate::registry::Use;

const DEFAULT_NEGATIVE_TTL: Duration = Duration::from_secs(30);
/// This many load times before expiry, a draw asks for a refresh about once in 160,000.
const XFETCH_REACH: f64 = 12.0;
/// Inside that reach, a local value goes back to the store for a draw this often per load time.
const DRAWS_PER_LOAD_TIME: f64 = 16.0;

/// The options that a read needs. Their fields are named as in the attribute.
#[allow(missing_docs)]
#[derive(Clone, Debug)]
pub struct Policy {
    pub jitter: f64,
    pub lock: bool,
    pub lease: Duration,
    pub wait: Duration,
    /// Zero is off.
    pub xfetch: f64,
    pub refresh_ahead: f64,
    pub stale: Duration,
    pub stale_if_error: Duration,
    pub soft_timeout: Option<Duration>,
    pub max_loads: Option<usize>,
    pub local: Duration,
    pub copies: usize,
    pub codec: Codec,
    pub weigher: Option<Weigher>,
    pub result_tags: &'static [Use],
    /// Whether `ttl` is a closure.
    pub has_deadline: bool,
    /// Whether the function can load on an owned copy of its arguments.
    pub loads_in_background: bool,
}

/// The options that are evaluated only for a load.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ttls {
    /// `None` where each value has its own deadline.
    pub ttl: Option<Duration>,
    /// `None` for the default.
    pub negative_ttl: Option<Duration>,
    /// Zero is off.
    pub error_ttl: Duration,
}

/// What an entry is still good for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Freshness {
    Fresh,
    /// Fresh, and this caller should refresh it.
    Due,
    /// Expired, and served while it is refreshed.
    Stale,
    /// Expired, and served only if the load fails.
    Fallback,
}

impl Policy {
    pub(crate) const DEFAULT: Self = Self {
        weigher: None,
        jitter: 0.0,
        lock: false,
        lease: Duration::from_secs(5),
        wait: Duration::from_secs(30),
        xfetch: 1.0,
        refresh_ahead: 0.0,
        stale: Duration::ZERO,
        stale_if_error: Duration::ZERO,
        soft_timeout: None,
        max_loads: None,
        local: Duration::ZERO,
        copies: 1,
        codec: Codec::Msgpack,
        result_tags: &[],
        has_deadline: false,
        loads_in_background: false,
    };

    pub(crate) fn freshness(
        &self,
        life: &Life,
        content: Content,
        now: Millis,
        takes_stale: bool,
    ) -> Option<Freshness> {
        if let Some(over) = now.checked_sub(life.expiry()) {
            let within = |window| over < millis(window).min(life.grace);
            let fallback = within(self.stale_if_error).then_some(Freshness::Fallback);
            return (takes_stale && within(self.stale)).then_some(Freshness::Stale).or(fallback);
        }
        let (left, ttl) = ((life.expiry() - now) as f64, life.fresh_for as f64);
        let draw = || -self.scaled_load_time(life) * (1.0 - random::fraction()).ln();
        let is_due = left <= ttl * self.refresh_ahead || (left <= ttl / 5.0 && draw() >= left);
        Some(if is_due && content != Content::Error { Freshness::Due } else { Freshness::Fresh })
    }

    /// How long a fresh value may be served from elsewhere without missing its early refresh.
    pub(crate) fn recheck_in(
        &self,
        life: &Life,
        now: Millis,
        is_being_refreshed: bool,
    ) -> Duration {
        if is_being_refreshed {
            return Duration::from_millis(life.expiry().saturating_sub(now));
        }
        let (left, ttl) = (life.expiry().saturating_sub(now) as f64, life.fresh_for as f64);
        let load_time = self.scaled_load_time(life);
        let until_draws = left - (XFETCH_REACH * load_time).min(ttl / 5.0);
        let until_next_draw = until_draws.max(load_time.min(ttl / 5.0) / DRAWS_PER_LOAD_TIME);
        let millis = until_next_draw.min(left - ttl * self.refresh_ahead);
        Duration::from_nanos((millis * 1e6) as u64)
    }

    /// XFetch's `delta * beta`, in milliseconds.
    fn scaled_load_time(&self, life: &Life) -> f64 {
        f64::from(life.load_micros) / 1000.0 * self.xfetch
    }

    /// How long a new entry is fresh, and its grace after that.
    pub(crate) fn lifetime(
        &self,
        ttls: &Ttls,
        content: Content,
        deadline: Option<Duration>,
    ) -> (Millis, Millis) {
        let jitter = self.jitter * random::fraction();
        let scaled = |ttl, factor: f64| (millis(ttl) as f64 * factor) as Millis;
        let grace = millis(self.stale.max(self.stale_if_error));
        let ttl = match (content, deadline) {
            (Content::Value, Some(deadline)) => return (scaled(deadline, 1.0 - jitter), 0),
            (Content::Error, _) => return (scaled(ttls.error_ttl, 1.0 + jitter), 0),
            (Content::Value, None) => ttls.ttl.unwrap_or_default(),
            (Content::Absent, _) => ttls.negative_ttl.unwrap_or(if !self.result_tags.is_empty() {
                // A `None` has no result for the tag to come from, so nothing could invalidate it.
                Duration::ZERO
            } else {
                ttls.ttl.map_or(DEFAULT_NEGATIVE_TTL, |ttl| ttl.min(DEFAULT_NEGATIVE_TTL))
            }),
        };
        (scaled(ttl, 1.0 + jitter), grace)
    }
}
