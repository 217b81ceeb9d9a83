//! Asks a type what it can do, by method lookup.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::codec::Equal;
use crate::codec::{Weigher, compare_by_debug, compare_declared_fields};

/// Stands for a type in method lookup.
pub struct Probe<T>(PhantomData<fn() -> T>);

impl<T> Probe<T> {
    /// A probe of `T`.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    /// Gives a closure of an option its argument's type.
    pub fn apply<R>(&self, value: &T, closure: impl FnOnce(&T) -> R) -> R {
        closure(value)
    }

    /// Gives the closure of `weigher` its argument's type.
    pub fn create_weigher(&self, closure: impl Fn(&T) -> usize + Send + Sync + 'static) -> Weigher
    where
        T: 'static,
    {
        Weigher::new(closure)
    }
}

/// Selects how a type is compared.
pub trait IsComparable<V> {
    /// By `PartialEq`, or else by its declared fields and, if it has that, by `Debug`.
    fn cached_equal(self) -> Equal<V>;
}

impl<V: PartialEq> IsComparable<V> for &&&&Probe<V> {
    fn cached_equal(self) -> Equal<V> {
        Some(|value, copy, _| value == copy)
    }
}

impl<V: std::fmt::Debug + Serialize + DeserializeOwned> IsComparable<V> for &&&Probe<V> {
    fn cached_equal(self) -> Equal<V> {
        Some(compare_by_debug)
    }
}

impl<V: Serialize + DeserializeOwned> IsComparable<V> for &&Probe<V> {
    fn cached_equal(self) -> Equal<V> {
        Some(compare_declared_fields)
    }
}

/// For a type that cannot be cached, so that the compiler reports only that.
impl<V> IsComparable<V> for &Probe<V> {
    fn cached_equal(self) -> Equal<V> {
        None
    }
}
