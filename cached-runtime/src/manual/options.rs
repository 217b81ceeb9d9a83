//! The options of the manual API.

use std::borrow::Borrow;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::codec::Codec;
use crate::engine::{NewCall, Policy, Ttls};
use crate::key::{Key, RenderedKey};

/// The options of [`Cache::get_or_load`](crate::Cache::get_or_load) and
/// [`Cache::set`](crate::Cache::set). Each means what it means in [`#[cache]`](macro@crate::cache).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) policy: Policy,
    pub(super) ttls: Ttls,
    tags: Vec<RenderedKey<false>>,
    tags_hash: u64,
    pub(super) is_shared: bool,
    pub(super) is_external: bool,
}

impl Options {
    /// How long the value is fresh. With zero it is not stored.
    #[inline]
    pub const fn ttl(ttl: Duration) -> Self {
        let ttls = Ttls { ttl: Some(ttl), negative_ttl: None, error_ttl: Duration::ZERO };
        Self {
            policy: Policy::DEFAULT,
            ttls,
            tags: Vec::new(),
            tags_hash: 0,
            is_shared: false,
            is_external: false,
        }
    }

    /// Adds between none and `percent` percent to each entry's TTL. More than 100 counts as 100.
    pub const fn jitter_percent(mut self, percent: u8) -> Self {
        self.policy.jitter = (percent as f64 / 100.0).min(1.0);
        self
    }

    /// Adds a tag.
    #[inline]
    pub fn tag(mut self, tag: impl Key) -> Self {
        let tag = RenderedKey::new(tag.template(), |out| tag.write_key(out));
        self.tags_hash = self.tags_hash.wrapping_add(xxh3_64(tag.as_ref().as_bytes()));
        self.tags.push(tag);
        self
    }

    /// The value is the same for all tenants, and is cached once for them all.
    pub const fn shared(mut self) -> Self {
        self.is_shared = true;
        self
    }

    /// The value does not come from the database, so it stays cached inside a
    /// [`transaction`](crate::transaction), and is never audited.
    pub const fn external(mut self) -> Self {
        self.is_external = true;
        self
    }

    /// One load across all processes.
    pub const fn lock(mut self) -> Self {
        self.policy.lock = true;
        self
    }

    /// How soon a dead holder of the lock is replaced; 5 s by default.
    pub const fn lease(mut self, lease: Duration) -> Self {
        self.policy.lease = lease;
        self
    }

    /// How long a call waits for other callers' loads; 30 s by default.
    pub const fn wait(mut self, wait: Duration) -> Self {
        self.policy.wait = wait;
        self
    }

    /// The eagerness of the early refresh; 1 by default, and zero for none.
    pub const fn xfetch(mut self, beta: f64) -> Self {
        self.policy.xfetch = beta.max(0.0);
        self
    }

    /// The TTL of a `None`, or zero not to store it; by default the TTL, and 30 s at most.
    pub const fn negative_ttl(mut self, ttl: Duration) -> Self {
        self.ttls.negative_ttl = Some(ttl);
        self
    }

    /// For this long after expiry, a load that fails gives the old value. Add
    /// [`transient`](Self::transient) wherever an error can be an answer, such as "forbidden".
    pub const fn stale_if_error(mut self, window: Duration) -> Self {
        self.policy.stale_if_error = window;
        self
    }

    /// At most this many loads of the key's template at once in this process.
    pub const fn max_loads(mut self, loads: usize) -> Self {
        self.policy.max_loads = Some(loads);
        self
    }

    /// Keeps the decoded value in this process for at most this long.
    pub const fn local(mut self, span: Duration) -> Self {
        self.policy.local = span;
        self
    }

    /// Spreads the key's reads over this many slots of a Cluster.
    pub const fn copies(mut self, copies: usize) -> Self {
        self.policy.copies = copies;
        self
    }

    /// The format of the stored value.
    pub const fn codec(mut self, codec: Codec) -> Self {
        self.policy.codec = codec;
        self
    }

    /// Names the errors that [`stale_if_error`](Self::stale_if_error) applies to. Any other ends
    /// the old value. It comes last, since only [`Cache::get_or_load`](crate::Cache::get_or_load)
    /// takes what it returns.
    pub fn transient<E>(self, is_transient: impl Fn(&E) -> bool) -> impl LoadOptions<E> {
        WithTransient(self, is_transient)
    }

    #[inline]
    pub(super) fn signature(&self) -> u64 {
        let local = self.policy.local;
        self.tags_hash ^ (local.as_secs() << 30 | u64::from(local.subsec_nanos()))
    }

    pub(super) fn apply(&self, call: &mut NewCall) {
        *call.policy() = self.policy.clone();
        self.tags.iter().for_each(|tag| call.tag(tag));
    }
}

/// [`Options`], a reference to them, or what [`Options::transient`] returns.
pub trait LoadOptions<E> {
    #[doc(hidden)]
    fn options(&self) -> &Options;

    #[doc(hidden)]
    fn is_transient(&self, error: &E) -> bool;
}

impl<E, O: Borrow<Options>> LoadOptions<E> for O {
    #[inline]
    fn options(&self) -> &Options {
        self.borrow()
    }

    fn is_transient(&self, _: &E) -> bool {
        true
    }
}

struct WithTransient<F>(Options, F);

impl<E, F: Fn(&E) -> bool> LoadOptions<E> for WithTransient<F> {
    fn options(&self) -> &Options {
        &self.0
    }

    fn is_transient(&self, error: &E) -> bool {
        self.1(error)
    }
}
