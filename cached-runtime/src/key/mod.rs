//! Keys and tags: how values are rendered, and how the results are named in the store.

#[cfg(any(feature = "chrono", feature = "jiff", feature = "time"))]
mod dates;
mod group;
mod interned;
mod names;
mod part;
mod pattern;
mod rendered;
mod template;
mod writer;

pub(crate) use group::Group;
pub use interned::{intern, placeholders_of};
pub use names::Kind;
pub(crate) use names::{KeySpace, Name, members_of};
pub use part::KeyPart;
pub(crate) use pattern::Precision;
pub use rendered::{EntryKey, Key, Numbered, RenderedKey};
pub use template::{Filling, Segment, Template};
pub use writer::KeyWriter;
