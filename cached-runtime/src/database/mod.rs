//! Finds out whether an argument is a database handle with an open transaction.
//!
//! `path` leads from the argument through its wrappers to the handle, and `methods` asks that
//! handle. A value that cannot be asked is classified by `type_names`.

#[cfg(any(feature = "rusqlite", feature = "sea-orm", feature = "sqlx"))]
mod cast;
mod methods;
mod parameter;
mod path;
mod state;
mod steps;
mod type_names;

pub use parameter::{Parameter, ParameterKind};
pub use path::Access;
pub(crate) use state::DatabaseCrate;
pub use state::{DatabaseHandle, HandleState};
pub use steps::Step;
