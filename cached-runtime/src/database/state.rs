//! What is known about the transaction of an argument.

/// A connection, or a type that may hold one, which knows whether a transaction is open.
///
/// Implement it for a type of your own that cached functions and writers take. A cached function
/// that is given an open transaction runs its body, and neither reads nor fills the cache. It is
/// found through references, smart pointers, `Option` and locks. A generic parameter needs it as
/// a bound.
///
/// ```
/// # struct Pool; struct Transaction;
/// enum Db<'a> {
///     Pool(&'a Pool),
///     Transaction(&'a mut Transaction),
/// }
///
/// impl cached_runtime::DatabaseHandle for Db<'_> {
///     fn is_in_transaction(&self) -> bool {
///         matches!(self, Self::Transaction(_))
///     }
/// }
/// ```
pub trait DatabaseHandle {
    /// Whether a statement that runs on this handle now is part of a transaction that commits later.
    fn is_in_transaction(&self) -> bool;
}

/// The state of a function's arguments is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HandleState {
    /// A pool, `None`, a connection in no transaction, or a value that is no database handle.
    Idle,
    /// A value that may hold a connection, and has no interface to ask.
    Opaque,
    /// A [`DatabaseHandle`] behind a lock that is held.
    Locked,
    /// A connection that could not be asked, although its crate has an interface for that.
    Unchecked(DatabaseCrate),
    /// A transaction is open.
    InTransaction,
}

/// A crate whose connections can be asked, with the feature of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DatabaseCrate {
    Diesel,
    DieselAsync,
    Rusqlite,
    SeaOrm,
    Sqlx,
}

impl HandleState {
    pub(super) fn from_answer(is_in_transaction: bool) -> Self {
        if is_in_transaction { Self::InTransaction } else { Self::Idle }
    }

    /// Whether a read through it may see an old snapshot, or rows that are later rolled back.
    #[inline]
    pub(crate) fn prevents_caching(self) -> bool {
        matches!(self, Self::Locked | Self::Unchecked(_) | Self::InTransaction)
    }
}

impl DatabaseCrate {
    /// The name of its feature, and whether that is enabled.
    pub(crate) fn get_feature(self) -> (&'static str, bool) {
        match self {
            Self::Diesel => ("diesel", cfg!(feature = "diesel")),
            Self::DieselAsync => ("diesel-async", cfg!(feature = "diesel-async")),
            Self::Rusqlite => ("rusqlite", cfg!(feature = "rusqlite")),
            Self::SeaOrm => ("sea-orm", cfg!(feature = "sea-orm")),
            Self::Sqlx => ("sqlx", cfg!(feature = "sqlx")),
        }
    }
}
