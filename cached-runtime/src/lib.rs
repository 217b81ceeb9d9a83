//! One attribute turns a function into correct cache-aside over Redis or Valkey.
//!
//! ```
//! use cached_runtime::{cache, invalidate};
//!
//! #[cache(key = "v1:price:<id>", ttl = 10m, jitter = 10%, lock, tag = "prices")]
//! async fn price(id: u64) -> Result<u64, std::io::Error> {
//!     Ok(100 + id) // SELECT …
//! }
//!
//! #[invalidate(tag = "prices")]
//! async fn reprice() { /* UPDATE … */ }
//!
//! # #[tokio::main] async fn main() -> Result<(), std::io::Error> {
//! price(7).await?; // runs the body
//! price(7).await?; // a hit
//! reprice().await; // no later call, in any process, gets the old price
//! # Ok(()) }
//! ```
//!
//! With no set-up the values stay in the process. `CACHE_URL=redis://host` shares them, and
//! [`Cache::builder`] has the other settings.
//!
//! | To | Use |
//! |---|---|
//! | Cache a function, and mark its writers | [`#[cache]`](macro@cache), [`#[invalidate]`](macro@invalidate) |
//! | Declare keys | [`#[derive(Key)]`](macro@Key), [`KeyPart`](trait@KeyPart), [`key!`], [`check`] |
//! | Change what the calls inside a future do | [`transaction`], [`bypass`], [`refresh`], [`untracked`], [`propagate`], [`Cache::scope`] |
//! | The same in functions that are not async | [`blocking`] |
//! | Count without a write each time | [`Counter`] |
//! | Do it by hand, or operate it | [`Cache`] |
//! | Say whether a type of your own is in a transaction | [`DatabaseHandle`] |
//! | Refuse ids that do not exist | [`BloomFilter`] |
//!
//! The features are `redis` (default), `tls`, `metrics` and `bincode`; for database connections
//! `sqlx`, `diesel`, `diesel-async`, `sea-orm` and `rusqlite`; and for types in keys `chrono`, `jiff`,
//! `rust_decimal`, `time` and `uuid`.

pub mod blocking;
mod bloom;
mod cache;
mod clock;
mod codec;
mod contexts;
mod counter;
mod counter_store;
mod credentials;
mod database;
mod engine;
mod entry;
mod error;
mod invalidation;
mod key;
mod local;
mod manual;
mod per_process;
mod per_thread;
#[doc(hidden)]
pub mod private;
mod random;
mod registry;
mod stats;
mod store;
mod sync;
#[cfg(feature = "fault-injection")]
#[doc(hidden)]
pub mod testing;
mod uptime;

pub use bloom::{BloomFilter, RebuildError};
pub use cache::{Builder, Cache, Inspection, InvalidateOnExit};
#[doc = include_str!("docs/key_derive.md")]
pub use cached_macro::Key;
#[doc = include_str!("docs/key_part_derive.md")]
pub use cached_macro::KeyPart;
#[doc = include_str!("docs/cache.md")]
pub use cached_macro::cache;
#[doc = include_str!("docs/invalidate.md")]
pub use cached_macro::invalidate;
#[doc = include_str!("docs/key.md")]
pub use cached_macro::key;
pub use codec::{Codec, Value};
pub use contexts::{bypass, propagate, refresh, transaction, untracked};
pub use counter::{Batch, Counter};
pub use credentials::Credentials;
pub use database::DatabaseHandle;
pub use error::Error;
pub use invalidation::Delivery;
pub use key::{EntryKey, Key, KeyPart, KeyWriter, RenderedKey};
pub use manual::{LoadOptions, Options};
pub use registry::{Problems, check};
pub use stats::{HotKey, OutboxStats, ServerStats, Stats, TemplateStats};
