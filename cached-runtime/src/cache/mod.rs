//! The handle to a cache: how it is built, which one a call uses, and how it is operated.

mod builder;
mod current;
mod guard;
mod handle;
mod inspection;
mod operator;

pub use builder::Builder;
pub(crate) use current::{resolve, resolve_writer, unscoped};
pub use guard::InvalidateOnExit;
pub use handle::Cache;
pub use inspection::Inspection;
