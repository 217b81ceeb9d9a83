//! The start of a call: a hit in the local tier, or else a [`NewCall`].

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use super::returns::Returns;
use crate::cache::{Cache, resolve, resolve_writer, unscoped};
use crate::clock::millis;
use crate::codec::{Cacheable, Shared, Types};
use crate::engine::{Context, Engine, Handle, NewCall, Origin, Purpose};
use crate::entry::Millis;
use crate::key::{Key, KeyWriter, Numbered, Template};
use crate::local::Address;

/// Answers from the local tier, or starts a call.
#[inline]
pub fn begin<S: Returns>(
    returns: S,
    cache: Option<&Cache>,
    origin: Origin,
    key: &impl Key,
) -> ControlFlow<S::Whole, NewCall>
where
    S::Value: Cacheable<S::Coding>,
{
    begin_for(Purpose::GetOrLoad, returns, cache, origin, key)
}

#[inline(always)]
pub(crate) fn begin_for<S: Returns<Value: Cacheable<S::Coding>>>(
    purpose: Purpose,
    returns: S,
    cache: Option<&Cache>,
    origin: Origin,
    key: &impl Key,
) -> ControlFlow<S::Whole, NewCall> {
    begin_typed(purpose, returns, cache, &origin, key.numbered(), key)
}

/// Compiled once for each return type, and not for each function.
#[inline(never)]
fn begin_typed<S: Returns<Value: Cacheable<S::Coding>>>(
    purpose: Purpose,
    returns: S,
    cache: Option<&Cache>,
    origin: &Origin,
    numbered: Numbered,
    key: &dyn Key,
) -> ControlFlow<S::Whole, NewCall> {
    let (types, mut found) = (returns.types(), Found::Unknown);
    if let Some((stem_len, number)) = numbered
        && purpose != Purpose::Set
        && origin.uses_cache()
    {
        let value = peek_by_number(cache, origin, types, stem_len, number, &mut found);
        if value.is_some() || found == Found::None {
            return Break(returns.hit(value));
        }
    }
    begin_by_name(purpose, cache, origin, types, key, found).map_break(|value| returns.hit(value))
}

/// What a look that gave no value has shown. It is apart from the value, which so fits in registers.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    /// It has not looked.
    Unknown,
    Nothing,
    /// A cached `None`.
    None,
}

/// From here on nothing has the caller's types, so it is compiled once.
#[inline(never)]
fn peek_by_number(
    cache: Option<&Cache>,
    origin: &Origin,
    types: &'static Types,
    stem_len: usize,
    number: u64,
    found: &mut Found,
) -> Option<Shared> {
    if Context::is_set() {
        return peek_by_number_in_scope(cache, origin, types, stem_len, number, found);
    }
    peek_in(unscoped(cache), origin, types, stem_len, number, found)
}

/// Apart, since going through [`resolve`] would cost a hit outside every scope a tenth of its time.
#[inline(never)]
fn peek_by_number_in_scope(
    cache: Option<&Cache>,
    origin: &Origin,
    types: &'static Types,
    stem_len: usize,
    number: u64,
    found: &mut Found,
) -> Option<Shared> {
    let context = Context::get().filter(|context| context.is_plain())?;
    let scope = context.cache.as_ref();
    let cache = scope.filter(|_| cache.is_none()).unwrap_or_else(|| unscoped(cache));
    scope
        .is_none_or(|scope| scope.space.is_root())
        .then(|| peek_in(cache, origin, types, stem_len, number, found))?
}

#[inline(always)]
fn peek_in(
    cache: &Handle,
    origin: &Origin,
    types: &'static Types,
    stem_len: usize,
    number: u64,
    found: &mut Found,
) -> Option<Shared> {
    let engine = &*cache.engine;
    if !cache.space.is_root() || engine.settings.audit.is_on() || types.stays_in_process() {
        return None;
    }
    let address = Address::numbered(origin.template.text.as_bytes().get(..stem_len)?, number);
    Peek::new(engine, true, origin, types)?.read(address, found)
}

#[inline(never)]
fn begin_by_name(
    purpose: Purpose,
    cache: Option<&Cache>,
    origin: &Origin,
    types: &'static Types,
    key: &dyn Key,
    found: Found,
) -> ControlFlow<Option<Shared>, NewCall> {
    let context = Context::get();
    let context = context.as_ref();
    let cache = &*match purpose {
        Purpose::Set if !origin.is_shared => Cow::Owned(resolve_writer(cache, context)),
        _ => resolve(cache, context, origin.is_shared),
    };
    let (engine, write) = (&*cache.engine, |out: &mut KeyWriter| key.write_key(out));
    let is_audited = engine.settings.audit.draw() && purpose == Purpose::GetOrLoad;
    let name = cache.space_for(types).entry(write);
    if found == Found::Unknown
        && purpose != Purpose::Set
        && !is_audited
        && let Some(value) = Peek::in_context(cache, context, origin, types)
            .and_then(|peek| peek.read_name(name.as_str()))
    {
        return Break(value);
    }
    let mut call = NewCall::new(cache, context, *origin, *types, purpose);
    call.audit_if(is_audited);
    call.push(name.as_str(), write);
    Continue(call)
}

/// The right to look in the local tier.
#[derive(Clone, Copy)]
pub(super) struct Peek<'a> {
    engine: &'a Engine,
    origin: &'a Origin,
    types: &'static Types,
}

impl<'a> Peek<'a> {
    #[inline(always)]
    pub fn in_context(
        cache: &'a Handle,
        context: Option<&Arc<Context>>,
        origin: &'a Origin,
        types: &'static Types,
    ) -> Option<Self> {
        let is_plain = origin.uses_cache() && context.is_none_or(|context| context.is_plain());
        Self::new(&cache.engine, cache.space.is_root(), origin, types).filter(|_| is_plain)
    }

    /// `is_root` says that the call is outside all partitions.
    #[inline(always)]
    fn new(
        engine: &'a Engine,
        is_root: bool,
        origin: &'a Origin,
        types: &'static Types,
    ) -> Option<Self> {
        let lacks_partition = engine.is_partitioned() && is_root && !origin.is_shared;
        // A queued sweep has yet to remove the embedded store's entries.
        let is_behind = engine.properties.is_embedded && engine.invalidator.backlog().queued() > 0;
        (!lacks_partition && !is_behind).then_some(Self { engine, origin, types })
    }

    /// `None` inside is a cached `None`.
    #[inline(always)]
    pub fn read_name(self, name: &str) -> Option<Option<Shared>> {
        let mut found = Found::Unknown;
        let value = self.read(self.engine.tier.address(name), &mut found);
        (value.is_some() || found == Found::None).then_some(value)
    }

    #[inline(always)]
    fn read(self, address: Address<'_>, found: &mut Found) -> Option<Shared> {
        let Self { engine, origin, types } = self;
        *found = Found::Nothing;
        let hit = engine.tier.read(address, engine.reader(origin, types))?;
        if engine.hot_keys.is_sampled(hit.number) {
            sample(engine, address.stem, address.number);
        }
        if tracing::event_enabled!(tracing::Level::DEBUG) {
            trace(engine, origin.template, hit.loaded_at);
        }
        *found = Found::None;
        hit.value.map(|value| types.value.adopt(value, hit.value_type))
    }
}

#[cold]
fn sample(engine: &Engine, stem: &[u8], number: Option<u64>) {
    let address = Address { stem, number };
    engine.hot_keys.sample(&address.name(engine.root.namespace()));
}

#[cold]
fn trace(engine: &Engine, template: &Template, loaded_at: Millis) {
    let age_ms = millis(engine.clock.now()).saturating_sub(loaded_at);
    tracing::debug!(template = template.text, outcome = "local_hit", age_ms, "cache call");
}
