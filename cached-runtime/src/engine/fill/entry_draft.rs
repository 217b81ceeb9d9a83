//! Turns a loaded value into an entry: its bytes, and how long it lives.

use std::time::Duration;

use super::loaded::Loaded;
use crate::clock::{MAX_DURATION, Tick, millis};
use crate::codec::{Packing, Unstorable};
use crate::engine::call::state::Call;
use crate::engine::claim::claims::Fence;
use crate::engine::model::dependencies::earlier;
use crate::engine::model::outcome::Outcome;
use crate::engine::model::policy::Ttls;
use crate::entry::{Content, Life, Millis};
use crate::key::Name;
use crate::local::LocalValue;
use crate::random;

/// What is known of a load once its body has returned.
pub(crate) struct Ending {
    pub ttls: Ttls,
    pub took: Duration,
    /// Whether it is a `shared` value that was built from one tenant's, and so is only the
    /// caller's.
    pub is_private: bool,
    /// On the engine's clock, and on the coarse one.
    pub now: Duration,
    pub tick: Tick,
}

impl Ending {
    pub fn load_micros(&self) -> u32 {
        self.took.as_micros().try_into().unwrap_or(u32::MAX)
    }
}

/// How long a value is good for, whether it is stored or not.
pub(crate) struct Lifetime {
    pub fresh_for: Millis,
    grace: Millis,
    /// Its own, or one that it inherits; on the engine's clock.
    pub deadline: Option<Duration>,
    /// Whether the function's own options would have had it stored.
    pub has_own_life: bool,
}

/// An entry on its way to the store.
pub(crate) struct Draft {
    pub fence: Fence,
    pub content: Content,
    pub packing: Packing,
    pub payload: Vec<u8>,
    pub shape: Option<u64>,
    /// What the bytes decode to.
    pub decoded: Outcome,
    /// For the embedded store. The payload is then only a token that tells it from other values.
    pub kept: Option<Box<LocalValue<'static>>>,
}

impl Lifetime {
    pub fn new(call: &Call, loaded: &Loaded, ending: &Ending, inherited: Option<Duration>) -> Self {
        let content = loaded.stored_content(call);
        let (own_fresh_for, grace) = call.policy.lifetime(&ending.ttls, content, loaded.deadline);
        let own_deadline = match content {
            Content::Error => Some(Duration::from_millis(own_fresh_for)),
            _ => loaded.deadline.map(|deadline| deadline.min(MAX_DURATION)),
        };
        let has_own_life = own_fresh_for > 0;
        let mut lifetime = Self { fresh_for: own_fresh_for, grace, deadline: None, has_own_life };
        lifetime.end_by(earlier(own_deadline.map(|left| ending.now + left), inherited), ending);
        lifetime
    }

    pub fn end_by(&mut self, deadline: Option<Duration>, ending: &Ending) {
        self.deadline = earlier(self.deadline, deadline);
        let left = self.deadline.map_or(Millis::MAX, |end| millis(end.saturating_sub(ending.now)));
        self.fresh_for = self.fresh_for.min(left);
        self.grace = self.grace.min(left - self.fresh_for);
    }

    /// How long the store holds the entry.
    pub fn ttl(&self) -> Millis {
        self.fresh_for + self.grace
    }
}

impl Draft {
    /// Takes the fence only if it succeeds.
    pub fn new(
        call: &Call,
        (key, lifetime): (&Name, &Lifetime),
        loaded: &mut Loaded,
        fence: &mut Option<Fence>,
    ) -> Result<Option<Self>, Unstorable> {
        let content = loaded.stored_content(call);
        let (limits, codec) = (call.engine().settings.limits, call.policy.codec);
        let is_kept = call.engine().properties.is_embedded && content != Content::Error;
        let kept =
            is_kept.then(|| loaded.kept(call)).transpose()?.map(|kept| kept.into_owned().into());
        let copy = loaded.encoded.take().map(|encoded| encoded.outcome).transpose()?;
        let (mut packing, mut payload, mut shape) =
            (Packing { codec, compressed: false }, Vec::new(), None);
        let decoded = match copy {
            copy if is_kept => {
                // A test should find out that a server would refuse it.
                copy.map(|copy| limits.pack(codec, copy)).transpose()?;
                payload = random::token().into();
                Outcome::Absent
            }
            None => Outcome::Absent,
            Some(copy) if content == Content::Absent => Outcome::Value(copy.decoded),
            Some(copy) if content == Content::Value && call.types.stays_in_process() => {
                let (value, ttl) =
                    ((*copy.decoded).duplicate(), Duration::from_millis(lifetime.ttl()));
                let size = call.measure(&value)?.bytes();
                if !call.engine().tier.has_room_for(size) {
                    return Err(Unstorable::Oversized);
                }
                payload = call.engine().unencoded.keep(call.engine(), key, value, size, ttl);
                Outcome::Value(copy.decoded)
            }
            Some(copy) => {
                let copy = limits.pack(codec, copy)?;
                (packing, payload, shape) =
                    (copy.packing.unwrap_or(packing), copy.bytes, Some(copy.shape));
                if content == Content::Error {
                    Outcome::Error(copy.decoded)
                } else {
                    Outcome::Value(copy.decoded)
                }
            }
        };
        Ok(fence.take().map(|fence| Self {
            fence,
            content,
            packing,
            payload,
            shape,
            decoded,
            kept,
        }))
    }

    /// Its life and its deadline, on the store's clock.
    pub fn times(&self, lifetime: &Lifetime, ending: &Ending) -> (Life, Option<Millis>) {
        let (claimed_at, received) = self.fence.times;
        let loaded_at = claimed_at + millis(ending.now.saturating_sub(received));
        let life = Life {
            loaded_at,
            fresh_for: lifetime.fresh_for,
            grace: lifetime.grace,
            load_micros: ending.load_micros(),
        };
        (life, lifetime.deadline.map(|end| loaded_at + millis(end.saturating_sub(ending.now))))
    }
}
