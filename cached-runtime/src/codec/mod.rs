//! Values to bytes and back, with compression and the size limits.

mod coding;
mod debug;
mod declared_fields;
mod erased;
mod footprint;
mod format;
mod packing;
mod shape_cache;
mod summary;
mod unstorable;
mod weigher;

pub use coding::{Cacheable, NoCodec, Serde, SerdeInArc};
pub(crate) use debug::compare_by_debug;
pub(crate) use declared_fields::compare_declared_fields;
pub(crate) use erased::ASSUMED_SIZE;
pub use erased::{Boxed, Encoded, Equal, Shared, Types, Value, ValueType, encode};
pub(crate) use footprint::Footprint;
pub use format::Codec;
pub(crate) use format::Packing;
pub(crate) use packing::Limits;
pub(crate) use unstorable::Unstorable;
pub use weigher::Weigher;
