//! The connections and transactions of real database crates, on both stores.
//!
//! CI runs it with `database-features` and without. `cached-sqlx` always enables the feature `sqlx`.

#[macro_use]
mod support;

mod with_diesel;
mod with_diesel_async;
mod with_rusqlite;
mod with_sea_orm;
mod with_sqlx;
