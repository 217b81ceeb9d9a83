//! A serializer that sums up what a value is made of.
//!
//! The bytes of a codec show neither a `Some` around nil, nor an `Err` inside a value, nor the name
//! of a field that was left out. A serializer sees them all, and needs no `PartialEq`. It ignores
//! the order of elements, since a decoded `HashSet` has an order of its own.

use std::fmt::Display;

use serde::ser::{self, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::unstorable::Unstorable;

/// Deeper values are not stored: decoding them could overflow a stack.
pub(super) const DEEPEST: usize = 128;

pub struct Summary {
    /// Of all that the serializer saw. Equal for a value and its faithful copy.
    pub digest: u64,
    /// Of the set of places in the value, each with the kind of thing that is there. It is stored,
    /// so every release has to compute it alike. Of the names of types, only a newtype's count.
    pub shape: u64,
    /// Whether the whole value is one `None`.
    pub is_none: bool,
    /// The names of the fields that `skip_serializing_if` has left out, each once.
    pub omitted_fields: Vec<Label>,
}

/// What stands at a place. The numbers are part of the stored shape.
#[derive(Clone, Copy)]
enum Kind {
    Bool = 1,
    Char,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F32,
    F64,
    Text,
    Bytes,
    Unit,
    None,
    Some,
    Named,
    Variant,
    List,
    Tuple,
    Map,
    Struct,
    Skipped,
}

/// Where the serializer is. It goes back only two labels, so that a recursive type has few places.
#[derive(Clone, Copy, Default)]
struct FieldPath {
    hash: u64,
    /// Of the nearest field or variant.
    label: u64,
    depth: usize,
}

#[derive(Default)]
struct Walk {
    /// Whether the codec goes by the order of fields, and not by their names.
    is_positional: bool,
    field_path: FieldPath,
    facts: SmallVec<u64, 64>,
    digest: u64,
    last_text: u64,
    is_none: bool,
    omitted_fields: Vec<Label>,
}

type Walked<T = ()> = Result<T, Unstorable>;
type Label = &'static str;

impl Summary {
    pub(crate) fn from_value(value: &impl Serialize, is_positional: bool) -> Walked<Self> {
        let mut walk = Walk { is_positional, ..Walk::default() };
        value.serialize(&mut walk)?;
        walk.drop_repeats();
        let shape = walk.facts.iter().fold(0, |shape, fact| mix(shape, *fact));
        Ok(Self {
            digest: walk.digest,
            shape,
            is_none: walk.is_none,
            omitted_fields: walk.omitted_fields,
        })
    }
}

fn mix(one: u64, other: u64) -> u64 {
    xxh3_64_with_seed(&other.to_le_bytes(), one)
}

fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

impl FieldPath {
    fn inside(self, step: u64) -> Self {
        Self { hash: mix(self.hash, step), ..self }
    }

    fn at_label(self, label: u64) -> Self {
        Self { hash: mix(self.label, label), label, ..self }
    }
}

impl Walk {
    /// `content` counts for the digest only.
    fn see(&mut self, kind: Kind, content: u64) -> Walked {
        let fact = mix(self.field_path.hash, kind as u64);
        self.digest = self.digest.wrapping_add(mix(fact, content));
        if self.facts.len() == self.facts.capacity() {
            self.drop_repeats();
            self.facts.reserve(self.facts.len());
        }
        if self.facts.last() != Some(&fact) {
            self.facts.push(fact);
        }
        Ok(())
    }

    fn drop_repeats(&mut self) {
        self.facts.sort_unstable();
        self.facts.dedup();
    }

    fn visit(&mut self, field_path: FieldPath, value: &(impl Serialize + ?Sized)) -> Walked {
        if field_path.depth == DEEPEST {
            return Err(Unstorable::TooDeep);
        }
        let outer = std::mem::replace(
            &mut self.field_path,
            FieldPath { depth: field_path.depth + 1, ..field_path },
        );
        value.serialize(&mut *self)?;
        self.field_path = outer;
        Ok(())
    }

    /// Serde passes the tag of an internally tagged enum as a field, and it alone as a bare `str`.
    fn visit_field<T: Serialize + ?Sized>(&mut self, field_path: FieldPath, value: &T) -> Walked {
        self.visit(field_path, value)?;
        if std::any::type_name::<T>() == "str" {
            self.see_at(field_path.inside(self.last_text), Kind::Variant, 0)?;
        }
        Ok(())
    }

    fn see_at(&mut self, field_path: FieldPath, kind: Kind, content: u64) -> Walked {
        let outer = std::mem::replace(&mut self.field_path, field_path);
        self.see(kind, content)?;
        self.field_path = outer;
        Ok(())
    }

    /// Sees a variant, and returns the place of what it holds.
    fn variant(&mut self, name: Label, variant: Label) -> Walked<FieldPath> {
        let inner = self.field_path.at_label(hash(variant));
        self.see_at(inner, Kind::Variant, hash(name))?;
        Ok(inner)
    }

    fn open(&mut self, kind: Kind, name: Label) -> Walked<Compound<'_>> {
        self.see(kind, hash(name))?;
        Ok(self.compound(self.field_path.inside(kind as u64)))
    }

    fn compound(&mut self, field_path: FieldPath) -> Compound<'_> {
        Compound { walk: self, field_path, position: 0, has_fields: false }
    }
}

impl ser::Error for Unstorable {
    fn custom<T: Display>(_message: T) -> Self {
        // The message may quote the value.
        Self::Unencodable
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $kind:ident, $content:expr;)+) => {$(
        fn $method(self, $value: $type) -> Walked {
            self.see(Kind::$kind, $content)
        }
    )+};
}

impl<'a> ser::Serializer for &'a mut Walk {
    type Ok = ();
    type Error = Unstorable;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars! {
        serialize_bool(value: bool) => Bool, value.into();
        serialize_char(value: char) => Char, value.into();
        serialize_i8(value: i8) => I8, value as u64;
        serialize_i16(value: i16) => I16, value as u64;
        serialize_i32(value: i32) => I32, value as u64;
        serialize_i64(value: i64) => I64, value as u64;
        serialize_i128(value: i128) => I128, xxh3_64(&value.to_le_bytes());
        serialize_u8(value: u8) => U8, value.into();
        serialize_u16(value: u16) => U16, value.into();
        serialize_u32(value: u32) => U32, value.into();
        serialize_u64(value: u64) => U64, value;
        serialize_u128(value: u128) => U128, xxh3_64(&value.to_le_bytes());
        serialize_f32(value: f32) => F32, value.to_bits().into();
        serialize_f64(value: f64) => F64, value.to_bits();
        serialize_bytes(value: &[u8]) => Bytes, xxh3_64(value);
        serialize_unit_struct(name: Label) => Unit, hash(name);
    }

    fn serialize_str(self, text: &str) -> Walked {
        self.last_text = hash(text);
        self.see(Kind::Text, self.last_text)
    }

    fn serialize_unit(self) -> Walked {
        self.see(Kind::Unit, 0)
    }

    fn serialize_none(self) -> Walked {
        self.is_none = self.field_path.depth == 0 && self.digest == 0;
        self.see(Kind::None, 0)
    }

    /// A `Some` around the whole value is no part of the shape, because one reader may take the
    /// `Option` off and another leave it on.
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        let outer = self.field_path;
        self.digest = self.digest.wrapping_add(mix(outer.hash, Kind::Some as u64));
        if outer.depth > 0 {
            self.field_path = outer.inside(Kind::Some as u64);
        }
        value.serialize(&mut *self)?;
        self.field_path = outer;
        Ok(())
    }

    fn serialize_unit_variant(self, name: Label, _: u32, variant: Label) -> Walked {
        self.variant(name, variant).map(drop)
    }

    /// A newtype's name is all that tells `Cents` from `Dollars`, so it is part of the shape.
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Label, value: &T) -> Walked {
        self.see(Kind::Named, 0)?;
        self.visit(self.field_path.inside(hash(name)), value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Label,
        _: u32,
        variant: Label,
        value: &T,
    ) -> Walked {
        if (name, variant) == ("Result", "Err") {
            return Err(Unstorable::HiddenError);
        }
        let field_path = self.variant(name, variant)?;
        self.visit(field_path, value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Walked<Compound<'a>> {
        self.open(Kind::List, "")
    }

    fn serialize_tuple(self, _: usize) -> Walked<Compound<'a>> {
        self.open(Kind::Tuple, "")
    }

    fn serialize_tuple_struct(self, name: Label, _: usize) -> Walked<Compound<'a>> {
        self.open(Kind::Tuple, name)
    }

    fn serialize_tuple_variant(
        self,
        name: Label,
        _: u32,
        variant: Label,
        _: usize,
    ) -> Walked<Compound<'a>> {
        let field_path = self.variant(name, variant)?;
        Ok(self.compound(field_path))
    }

    /// A struct with a flattened field comes as a map of unknown length.
    fn serialize_map(self, len: Option<usize>) -> Walked<Compound<'a>> {
        Ok(Compound { has_fields: len.is_none(), ..self.open(Kind::Map, "")? })
    }

    fn serialize_struct(self, name: Label, _: usize) -> Walked<Compound<'a>> {
        self.open(Kind::Struct, name)
    }

    fn serialize_struct_variant(
        self,
        name: Label,
        _: u32,
        variant: Label,
        _: usize,
    ) -> Walked<Compound<'a>> {
        let field_path = self.variant(name, variant)?;
        Ok(self.compound(field_path))
    }
}

struct Compound<'a> {
    walk: &'a mut Walk,
    field_path: FieldPath,
    position: u64,
    /// Whether it is a map whose keys are the names of fields.
    has_fields: bool,
}

impl Compound<'_> {
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Walked {
        self.walk.visit(self.field_path, value)
    }

    fn positional(&mut self, value: &(impl Serialize + ?Sized)) -> Walked {
        self.position += 1;
        self.walk.visit(self.field_path.inside(self.position), value)
    }

    fn map_value(&mut self, value: &(impl Serialize + ?Sized)) -> Walked {
        let field_path = if self.has_fields {
            self.field_path.at_label(self.walk.last_text)
        } else {
            self.field_path.inside(0)
        };
        self.walk.visit_field(field_path, value)
    }

    fn field_position(&mut self, name: Label) -> FieldPath {
        self.position += u64::from(self.walk.is_positional);
        self.field_path.at_label(hash(name).wrapping_add(self.position))
    }

    fn field(&mut self, name: Label, value: &(impl Serialize + ?Sized)) -> Walked {
        let field_path = self.field_position(name);
        self.walk.visit_field(field_path, value)
    }

    fn skipped(&mut self, name: Label) -> Walked {
        if !self.walk.omitted_fields.contains(&name) {
            self.walk.omitted_fields.push(name);
        }
        let field_path = self.field_position(name);
        self.walk.see_at(field_path, Kind::Skipped, 0)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($method:ident($($name:ident)?) => $own:ident),+ $(; $skip:ident)? })+) => {$(
        impl ser::$compound for Compound<'_> {
            type Ok = ();
            type Error = Unstorable;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Label,)? value: &T) -> Walked {
                self.$own($($name,)? value)
            })+

            $(fn $skip(&mut self, name: Label) -> Walked {
                self.skipped(name)
            })?

            fn end(self) -> Walked {
                Ok(())
            }
        }
    )+};
}

compounds! {
    SerializeSeq { serialize_element() => element }
    SerializeTuple { serialize_element() => positional }
    SerializeTupleStruct { serialize_field() => positional }
    SerializeTupleVariant { serialize_field() => positional }
    SerializeMap { serialize_key() => element, serialize_value() => map_value }
    SerializeStruct { serialize_field(name) => field; skip_field }
    SerializeStructVariant { serialize_field(name) => field; skip_field }
}
