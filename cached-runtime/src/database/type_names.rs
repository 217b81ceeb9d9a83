//! Classifies a value that cannot be asked by the name of its type.
//!
//! The names are the compiler's, so aliases and generic arguments are resolved.

use super::state::{DatabaseCrate, HandleState};

/// The prefixes of the names of database drivers and pools.
const DATABASE_CRATES: [&str; 16] = [
    "axum_sqlx_tx",
    "bb8",
    "deadpool",
    "diesel",
    "duckdb",
    "libsql",
    "mobc",
    "mysql",
    "postgres",
    "r2d2",
    "rusqlite",
    "sea_orm",
    "sqlx",
    "surrealdb",
    "tokio_postgres",
    "turso",
];
const TRANSACTIONS: [&str; 5] =
    ["DatabaseTransaction", "RestrictedTransaction", "Savepoint", "Transaction", "Tx"];
const LOCKS: [&str; 3] = ["Mutex", "RefCell", "RwLock"];
/// The other types that stand between a parameter and its handle.
const WRAPPERS: [&str; 14] = [
    "Arc",
    "Box",
    "Extension",
    "MappedMutexGuard",
    "MutexGuard",
    "Option",
    "OwnedMutexGuard",
    "Pin",
    "Rc",
    "Ref",
    "RefMut",
    "RwLockReadGuard",
    "RwLockWriteGuard",
    "State",
];

/// The type inside a parameter's references and wrappers.
#[derive(Default)]
struct InnerType<'a> {
    /// Empty for a primitive type.
    crate_name: &'a str,
    name: &'a str,
    /// The text from its first type argument on.
    arguments: &'a str,
    has_lifetime: bool,
    is_dyn: bool,
    is_behind_mut: bool,
    is_behind_lock: bool,
}

impl<'a> InnerType<'a> {
    fn parse(mut text: &'a str) -> Self {
        let mut inner = Self::default();
        loop {
            text = text.trim_start_matches(['&', '(']);
            if let Some(referent) = text.strip_prefix("mut ") {
                (text, inner.is_behind_mut) = (referent, true);
                continue;
            }
            inner.is_dyn = text.starts_with("dyn ");
            text = text.trim_start_matches("dyn ");
            let (path, rest) =
                text.split_at(text.find(['<', ',', '>', ' ', '(', ')']).unwrap_or(text.len()));
            let arguments = rest.strip_prefix('<').unwrap_or_default();
            inner.crate_name = path.split_once("::").map_or("", |(crate_name, _)| crate_name);
            inner.name = path.rsplit("::").next().unwrap_or(path);
            inner.arguments = arguments;
            inner.has_lifetime = arguments.starts_with('\'');
            let is_lock = LOCKS.contains(&inner.name);
            if arguments.is_empty() || !(is_lock || WRAPPERS.contains(&inner.name)) {
                return inner;
            }
            inner.is_behind_lock |= is_lock;
            text = arguments;
            // The locks of parking_lot take their raw lock first.
            while text.starts_with('\'') || text.starts_with("parking_lot::raw") {
                text = text.split_once(", ").map_or("", |(_, rest)| rest);
            }
        }
    }

    /// For a connection whose crate has an interface to ask.
    fn get_askable_crate(&self) -> Option<DatabaseCrate> {
        let database_crate = match self.crate_name {
            "sea_orm" => return (self.name == "DatabaseExecutor").then_some(DatabaseCrate::SeaOrm),
            // Generic code hides what a pool's guard dereferences to, but its manager names that.
            "bb8" | "deadpool" | "mobc" | "r2d2" => {
                let is_guard = ["Connection", "Object", "PooledConnection"].contains(&self.name);
                let managers = [
                    ("diesel_async::", DatabaseCrate::DieselAsync),
                    ("diesel::", DatabaseCrate::Diesel),
                    ("r2d2_sqlite::", DatabaseCrate::Rusqlite),
                ];
                let manager = self.arguments.trim_start_matches("'_, ");
                let found = managers.into_iter().find(|(prefix, _)| manager.starts_with(prefix));
                return found.filter(|_| is_guard).map(|(_, database_crate)| database_crate);
            }
            "diesel" => DatabaseCrate::Diesel,
            "diesel_async" => DatabaseCrate::DieselAsync,
            "rusqlite" => DatabaseCrate::Rusqlite,
            "sqlx_core" | "sqlx_mysql" | "sqlx_postgres" | "sqlx_sqlite" => DatabaseCrate::Sqlx,
            _ => return None,
        };
        (self.name.ends_with("Connection") || self.name.ends_with("ConnectionWrapper"))
            .then_some(database_crate)
    }
}

/// `is_executor` says that the parameter is generic over what runs a query, and `tries_lock`
/// that it is behind a lock which is tried before this answer is used.
pub(super) fn classify(type_name: &str, is_executor: bool, tries_lock: bool) -> HandleState {
    let inner = InnerType::parse(type_name);
    let InnerType { crate_name, name, is_behind_mut, .. } = inner;
    let is_behind_lock = tries_lock || inner.is_behind_lock;
    let is_database_crate = DATABASE_CRATES.iter().any(|prefix| {
        crate_name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    });
    let is_transaction = TRANSACTIONS.contains(&name);
    if is_transaction && (is_database_crate || is_behind_mut || inner.has_lifetime) {
        return HandleState::InTransaction;
    }
    if let Some(database_crate) = inner.get_askable_crate() {
        // The body takes the lock itself, and so has no part in the transaction of its holder.
        let is_contended = tries_lock && database_crate.get_feature().1;
        return if is_contended {
            HandleState::Opaque
        } else {
            HandleState::Unchecked(database_crate)
        };
    }
    // SeaORM calls its pools connections. An application's own `&mut DbPool` may hold a connection.
    let is_pool =
        (name.ends_with("Pool") && (is_database_crate || !is_behind_mut) && !inner.is_dyn)
            || (crate_name == "sea_orm" && name.ends_with("Connection"));
    if is_pool || ["", "alloc", "core", "redis", "std"].contains(&crate_name) {
        return HandleState::Idle;
    }
    let is_connection = name.ends_with("Connection")
        || name.ends_with("Conn")
        || (is_database_crate && ["Client", "Object"].contains(&name))
        || (is_transaction && is_behind_lock);
    if is_connection || is_executor || is_behind_mut || inner.is_dyn {
        HandleState::Opaque
    } else {
        HandleState::Idle
    }
}

#[cfg(test)]
mod tests {
    use super::DatabaseCrate::{Diesel, DieselAsync, Sqlx};
    use super::HandleState::*;
    use super::classify;

    #[test]
    fn type_names_are_classified() {
        for (type_name, expected) in [
            (
                "&mut sqlx_core::transaction::Transaction<'_, sqlx_postgres::Postgres>",
                InTransaction,
            ),
            ("&sea_orm::database::transaction::DatabaseTransaction", InTransaction),
            ("core::option::Option<&tokio_postgres::transaction::Transaction<'_>>", InTransaction),
            ("tokio::sync::mutex::MutexGuard<'_, rusqlite::Savepoint<'_>>", InTransaction),
            ("&libsql::transaction::Transaction", InTransaction),
            ("&mut app::Tx", InTransaction),
            ("&app::Transaction<'_>", InTransaction),
            ("&mut sqlx_postgres::connection::PgConnection", Unchecked(Sqlx)),
            ("sqlx_core::pool::connection::PoolConnection<sqlx_sqlite::Sqlite>", Unchecked(Sqlx)),
            ("lock_api::mutex::Mutex<parking_lot::raw_mutex::RawMutex, app::Tx>", Opaque),
            (
                "&mut r2d2::PooledConnection<diesel::r2d2::ConnectionManager<diesel::PgConnection>>",
                Unchecked(Diesel),
            ),
            (
                "&mut bb8::api::PooledConnection<'_, diesel_async::pooled_connection::Manager<X>>",
                Unchecked(DieselAsync),
            ),
            ("&tokio_postgres::client::Client", Opaque),
            ("&mut app::DbPool<'_>", Opaque),
            ("&mut dyn app::Executor + core::marker::Send", Opaque),
            ("alloc::sync::Arc<dyn app::Repository>", Opaque),
            ("&sea_orm::database::db_connection::DatabaseConnection", Idle),
            ("&mut r2d2::Pool<diesel::r2d2::ConnectionManager<diesel::PgConnection>>", Idle),
            ("&bank::Transaction", Idle),
            ("&mut alloc::vec::Vec<bank::Transaction>", Idle),
            ("&dyn core::ops::function::Fn(u8)", Idle),
            ("&mut u64", Idle),
            ("&reqwest::async_impl::client::Client", Idle),
        ] {
            assert_eq!(classify(type_name, false, false), expected, "{type_name}");
        }
        assert_eq!(classify("&sqlx_core::pool::Pool<sqlx_postgres::Postgres>", true, false), Idle);
        assert_eq!(classify("&app::Session", true, false), Opaque);
    }
}
