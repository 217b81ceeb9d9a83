//! Tells `Result` and `Option` by type, so that aliases work.
//!
//! Method lookup on `&&&&Probe` tries the impls with the most references first. They have no
//! bounds: a failed bound would fall to the next impl, and an `Err` would be cached as a value.

use std::marker::PhantomData;
use std::sync::Arc;

use super::errors::Errors;
use super::probe::{Equal, Probe};
use crate::codec::{Cacheable, NoCodec, Serde, SerdeInArc, Shared, Types, Value};
use crate::engine::{Load, Loaded, Outcome, Outcomes, ReadyOrBoxed};

/// How a return type is taken apart and put together.
pub trait Returns: Copy {
    /// The return type.
    type Whole;
    /// What is inside `Ok` and `Some`.
    type Value;
    /// What is inside `Err`.
    type Error;
    /// How the value is kept.
    type Coding;
    /// Whether there is an `Option`.
    const OPTIONAL: bool;

    /// Takes it apart.
    fn split(self, whole: Self::Whole) -> Result<Option<Self::Value>, Self::Error>;

    /// The value, for a writer's `return` placeholders.
    fn value(self, whole: &Self::Whole) -> Option<&Self::Value>;

    /// The error, for a writer's `rejected`.
    fn error(self, whole: &Self::Whole) -> Option<&Self::Error>;

    /// Puts it together. `None` comes only with an `Option`.
    fn join(parts: Result<Option<Self::Value>, Self::Error>) -> Self::Whole;

    /// For asking what the value's type can do.
    fn value_probe(self) -> Probe<Self::Value> {
        Probe::new()
    }

    /// For asking what the error's type can do.
    fn error_probe(self) -> Probe<Self::Error> {
        Probe::new()
    }

    /// What the engine knows of the type.
    #[inline]
    fn types(self) -> &'static Types
    where
        Self::Value: Cacheable<Self::Coding>,
    {
        const { &Types::new(Self::Value::VALUE_TYPE, Self::OPTIONAL) }
    }

    /// Makes the result of a hit in the local tier.
    #[inline(always)]
    fn hit(self, value: Option<Shared>) -> Self::Whole
    where
        Self::Value: Cacheable<Self::Coding>,
    {
        Self::join(Ok(value.map(Self::Value::from_shared)))
    }

    /// Makes the result of a call.
    #[inline(never)]
    fn assemble(
        self,
        errors: Errors<Self::Error>,
        outcomes: Result<Outcomes, Self::Error>,
    ) -> Self::Whole
    where
        Self::Value: Cacheable<Self::Coding>,
    {
        Self::join(
            outcomes
                .and_then(|mut outcomes| errors.unpack(outcomes.pop().unwrap_or(Outcome::Absent))),
        )
    }

    /// Encodes the loaded value now, so that the future holds nothing of the caller's.
    #[inline(never)]
    fn store(
        self,
        mut load: Load,
        value: Option<Self::Value>,
        equal: Equal<Self::Value>,
        options: &mut dyn FnMut(&mut Loaded, &Self::Value),
    ) -> ReadyOrBoxed<Outcomes>
    where
        Self::Value: Cacheable<Self::Coding>,
    {
        let described = load.describe::<Self::Coding, _>(value, equal, options);
        load.finish_one(described)
    }
}

impl Load {
    pub(crate) fn describe<C, V: Cacheable<C>>(
        &mut self,
        value: Option<V>,
        equal: Equal<V>,
        options: &mut dyn FnMut(&mut Loaded, &V),
    ) -> Loaded {
        let mut described = self.loaded();
        if let Some(value) = value {
            options(&mut described, &value);
            self.add_value(&mut described, Box::new(value), move |value, codec| {
                (**value).get::<V>().expect("it is given the same value").encode(codec, equal)
            });
        }
        described
    }
}

macro_rules! return_types {
    ($($name:ident<$($generic:ident),+> via $probe:ident for [$($rank:tt)*] $whole:ty, $error:ty, $optional:literal {
        split: $split:expr, value: $value:expr, error: $get_error:expr, join: $join:expr,
    })+) => {$(
        #[doc = concat!("`", stringify!($whole), "`")]
        pub struct $name<$($generic),+>(PhantomData<fn() -> $whole>);

        impl<$($generic),+> $name<$($generic),+> {
            pub(crate) const fn new() -> Self {
                Self(PhantomData)
            }
        }

        impl<$($generic),+> Clone for $name<$($generic),+> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($generic),+> Copy for $name<$($generic),+> {}

        impl<$($generic),+> Returns for $name<$($generic),+> {
            type Whole = $whole;
            type Value = V;
            type Error = $error;
            type Coding = Serde;
            const OPTIONAL: bool = $optional;

            #[inline]
            fn split(self, whole: $whole) -> Result<Option<V>, $error> {
                $split(whole)
            }

            fn value(self, whole: &$whole) -> Option<&V> {
                let value: fn(&$whole) -> Option<&V> = $value;
                value(whole)
            }

            fn error(self, whole: &$whole) -> Option<&$error> {
                let get_error: fn(&$whole) -> Option<&$error> = $get_error;
                get_error(whole)
            }

            #[inline]
            fn join(parts: Result<Option<V>, $error>) -> $whole {
                $join(parts)
            }
        }

        #[doc = concat!("Selects [`", stringify!($name), "`].")]
        pub trait $probe<$($generic),+> {
            /// How the probed type is taken apart.
            fn cached_returns(self) -> $name<$($generic),+>;
        }

        impl<$($generic),+> $probe<$($generic),+> for $($rank)* Probe<$whole> {
            #[inline]
            fn cached_returns(self) -> $name<$($generic),+> {
                $name::new()
            }
        }
    )+};
}

return_types! {
    FallibleMaybe<V, E> via IsFallibleMaybe for [& & & &] Result<Option<V>, E>, E, true {
        split: |whole| whole,
        value: |whole| whole.as_ref().ok()?.as_ref(),
        error: |whole| whole.as_ref().err(),
        join: |parts| parts,
    }
    Fallible<V, E> via IsFallible for [& & &] Result<V, E>, E, false {
        split: |whole| Result::map(whole, Some),
        value: |whole| whole.as_ref().ok(),
        error: |whole| whole.as_ref().err(),
        join: |parts| Result::map(parts, present),
    }
    Maybe<V> via IsMaybe for [& &] Option<V>, !, true {
        split: Ok,
        value: Option::as_ref,
        error: |_| None,
        join: |Ok(value): Result<_, !>| value,
    }
    Plain<V> via IsPlain for [&] V, !, false {
        split: |whole| Ok(Some(whole)),
        value: |whole| Some(whole),
        error: |_| None,
        join: |Ok(value): Result<_, !>| present(value),
    }
}

/// A return type whose value is kept in the way `C`.
pub struct Coded<S, C>(S, PhantomData<C>);

impl<S: Copy, C> Clone for Coded<S, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Copy, C> Copy for Coded<S, C> {}

/// For `codec = none`.
pub fn unencoded<S>(returns: S) -> Coded<S, NoCodec> {
    Coded(returns, PhantomData)
}

/// Selects the way to keep a value that has serde.
pub trait IsCoded<C>: Sized {
    /// The return type, with its value kept in that way.
    #[inline]
    fn cached_coding<S>(self, returns: S) -> Coded<S, C> {
        Coded(returns, PhantomData)
    }
}

impl<T: Clone + Send + Sync + 'static> IsCoded<SerdeInArc> for &&Probe<Arc<T>> where Arc<T>: Value {}

impl<V> IsCoded<Serde> for &Probe<V> {}

impl<S: Returns, C> Returns for Coded<S, C> {
    type Whole = S::Whole;
    type Value = S::Value;
    type Error = S::Error;
    type Coding = C;
    const OPTIONAL: bool = S::OPTIONAL;

    fn split(self, whole: S::Whole) -> Result<Option<S::Value>, S::Error> {
        self.0.split(whole)
    }

    fn value(self, whole: &S::Whole) -> Option<&S::Value> {
        self.0.value(whole)
    }

    fn error(self, whole: &S::Whole) -> Option<&S::Error> {
        self.0.error(whole)
    }

    #[inline]
    fn join(parts: Result<Option<S::Value>, S::Error>) -> S::Whole {
        S::join(parts)
    }
}

#[inline]
fn present<V>(value: Option<V>) -> V {
    value.expect("only a function with an `Option` is answered with `None`")
}

/// A return type with an `Err`.
#[diagnostic::on_unimplemented(
    message = "this option is about `Err`, and the function does not return a `Result`",
    label = "remove this option"
)]
pub trait HasError {}
#[diagnostic::do_not_recommend]
impl<V, E> HasError for Fallible<V, E> {}
#[diagnostic::do_not_recommend]
impl<V, E> HasError for FallibleMaybe<V, E> {}
#[diagnostic::do_not_recommend]
impl<S: HasError, C> HasError for Coded<S, C> {}

/// A return type with a `None`.
#[diagnostic::on_unimplemented(
    message = "`bloom` answers with `None`, and the function does not return an `Option`",
    label = "remove this option, or return `Option<T>` or `Result<Option<T>, E>`"
)]
pub trait HasNone {}
#[diagnostic::do_not_recommend]
impl<V> HasNone for Maybe<V> {}
#[diagnostic::do_not_recommend]
impl<V, E> HasNone for FallibleMaybe<V, E> {}
#[diagnostic::do_not_recommend]
impl<S: HasNone, C> HasNone for Coded<S, C> {}

/// A return type without a `None`.
#[diagnostic::on_unimplemented(
    message = "a `batch` function returns its map without an `Option` around it",
    label = "return an empty map in place of `None`"
)]
pub trait LacksNone {}
#[diagnostic::do_not_recommend]
impl<V> LacksNone for Plain<V> {}
#[diagnostic::do_not_recommend]
impl<V, E> LacksNone for Fallible<V, E> {}
#[diagnostic::do_not_recommend]
impl<S: LacksNone, C> LacksNone for Coded<S, C> {}

/// Checks `batch`.
pub fn needs_no_none(_: impl LacksNone) {}

/// Checks an option that is about `Err`.
pub fn needs_error(_: impl HasError) {}

/// Checks `bloom`.
pub fn needs_none(_: impl HasNone) {}
