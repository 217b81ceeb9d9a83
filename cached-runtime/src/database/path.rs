//! The way from an argument to the value inside its wrappers, as a type.
//!
//! A path is followed only if it may end in a database handle, and `DerefMut` runs only on the way
//! to a method that asks one.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{TryLockError, TryLockResult};

use super::state::HandleState;

/// A borrow of a value. Diesel can be asked only through an exclusive one.
pub enum Access<'a, T: ?Sized> {
    /// `&T`
    Shared(&'a T),
    /// `&mut T`
    Exclusive(&'a mut T),
}

/// `None` if the value could not be asked.
pub(super) type Answer = Option<HandleState>;

impl<'a, T: ?Sized> Access<'a, T> {
    /// The empty path.
    pub fn start_path(&self) -> PathProbe<Root<T>> {
        PathProbe(PhantomData)
    }

    pub(super) fn into_shared(self) -> &'a T {
        match self {
            Self::Shared(value) => value,
            Self::Exclusive(value) => value,
        }
    }
}

/// Stands for a path in method lookup.
pub struct PathProbe<P>(pub(super) PhantomData<fn() -> P>);

pub trait Path {
    type Root: ?Sized;
    type Target: ?Sized;
    /// Whether it ends in a method that asks the handle.
    const HAS_METHOD: bool;
    /// Whether that method is [`DatabaseHandle`](super::DatabaseHandle)'s.
    const HAS_OWN_METHOD: bool;
    const HAS_LOCK: bool;

    /// Passes the target to `ask`, unless there is an answer on the way.
    fn follow(
        root: Access<'_, Self::Root>,
        ask: impl FnOnce(Access<'_, Self::Target>) -> Answer,
    ) -> Answer;
}

pub struct Root<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Path for Root<T> {
    type Root = T;
    type Target = T;
    const HAS_METHOD: bool = false;
    const HAS_OWN_METHOD: bool = false;
    const HAS_LOCK: bool = false;

    #[inline]
    fn follow(root: Access<'_, T>, ask: impl FnOnce(Access<'_, T>) -> Answer) -> Answer {
        ask(root)
    }
}

/// The path `P`, followed by the segment `S`.
pub struct Extended<P, S>(PhantomData<(P, S)>);

/// One part of a path, from a value of type `T`.
pub trait Segment<T: ?Sized> {
    type Target: ?Sized;
    const IS_METHOD: bool = false;
    const IS_OWN_METHOD: bool = false;
    const IS_LOCK: bool = false;

    fn follow(value: Access<'_, T>, ask: impl FnOnce(Access<'_, Self::Target>) -> Answer)
    -> Answer;
}

impl<P: Path, S: Segment<P::Target>> Path for Extended<P, S> {
    type Root = P::Root;
    type Target = S::Target;
    const HAS_METHOD: bool = P::HAS_METHOD || S::IS_METHOD;
    const HAS_OWN_METHOD: bool = P::HAS_OWN_METHOD || S::IS_OWN_METHOD;
    const HAS_LOCK: bool = P::HAS_LOCK || S::IS_LOCK;

    #[inline]
    fn follow(
        root: Access<'_, P::Root>,
        ask: impl FnOnce(Access<'_, S::Target>) -> Answer,
    ) -> Answer {
        P::follow(root, |value| S::follow(value, ask))
    }
}

pub struct ThroughDeref;

impl<T: Deref + ?Sized> Segment<T> for ThroughDeref {
    type Target = T::Target;

    #[inline]
    fn follow(value: Access<'_, T>, ask: impl FnOnce(Access<'_, T::Target>) -> Answer) -> Answer {
        ask(Access::Shared(&**value.into_shared()))
    }
}

pub struct ThroughDerefMut;

impl<T: DerefMut + ?Sized> Segment<T> for ThroughDerefMut {
    type Target = T::Target;

    #[inline]
    fn follow(value: Access<'_, T>, ask: impl FnOnce(Access<'_, T::Target>) -> Answer) -> Answer {
        ask(match value {
            Access::Shared(value) => Access::Shared(&**value),
            Access::Exclusive(value) => Access::Exclusive(&mut **value),
        })
    }
}

/// Into an `Option` or a lock. It never waits for a lock, since the caller may hold it.
pub struct ThroughContainer;

impl<T> Segment<Option<T>> for ThroughContainer {
    type Target = T;

    #[inline]
    fn follow(value: Access<'_, Option<T>>, ask: impl FnOnce(Access<'_, T>) -> Answer) -> Answer {
        let inner = match value {
            Access::Shared(value) => value.as_ref().map(Access::Shared),
            Access::Exclusive(value) => value.as_mut().map(Access::Exclusive),
        };
        inner.map_or(Some(HandleState::Idle), ask)
    }
}

fn ignore_poison<G>(result: TryLockResult<G>) -> Option<G> {
    match result {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

macro_rules! impl_segment_for_locks {
    ($($lock:ty => |$value:ident| $access:expr;)+) => {$(
        impl<T: ?Sized> Segment<$lock> for ThroughContainer {
            type Target = T;
            const IS_LOCK: bool = true;

            fn follow(value: Access<'_, $lock>, ask: impl FnOnce(Access<'_, T>) -> Answer) -> Answer {
                let $value = value.into_shared();
                ask($access)
            }
        }
    )+};
}

impl_segment_for_locks! {
    RefCell<T> => |cell| Access::Exclusive(&mut *cell.try_borrow_mut().ok()?);
    std::sync::Mutex<T> => |lock| Access::Exclusive(&mut *ignore_poison(lock.try_lock())?);
    tokio::sync::Mutex<T> => |lock| Access::Exclusive(&mut *lock.try_lock().ok()?);
    parking_lot::Mutex<T> => |lock| Access::Exclusive(&mut *lock.try_lock()?);
    std::sync::RwLock<T> => |lock| Access::Shared(&*ignore_poison(lock.try_read())?);
    tokio::sync::RwLock<T> => |lock| Access::Shared(&*lock.try_read().ok()?);
    parking_lot::RwLock<T> => |lock| Access::Shared(&*lock.try_read()?);
}
