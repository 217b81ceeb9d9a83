//! The ways to keep a value: through serde, or as it is under `codec = none`.

use std::any::TypeId;
use std::sync::Arc;

use super::erased::{Boxed, Encoded, Equal, RoundTrip, Shared, Value, ValueType, encode};
use super::footprint::footprint;
use super::format::Codec;

/// Through a codec.
pub struct Serde;

/// The same for an `Arc`, which the process can hold without another around it.
pub struct SerdeInArc;

/// As it is, in the process.
pub struct NoCodec;

/// A value that can be kept in the way `C`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "the value of this type",
    note = "a cached value is `Serialize + DeserializeOwned + Clone + Send + Sync + 'static`; `Arc<T>` stands in for `Clone`",
    note = "with `codec = none` it stays in the process, and needs no serde"
)]
pub trait Cacheable<C>: Clone + Send + Sync + 'static {
    /// What the engine knows of it.
    const VALUE_TYPE: &'static ValueType;

    /// Its bytes, and the copy that hits get.
    fn encode(&self, codec: Codec, equal: Equal<Self>) -> Encoded;

    /// Takes it from what [`ValueType::share`] has made.
    #[inline]
    fn from_shared(shared: Shared) -> Self {
        shared.downcast_ref::<Self>().expect(SAME_TYPE).clone()
    }
}

const SAME_TYPE: &str = "the engine answers with the caller's own type";

fn typed<V: 'static>(value: &Boxed) -> &V {
    (**value).get().expect(SAME_TYPE)
}

fn unshare<C, V: Cacheable<C>>(shared: Shared) -> Boxed {
    Box::new(V::from_shared(shared))
}

fn copy<T: Clone + Send + Sync + 'static>(shared: &Shared) -> Shared {
    Arc::new(shared.downcast_ref::<T>().expect(SAME_TYPE).clone())
}

const fn held_as_it_is<V: Clone + Send + Sync + 'static>() -> ValueType {
    let share = |value: &Boxed| Arc::new(typed::<V>(value).clone()) as Shared;
    ValueType::without_serde(TypeId::of::<V>(), share, unshare::<NoCodec, V>, copy::<V>)
}

#[diagnostic::do_not_recommend]
impl<V: Value> Cacheable<Serde> for V {
    const VALUE_TYPE: &'static ValueType =
        &held_as_it_is::<V>().with_serde::<V>(|value| footprint(typed::<V>(value)));

    fn encode(&self, codec: Codec, equal: Equal<V>) -> Encoded {
        encode(self, codec, equal)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Cacheable<SerdeInArc> for Arc<T>
where
    Self: Value,
{
    const VALUE_TYPE: &'static ValueType = &{
        let share = |value: &Boxed| typed::<Self>(value).clone() as Shared;
        let plain = ValueType::without_serde(
            TypeId::of::<Self>(),
            share,
            unshare::<SerdeInArc, Self>,
            copy::<T>,
        );
        let footprint =
            |value: &Boxed| footprint(typed::<Self>(value)).map(|size| size.without_holder());
        ValueType { is_arc: true, ..plain.with_serde::<Self>(footprint) }
    };

    fn encode(&self, codec: Codec, equal: Equal<Self>) -> Encoded {
        encode(self, codec, equal)
    }

    #[inline]
    fn from_shared(shared: Shared) -> Self {
        shared.downcast().expect(SAME_TYPE)
    }
}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> Cacheable<NoCodec> for V {
    const VALUE_TYPE: &'static ValueType = &held_as_it_is::<V>();

    fn encode(&self, _: Codec, _: Equal<V>) -> Encoded {
        let decoded = Box::new(self.clone());
        Encoded {
            outcome: Ok(RoundTrip {
                bytes: Vec::new(),
                packing: None,
                unpacked_size: 0,
                decoded,
                is_none: false,
                shape: 0,
            }),
        }
    }
}
