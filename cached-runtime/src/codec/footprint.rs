//! A serializer that estimates how much memory a decoded value takes.
//!
//! That can be twenty times its encoded size, as with many small maps. A field's own size is exact;
//! what lies behind it follows the layouts of the standard collections and of a usual allocator.

use std::any::type_name;
use std::fmt::Display;

use serde::ser::{self, Serialize};

use super::summary::DEEPEST;
use super::unstorable::Unstorable;

const POINTER: usize = size_of::<usize>();
/// What an enum is taken for where only a reference to it is seen. It is right for a JSON value.
const ENUM: usize = 4 * POINTER;
const B_TREE_SLOTS: usize = 11;

/// What a value takes while the process holds it.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    /// Those of the `Arc` around it.
    holder: usize,
    heap: usize,
    pub is_none: bool,
}

impl Footprint {
    pub(super) fn assumed(bytes: usize) -> Self {
        Self { holder: 0, heap: bytes, is_none: false }
    }

    pub(super) fn without_holder(self) -> Self {
        Self { holder: 0, ..self }
    }

    pub fn with_heap(self, heap: usize) -> Self {
        Self { heap, ..self }
    }

    pub fn bytes(self) -> usize {
        self.holder.saturating_add(self.heap)
    }
}

/// It also refuses what no store may hold, since the embedded one takes no other look at a value.
pub(super) fn footprint<V: Serialize>(value: &V) -> Measured<Footprint> {
    let Size { heap, is_none, .. } = Meter { depth: 0 }.measure(value)?;
    Ok(Footprint { holder: allocation(size_of::<V>() + 2 * POINTER), heap, is_none })
}

#[inline]
fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + POINTER).next_multiple_of(16).max(32) }
}

#[derive(Clone, Copy, Default)]
struct Size {
    inline: usize,
    heap: usize,
    is_none: bool,
}

type Measured<T = Size> = Result<T, Unstorable>;

impl Size {
    /// Corrects what the serializer saw by the type that it saw it in. Inlined, all that is about
    /// the name is worked out by the compiler.
    #[inline(always)]
    fn in_type(self, size: usize, name: &str) -> Self {
        let referent = name.strip_prefix('&').unwrap_or(name);
        if referent.starts_with("alloc::sync::Arc<")
            || referent.starts_with("alloc::rc::Rc<")
            || referent.starts_with("alloc::boxed::Box<")
        {
            let heap = self.heap + allocation(self.inline + 2 * POINTER);
            Self { inline: 2 * POINTER, heap, ..self }
        } else if !name.starts_with('&') {
            Self { inline: size, ..self }
        } else if name.ends_with("::Value") {
            Self { inline: self.inline.max(ENUM), ..self }
        } else {
            self
        }
    }

    #[inline]
    fn inline(inline: usize) -> Measured {
        Ok(Self { inline, ..Self::default() })
    }

    #[inline]
    fn buffer(len: usize) -> Measured {
        Ok(Self { inline: 3 * POINTER, heap: allocation(len), is_none: false })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Fields,
    Variant,
    List,
    HashTable,
    BTree,
}

impl Layout {
    /// By the type of a collection's iterator, or of a reference to it.
    #[inline(always)]
    fn from_type_name(name: &str, otherwise: Self) -> Self {
        if name.starts_with("&alloc::vec::Vec<") {
            otherwise
        } else {
            Self::by_path(name, otherwise)
        }
    }

    fn by_path(name: &str, otherwise: Self) -> Self {
        let path = name.split('<').next().unwrap_or(name);
        match path {
            _ if path.contains("btree") => Self::BTree,
            _ if path.contains("hash") || path.contains("indexmap") => Self::HashTable,
            _ => otherwise,
        }
    }
}

#[derive(Clone, Copy)]
struct Meter {
    depth: usize,
}

impl Meter {
    fn measure<T: Serialize + ?Sized>(self, value: &T) -> Measured {
        if self.depth > 2 * DEEPEST {
            return Err(Unstorable::TooDeep);
        }
        let size = value.serialize(Self { depth: self.depth + 1 })?;
        Ok(size.in_type(size_of_val(value), type_name::<T>()))
    }

    #[inline]
    fn parts(self, layout: Layout) -> Measured<Parts> {
        Ok(Parts { meter: self, layout, count: 0, inline: [0; 2], heap: 0 })
    }
}

/// The fields or the elements so far.
struct Parts {
    meter: Meter,
    layout: Layout,
    count: usize,
    /// Of the fields, or of the largest element; and of the largest key.
    inline: [usize; 2],
    heap: usize,
}

impl Parts {
    #[inline]
    fn add(&mut self, size: Size, is_key: bool) -> Measured<()> {
        let inline = &mut self.inline[usize::from(is_key)];
        let is_field = matches!(self.layout, Layout::Fields | Layout::Variant);
        *inline = if is_field { *inline + size.inline } else { size.inline.max(*inline) };
        self.count += usize::from(!is_key);
        self.heap += size.heap;
        Ok(())
    }

    #[inline]
    fn total(self) -> Measured {
        let (count, slot) = (self.count, self.inline[0] + self.inline[1]);
        let (inline, own) = match self.layout {
            Layout::Fields => {
                (slot.next_multiple_of(slot.clamp(1, POINTER).next_power_of_two()), 0)
            }
            Layout::Variant => ((slot + POINTER).max(ENUM), 0),
            _ if count == 0 => (3 * POINTER, 0),
            Layout::List => (3 * POINTER, allocation(count * slot)),
            Layout::HashTable => (
                6 * POINTER,
                allocation((count * 8 / 7 + 1).next_power_of_two().max(4) * (slot + 1) + 16),
            ),
            Layout::BTree => {
                // A node that has been split is half full.
                let nodes =
                    if count <= B_TREE_SLOTS { 1 } else { count.div_ceil(B_TREE_SLOTS / 2) };
                (3 * POINTER, nodes * allocation(B_TREE_SLOTS * slot + 2 * POINTER))
            }
        };
        Ok(Size { inline, heap: self.heap + own, is_none: false })
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),+) => {$(
        #[inline]
        fn $method(self, _: $type) -> Measured {
            Size::inline(size_of::<$type>())
        }
    )+};
}

type Label = &'static str;

impl ser::Serializer for Meter {
    type Ok = Size;
    type Error = Unstorable;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars!(
        serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128
    );

    #[inline]
    fn serialize_str(self, text: &str) -> Measured {
        Size::buffer(text.len())
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Measured {
        Size::buffer(bytes.len())
    }

    fn serialize_none(self) -> Measured {
        Ok(Size { inline: ENUM, heap: 0, is_none: true })
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Measured {
        self.measure(value).map(|size| Size {
            inline: size.inline + size.inline.min(POINTER),
            is_none: false,
            ..size
        })
    }

    fn serialize_unit(self) -> Measured {
        Size::inline(0)
    }

    fn serialize_unit_struct(self, _: Label) -> Measured {
        Size::inline(0)
    }

    fn serialize_unit_variant(self, _: Label, _: u32, _: Label) -> Measured {
        Size::inline(ENUM)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Label, value: &T) -> Measured {
        self.measure(value).map(|size| Size { is_none: false, ..size })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Label,
        _: u32,
        variant: Label,
        value: &T,
    ) -> Measured {
        if (name, variant) == ("Result", "Err") {
            return Err(Unstorable::HiddenError);
        }
        let mut parts = self.parts(Layout::Variant)?;
        parts.add(self.measure(value)?, false)?;
        parts.total()
    }

    fn serialize_seq(self, _: Option<usize>) -> Measured<Parts> {
        self.parts(Layout::List)
    }

    fn serialize_tuple(self, _: usize) -> Measured<Parts> {
        self.parts(Layout::Fields)
    }

    fn serialize_tuple_struct(self, _: Label, _: usize) -> Measured<Parts> {
        self.parts(Layout::Fields)
    }

    fn serialize_tuple_variant(self, _: Label, _: u32, _: Label, _: usize) -> Measured<Parts> {
        self.parts(Layout::Variant)
    }

    /// A struct with a flattened field gives no length.
    fn serialize_map(self, len: Option<usize>) -> Measured<Parts> {
        self.parts(if len.is_some() { Layout::BTree } else { Layout::HashTable })
    }

    #[inline]
    fn serialize_struct(self, _: Label, _: usize) -> Measured<Parts> {
        self.parts(Layout::Fields)
    }

    fn serialize_struct_variant(self, _: Label, _: u32, _: Label, _: usize) -> Measured<Parts> {
        self.parts(Layout::Variant)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Measured {
        let mut parts = self.parts(Layout::from_type_name(type_name::<I>(), Layout::List))?;
        for item in items {
            parts.add(self.measure(&item)?, false)?;
        }
        parts.total()
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        pairs: I,
    ) -> Measured {
        let mut parts = self.parts(Layout::from_type_name(type_name::<I>(), Layout::HashTable))?;
        for (key, value) in pairs {
            parts.add(self.measure(&key)?, true)?;
            parts.add(self.measure(&value)?, false)?;
        }
        parts.total()
    }

    /// Such a value, as an address or a date, seldom owns its text.
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Measured {
        Size::inline(size_of_val(value))
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($label:ty)?) $is_key:literal)+ })+) => {$(
        impl ser::$trait for Parts {
            type Ok = Size;
            type Error = Unstorable;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $label,)? value: &T) -> Measured<()> {
                self.add(self.meter.measure(value)?, $is_key)
            })+

            #[inline]
            fn end(self) -> Measured {
                self.total()
            }
        }
    )+};
}

parts! {
    SerializeSeq { serialize_element() false }
    SerializeTuple { serialize_element() false }
    SerializeTupleStruct { serialize_field() false }
    SerializeTupleVariant { serialize_field() false }
    SerializeMap { serialize_key() true serialize_value() false }
    SerializeStruct { serialize_field(Label) false }
    SerializeStructVariant { serialize_field(Label) false }
}
