//! How the handles of each crate are asked whether a transaction is open.

use super::path::{Access, Answer, Segment};
use super::state::{DatabaseHandle, HandleState};

/// Declares the last segment of a path, which asks a `T` that has the bound.
#[cfg(any(feature = "sqlx", feature = "diesel"))]
macro_rules! declare_method {
    ($name:ident$(<$lifetime:lifetime>)? for T: [$($bound:tt)+], |$value:ident| $answer:expr) => {
        pub struct $name;

        impl<$($lifetime,)? T: $($bound)+> Segment<T> for $name {
            type Target = ();
            const IS_METHOD: bool = true;

            #[inline]
            fn follow($value: Access<'_, T>, _: impl FnOnce(Access<'_, ()>) -> Answer) -> Answer {
                $answer
            }
        }
    };
}

pub struct AskHandle;

impl<T: DatabaseHandle + ?Sized> Segment<T> for AskHandle {
    type Target = ();
    const IS_METHOD: bool = true;
    const IS_OWN_METHOD: bool = true;

    #[inline]
    fn follow(value: Access<'_, T>, _: impl FnOnce(Access<'_, ()>) -> Answer) -> Answer {
        Some(HandleState::from_answer(value.into_shared().is_in_transaction()))
    }
}

#[cfg(feature = "sqlx")]
pub(super) mod sqlx {
    use sqlx::pool::PoolConnection;
    use sqlx::{Acquire, Connection, Database, Executor, Pool};

    use super::super::cast::ask_if_type_is;
    use super::{Access, Answer, HandleState, Segment};

    declare_method!(AskConnection for T: [Connection], |value| {
        Some(HandleState::from_answer(value.into_shared().is_in_transaction()))
    });

    declare_method!(AskExecutor<'c> for T: [Executor<'c>], |value| {
        ask_reference::<T::Database, T>(value.into_shared())
    });

    declare_method!(AskAcquire<'c> for T: [Acquire<'c>], |value| {
        ask_reference::<T::Database, T>(value.into_shared())
    });

    /// A `Transaction` is left to its name.
    #[inline]
    fn ask_reference<DB: Database, T>(value: &T) -> Answer {
        ask_if_type_is::<T, &Pool<DB>>(value, |_| false)
            .or_else(|| {
                ask_if_type_is::<T, &mut DB::Connection>(value, |connection| {
                    connection.is_in_transaction()
                })
            })
            .or_else(|| {
                ask_if_type_is::<T, &mut PoolConnection<DB>>(value, |connection| {
                    connection.is_in_transaction()
                })
            })
            .map(HandleState::from_answer)
    }
}

#[cfg(feature = "diesel")]
pub(super) mod diesel {
    use diesel::connection::TransactionManagerStatus;

    use super::super::state::DatabaseCrate;
    use super::{Access, Answer, HandleState, Segment};

    declare_method!(AskConnection for T: [diesel::Connection], |value| {
        use diesel::connection::TransactionManager;
        ask_status(value, DatabaseCrate::Diesel, T::TransactionManager::transaction_manager_status_mut)
    });

    #[cfg(feature = "diesel-async")]
    declare_method!(AskAsyncConnection for T: [diesel_async::AsyncConnection], |value| {
        use diesel_async::TransactionManager;
        ask_status(value, DatabaseCrate::DieselAsync, T::TransactionManager::transaction_manager_status_mut)
    });

    /// A transaction manager that is in an error state may have left a transaction open.
    #[inline]
    fn ask_status<T>(
        connection: Access<'_, T>,
        database_crate: DatabaseCrate,
        get_status: impl FnOnce(&mut T) -> &mut TransactionManagerStatus,
    ) -> Answer {
        let Access::Exclusive(connection) = connection else {
            return Some(HandleState::Unchecked(database_crate));
        };
        let is_idle = matches!(get_status(connection).transaction_depth(), Ok(None));
        Some(HandleState::from_answer(!is_idle))
    }
}

/// For the handles that are one type each, and that generic code knows by no useful bound.
#[inline]
pub(super) fn ask_by_type<T: ?Sized>(value: Access<'_, T>) -> Answer {
    let value = value.into_shared();
    let methods: [fn(&T) -> Option<bool>; _] = [
        #[cfg(feature = "rusqlite")]
        |value| {
            use super::cast::ask_if_type_is;
            use rusqlite::Connection;
            ask_if_type_is::<T, Connection>(value, Connection::is_autocommit)
                .or_else(|| ask_if_type_is::<T, &Connection>(value, |db| db.is_autocommit()))
                .or_else(|| ask_if_type_is::<T, &mut Connection>(value, |db| db.is_autocommit()))
                .map(|is_autocommit| !is_autocommit)
        },
        #[cfg(feature = "sea-orm")]
        |value| {
            use super::cast::ask_if_type_is;
            use sea_orm::DatabaseExecutor;
            fn is_transaction(executor: &DatabaseExecutor<'_>) -> bool {
                !matches!(executor, DatabaseExecutor::Connection(_))
            }
            ask_if_type_is::<T, DatabaseExecutor<'_>>(value, is_transaction).or_else(|| {
                ask_if_type_is::<T, &DatabaseExecutor<'_>>(value, |db| is_transaction(db))
            })
        },
    ];
    methods.iter().find_map(|method| method(value)).map(HandleState::from_answer)
}
