//! Finds the fields that `Deserialize` declares and `Serialize` never writes, as with
//! `#[serde(skip_serializing)]`. Such a field comes back as its default.
//!
//! It decodes the value through a deserializer that notes each struct's declared and written
//! names. A declared name may be an alias, so each unwritten one is given to the struct's own field
//! parser, whose enum variant tells which field it stands for.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::hash::BuildHasher;
use std::mem::discriminant;

use serde::Serialize;
use serde::de::value::StrDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::format::{Codec, msgpack_reader};
use super::shape_cache::ShapeCache;
use super::summary::Summary;

type Label = &'static str;
type Labels = &'static [Label];
/// The type of a struct's visitor, and the names that it declares.
type Declaration = (TypeId, Labels);

static COMPLETE_SHAPES: ShapeCache = ShapeCache::new();

/// False if a struct in `value` has a field that is not serialized. Without `PartialEq`, nothing
/// can show that such a field holds its default.
pub(crate) fn compare_declared_fields<V: Serialize + DeserializeOwned>(
    value: &V,
    _copy: &V,
    summary: &Summary,
) -> bool {
    COMPLETE_SHAPES.passes(typeid::of::<V>(), summary.shape, &|| {
        // Only another codec can hold a value that MessagePack cannot.
        let Some(bytes) = Codec::Msgpack.write_up_to(usize::MAX, value) else { return true };
        let decode = |structs: &RefCell<Structs>| {
            _ = V::deserialize(Traced::new(&mut msgpack_reader(&bytes), structs));
        };
        are_all_fields_written(&decode, &summary.omitted_fields)
    })
}

fn are_all_fields_written(decode: &dyn Fn(&RefCell<Structs>), omitted_fields: &[Label]) -> bool {
    let structs = RefCell::new(Structs { by_names: HashMap::new(), has_new_name: true });
    // A pass can parse one unwritten name at the end of each struct.
    while std::mem::take(&mut structs.borrow_mut().has_new_name) {
        decode(&structs);
    }
    structs.into_inner().by_names.values().all(|names| {
        let is_written = |field_id| {
            names.iter().any(|(name, parsed)| {
                parsed.field_id == field_id && (parsed.is_written || omitted_fields.contains(name))
            })
        };
        names.values().all(|parsed| is_written(parsed.field_id))
    })
}

struct Structs {
    by_names: HashMap<Declaration, HashMap<Label, ParsedName>>,
    has_new_name: bool,
}

struct ParsedName {
    /// Equal for a field's name and its aliases.
    field_id: u64,
    is_written: bool,
}

/// Wraps each of serde's roles, so that the structs at every depth are seen.
struct Traced<'a, T> {
    inner: T,
    structs: &'a RefCell<Structs>,
    /// For the visitor and the entries of a struct.
    declaration: Option<Declaration>,
}

impl<'a, T> Traced<'a, T> {
    fn new(inner: T, structs: &'a RefCell<Structs>) -> Self {
        Self { inner, structs, declaration: None }
    }
}

macro_rules! forward_with_visitor {
    ($($method:ident($($argument:ident: $type:ty),*))+) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.inner.$method($($argument,)* Traced::new(visitor, self.structs))
        }
    )+};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Traced<'_, D> {
    type Error = D::Error;

    // MessagePack describes itself, so the other hints change nothing.
    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit seq tuple
        tuple_struct map identifier ignored_any
    }

    forward_with_visitor! {
        deserialize_any()
        deserialize_i128()
        deserialize_u128()
        deserialize_option()
        deserialize_unit_struct(name: Label)
        deserialize_newtype_struct(name: Label)
        deserialize_enum(name: Label, variants: Labels)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Label,
        fields: Labels,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let visitor = Traced {
            inner: visitor,
            structs: self.structs,
            declaration: Some((typeid::of::<V>(), fields)),
        };
        self.inner.deserialize_struct(name, fields, visitor)
    }
}

macro_rules! forward_visits {
    ($($method:ident($($value:ident: $type:ty)?))+) => {$(
        fn $method<E: de::Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )+};
}

macro_rules! forward_nested_visits {
    ($($method:ident($role:ident))+) => {$(
        fn $method<T: $role<'de>>(self, inner: T) -> Result<V::Value, T::Error> {
            self.inner.$method(Traced { inner, structs: self.structs, declaration: self.declaration })
        }
    )+};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Traced<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    // Serde passes the narrower numbers and the owned texts to these.
    forward_visits! {
        visit_bool(value: bool) visit_i64(value: i64) visit_i128(value: i128) visit_u64(value: u64)
        visit_u128(value: u128) visit_f64(value: f64) visit_str(value: &str)
        visit_borrowed_str(value: &'de str) visit_bytes(value: &[u8])
        visit_borrowed_bytes(value: &'de [u8]) visit_none() visit_unit()
    }

    forward_nested_visits! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer) visit_seq(SeqAccess)
        visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Traced<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Traced::new(deserializer, self.structs))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Traced<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(Traced::new(seed, self.structs))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Traced<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Some(declaration) = self.declaration else {
            return self.inner.next_key_seed(Traced::new(seed, self.structs));
        };
        let written_name = self.inner.next_key::<&str>()?;
        let declared_name = self.structs.borrow_mut().select_name(declaration, written_name);
        let Some(name) = written_name.or(declared_name) else { return Ok(None) };
        let field = seed.deserialize(StrDeserializer::<A::Error>::new(name))?;
        if let Some(name) = declared_name {
            let field_id = foldhash::quality::FixedState::default().hash_one(discriminant(&field));
            let parsed = ParsedName { field_id, is_written: written_name.is_some() };
            self.structs.borrow_mut().add_name(declaration, name, parsed);
        }
        Ok(written_name.map(|_| field))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(Traced::new(seed, self.structs))
    }
}

impl Structs {
    /// The declared name that is `written_name`, or without one, any that has not been parsed.
    fn select_name(
        &mut self,
        declaration: Declaration,
        written_name: Option<&str>,
    ) -> Option<Label> {
        let parsed = self.by_names.entry(declaration).or_default();
        let is_selected = |name: &Label| {
            written_name.map_or(!parsed.contains_key(name), |written| written == *name)
        };
        declaration.1.iter().copied().find(is_selected)
    }

    fn add_name(&mut self, declaration: Declaration, name: Label, parsed: ParsedName) {
        self.has_new_name |= !parsed.is_written;
        self.by_names.entry(declaration).or_default().insert(name, parsed);
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Traced<'a, A> {
    type Error = A::Error;
    type Variant = Traced<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (variant, access) = self.inner.variant_seed(seed)?;
        Ok((variant, Traced::new(access, self.structs)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Traced<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(Traced::new(seed, self.structs))
    }

    forward_with_visitor!(tuple_variant(len: usize));

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: Labels,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        let declaration = Some((typeid::of::<V>(), fields));
        self.inner
            .struct_variant(fields, Traced { inner: visitor, structs: self.structs, declaration })
    }
}
