//! Values without their types, so that the engine is compiled once and not once per function.

use std::any::{Any, TypeId};
use std::mem::discriminant;
use std::sync::Arc;

use serde::Serialize;
use serde::de::{DeserializeOwned, value};

use super::footprint::Footprint;
use super::format::{Codec, Packing};
use super::shape_cache::ShapeCache;
use super::summary::Summary;
use super::unstorable::Unstorable;

/// What a value without serde counts as, since its size cannot be known.
pub(crate) const ASSUMED_SIZE: usize = 1024;

/// What a cache can hold: `Serialize + DeserializeOwned + Clone + Send + Sync + 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "the value of this type",
    note = "a cached value is `Serialize + DeserializeOwned + Clone + Send + Sync + 'static`; `Arc<T>` stands in for `Clone`"
)]
pub trait Value: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Value for T {}

/// A value or an error that can be handed to several callers.
pub trait Erased: Any + Send + Sync {
    /// `Clone`, behind a box.
    fn duplicate(&self) -> Boxed;
}

/// An owned [`Erased`].
pub type Boxed = Box<dyn Erased>;

impl<T: Any + Clone + Send + Sync> Erased for T {
    fn duplicate(&self) -> Boxed {
        Box::new(self.clone())
    }
}

impl dyn Erased {
    pub(crate) fn type_of(&self) -> TypeId {
        (self as &dyn Any).type_id()
    }

    #[inline]
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    pub(crate) fn take<T: Any>(self: Box<Self>) -> T {
        *(self as Box<dyn Any>).downcast().expect("the engine answers with the caller's own type")
    }
}

/// Takes the shape that the bytes were stored with, if they have one.
type Decode = fn(Codec, &[u8], Option<u64>) -> Option<Boxed>;

/// A value as the process holds it for its hits.
pub type Shared = Arc<dyn Any + Send + Sync>;

/// What the engine can do with the values of one type.
pub struct ValueType {
    pub(crate) id: TypeId,
    /// Whether the value is an `Arc` that is held as itself.
    pub(super) is_arc: bool,
    /// Clones it.
    pub(crate) share: fn(&Boxed) -> Shared,
    pub(crate) unshare: fn(Shared) -> Boxed,
    /// For another thread: a clone with a reference count of its own.
    pub(crate) copy: fn(&Shared) -> Shared,
    pub(crate) footprint: fn(&Boxed) -> Result<Footprint, Unstorable>,
    /// `None` for a value that stays in its process.
    pub(crate) decode: Option<Decode>,
    /// Its bytes, if they are no more than so many.
    pub(crate) write: fn(&Boxed, Codec, usize) -> Option<Vec<u8>>,
    pub(crate) summary: fn(&Boxed, bool) -> Option<Summary>,
    /// The value's own `None`, where generic code hides an `Option` inside it.
    pub(crate) inner_none: fn() -> Option<Boxed>,
}

impl ValueType {
    pub(super) const fn without_serde(
        id: TypeId,
        share: fn(&Boxed) -> Shared,
        unshare: fn(Shared) -> Boxed,
        copy: fn(&Shared) -> Shared,
    ) -> Self {
        Self {
            id,
            is_arc: false,
            share,
            unshare,
            copy,
            footprint: |_| Ok(Footprint::assumed(ASSUMED_SIZE)),
            decode: None,
            write: |_, _, _| None,
            summary: |_, _| None,
            inner_none: || None,
        }
    }

    pub(super) const fn with_serde<V: Value>(
        self,
        footprint: fn(&Boxed) -> Result<Footprint, Unstorable>,
    ) -> Self {
        Self {
            footprint,
            decode: Some(decode::<V>),
            write: |value, codec, limit| codec.write_up_to(limit, (**value).get::<V>()?),
            summary: |value, is_positional| {
                Summary::from_value((**value).get::<V>()?, is_positional).ok()
            },
            inner_none: inner_none::<V>,
            ..self
        }
    }

    /// Takes a value of this type that may be held in another way.
    #[inline(always)]
    pub(crate) fn adopt(&self, value: Shared, other: &Self) -> Shared {
        if self.is_arc == other.is_arc { value } else { (self.share)(&(other.unshare)(value)) }
    }

    /// Reads a value of any type, as it would be read from a server.
    pub(crate) fn convert(&self, value: Shared, other: &Self, codec: Codec) -> Option<Boxed> {
        let value = (other.unshare)(value);
        if self.is(other) {
            return Some(value);
        }
        let shape = (other.summary)(&value, codec.is_positional())?.shape;
        self.decode?(codec, &(other.write)(&value, codec, usize::MAX)?, Some(shape))
    }

    /// One type can have several of these, which hold its values in different ways.
    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.id == other.id
    }
}

/// What the engine needs to know about a function's return type.
#[derive(Clone, Copy)]
pub struct Types {
    pub(crate) value: &'static ValueType,
    /// Whether the function has an `Option` around the value.
    pub(crate) optional: bool,
    /// The error's type, if callers can share it.
    pub(crate) error: Option<TypeId>,
    pub(crate) decode_error: Option<Decode>,
}

impl Types {
    pub(crate) const fn new(value: &'static ValueType, optional: bool) -> Self {
        Self { value, optional, error: None, decode_error: None }
    }

    pub(crate) fn stays_in_process(&self) -> bool {
        self.value.decode.is_none()
    }

    pub(crate) fn decode_errors<E: Value>(&mut self) {
        self.decode_error = Some(decode::<E>);
    }
}

/// The pairs of a type and a stored shape that decode to values of that same shape.
static MATCHING_SHAPES: ShapeCache = ShapeCache::new();

fn decode<V: Value>(codec: Codec, bytes: &[u8], shape: Option<u64>) -> Option<Boxed> {
    let value = codec.read::<V>(bytes)?;
    let has_shape =
        || Summary::from_value(&value, codec.is_positional()).ok().map(|own| own.shape) == shape;
    shape
        .is_none_or(|shape| MATCHING_SHAPES.passes(TypeId::of::<V>(), shape, &has_shape))
        .then(|| Box::new(value) as Boxed)
}

fn inner_none<V: Value>() -> Option<Boxed> {
    let none = V::deserialize(value::UnitDeserializer::<value::Error>::new()).ok()?;
    Summary::from_value(&none, false).ok()?.is_none.then(|| Box::new(none) as Boxed)
}

/// A value's bytes, shown to come back as the value.
pub struct Encoded {
    pub(crate) outcome: Result<RoundTrip, Unstorable>,
}

pub(crate) struct RoundTrip {
    pub bytes: Vec<u8>,
    /// Set once the bytes have been packed.
    pub packing: Option<Packing>,
    pub unpacked_size: usize,
    /// What the bytes decode to, which is what every hit returns on every store.
    pub decoded: Boxed,
    pub is_none: bool,
    pub shape: u64,
}

/// Compares a value, whose summary it is given too, with its decoded copy.
pub type Equal<V> = Option<fn(&V, &V, &Summary) -> bool>;

/// Encodes `value` and decodes it again.
pub fn encode<V: Value>(value: &V, codec: Codec, equal: Equal<V>) -> Encoded {
    let round_trip = || {
        let summary = &Summary::from_value(value, codec.is_positional())?;
        let Summary { digest, shape, is_none, .. } = *summary;
        let bytes = codec.write_up_to(usize::MAX, value).ok_or(Unstorable::Unencodable)?;
        let decoded: V = codec.read(&bytes).ok_or(Unstorable::Unfaithful)?;
        // Two variants of an untagged enum can look the same to a serializer.
        let is_faithful = discriminant(value) == discriminant(&decoded)
            && Summary::from_value(&decoded, codec.is_positional())
                .is_ok_and(|copy| copy.digest == digest)
            && equal.is_none_or(|equal| equal(value, &decoded, summary));
        if !is_faithful {
            return Err(Unstorable::Unfaithful);
        }
        Ok(RoundTrip {
            unpacked_size: bytes.len(),
            bytes,
            packing: None,
            decoded: Box::new(decoded),
            is_none,
            shape,
        })
    };
    Encoded { outcome: round_trip() }
}
