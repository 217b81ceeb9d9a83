//! What generated code calls. Not a public interface: it changes with `cached-macro`.

mod batch;
mod begin;
pub mod console;
mod ending;
mod errors;
pub mod outbox;
mod owned;
mod probe;
mod returns;
mod writer;

use std::fmt::Display;

pub use batch::Missing;
pub use begin::begin;
pub(crate) use begin::begin_for;
pub use ending::{conclude, conclude_or_recover};
pub use errors::{Errors, stored_errors};
pub use inventory;
pub use owned::{Own, sendable};
pub use probe::Probe;
pub use returns::*;
pub use writer::{Writer, needs_completed_work, resume_panic};

use crate::bloom::BloomFilter;
use crate::cache::Cache;
pub use crate::clock::{block_on, unblocked};
pub use crate::engine::{
    Adoptable, Background, Failure, Load, Loaded, NewCall, Origin, Outcomes, Step,
};
use crate::key::{EntryKey, Key, KeyPart, KeyWriter};
pub use crate::key::{Filling, Numbered, Segment, Template, intern, placeholders_of};
pub use crate::registry::{Role, Site, Use};

/// The traits whose methods generated code calls, without names that could hide the user's.
pub mod probes {
    pub use super::batch::BatchSteps as _;
    pub use super::errors::IsShareable as _;
    pub use super::probe::IsComparable as _;
    pub use super::returns::{
        IsCoded as _, IsFallible as _, IsFallibleMaybe as _, IsMaybe as _, IsPlain as _,
        Returns as _,
    };
    pub use super::writer::IsLazy as _;
}

/// For the arguments that may be database handles.
pub mod database {
    pub use crate::__get_handle_state as get_handle_state;
    pub use crate::database::{Access, HandleState, Parameter, ParameterKind, Step};
}

#[doc(hidden)]
#[macro_export]
#[cfg(feature = "bincode")]
macro_rules! __bincode {
    () => {
        $crate::Codec::Bincode
    };
}

#[doc(hidden)]
#[macro_export]
#[cfg(not(feature = "bincode"))]
macro_rules! __bincode {
    () => {
        ::core::compile_error!("`codec = bincode` needs the `bincode` feature of cached-runtime")
    };
}

pub use __bincode as bincode;

/// A type with `#[derive(Key)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key or a tag",
    note = "add `#[derive(Key)]` and `#[key(\"v1:name:<field>\")]` to the type"
)]
pub trait DeclaredKey {
    /// Its template, at one address for the whole program.
    const TEMPLATE: &'static Template;
    /// Whether its template names only a part of one of its fields.
    const IS_PARTIAL: bool;

    /// Its placeholders, as a Bloom filter knows them.
    fn id(&self) -> impl KeyPart;
}

/// A template in an attribute, and the code that renders it.
pub struct Inline<F>(pub &'static Template, pub F, pub Numbered);

impl<F: Fn(&mut KeyWriter)> Key for Inline<F> {
    fn template(&self) -> &'static Template {
        self.0
    }

    #[inline]
    fn write_key(&self, out: &mut KeyWriter) {
        self.1(out);
    }

    #[inline]
    fn numbered(&self) -> Numbered {
        self.2
    }

    fn text(&self) -> String {
        text_of(self)
    }
}

/// Every `Inline` has `text` in its vtable, and would be compiled with a copy of this.
#[inline(never)]
fn text_of(key: &dyn Key) -> String {
    KeyWriter::render(|out| key.write_key(out))
}

/// The macro has checked the version segment.
#[diagnostic::do_not_recommend]
impl<F: Fn(&mut KeyWriter)> EntryKey for Inline<F> {}

/// Checks that a `Key` value can name an entry.
#[inline]
pub fn entry_key<K: EntryKey>(key: K) -> K {
    key
}

/// The template of a batch's `Key` values.
pub fn template_of<'a, I, K: DeclaredKey>(
    _: &'a [I],
    _: impl FnOnce(&'a I) -> K,
) -> &'static Template {
    K::TEMPLATE
}

/// The value of a `<%name>` placeholder.
pub struct Displayed<'a, T: ?Sized>(pub &'a T);

impl<T: Display + ?Sized> KeyPart for Displayed<'_, T> {
    fn write_part(&self, out: &mut KeyWriter) {
        out.display(self.0);
    }
}

/// What `cache = …` accepts.
#[diagnostic::on_unimplemented(message = "`cache` needs a `Cache`, and this is `{Self}`")]
pub trait AsCache {
    /// The cache behind any references and smart pointers.
    fn as_cache(&self) -> &Cache;
}

impl AsCache for Cache {
    #[inline]
    fn as_cache(&self) -> &Cache {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<P: std::ops::Deref<Target: AsCache>> AsCache for P {
    #[inline]
    fn as_cache(&self) -> &Cache {
        (**self).as_cache()
    }
}

/// Puts the last key of the call behind a Bloom filter.
pub fn guard_with<I: KeyPart + ?Sized>(call: &mut NewCall, filter: &BloomFilter, id: &I) {
    call.set_id(|cache| filter.name_in::<I>(cache), crate::bloom::hash(id));
}

/// Pins a body's output to the declared type, so that `?` and coercions work as they did.
pub fn declared<T>() -> Option<T> {
    None
}

/// Lets a closure give away what it has captured.
pub fn once<T, F: FnOnce() -> T>(body: F) -> F {
    body
}
