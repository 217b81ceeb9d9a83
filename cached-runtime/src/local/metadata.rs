//! What the values of one function have in common, and which calls may be served them.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;

use crate::codec::{Codec, Types, ValueType};
use crate::stats::{Counters, Row};

/// The function that has loaded or last read a value.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub engine: u64,
    /// Functions that share a key but not their tags or `local` do not share its local value.
    pub signature: u64,
    /// Its type arguments and their hash, if it has any.
    pub instance: Option<(&'static str, u64)>,
    pub value_type: &'static ValueType,
    pub codec: Codec,
}

/// A call that looks for a value.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub engine: u64,
    pub signature: u64,
    pub instance: &'static str,
    pub types: &'static Types,
}

pub(super) struct FunctionMetadata {
    pub function: Function,
    pub counters: Arc<Counters>,
    /// Written under the shard's lock, which spares a hit the search for its thread's row.
    pub row: Arc<Row>,
    /// Of the slots that hold only a number.
    pub stem: &'static [u8],
}

/// A shard's metadata. They are as many as the program has functions, and are never removed.
#[derive(Default)]
pub(super) struct MetadataTable {
    all: Vec<FunctionMetadata>,
    index: HashTable<u16>,
}

impl Function {
    fn is(&self, other: &Self) -> bool {
        let facts = |f: &Self| (f.engine, f.signature, f.instance.map(|(_, hash)| hash), f.codec);
        facts(self) == facts(other)
            && std::ptr::eq(self.value_type, other.value_type)
            && self.instance == other.instance
    }
}

impl FunctionMetadata {
    /// Whether the reader may have the value, leaving its signature aside.
    #[inline(always)]
    pub fn admit(&self, reader: &Reader, is_absent: bool) -> bool {
        let Function { engine, instance, value_type, .. } = &self.function;
        let is_same = |name: &str| std::ptr::eq(name, reader.instance) || name == reader.instance;
        *engine == reader.engine
            && instance.is_none_or(|(name, _)| is_same(name))
            && if is_absent { reader.types.optional } else { value_type.is(reader.types.value) }
            && !self.counters.switched_off.load(Relaxed)
    }
}

impl MetadataTable {
    #[inline]
    pub fn get(&self, number: u16) -> &FunctionMetadata {
        &self.all[usize::from(number)]
    }

    /// `None` once the numbers are used up.
    pub fn number_of(&mut self, function: &Function, counters: &Arc<Counters>) -> Option<u16> {
        let hash = |counters: &Arc<Counters>| {
            foldhash::fast::FixedState::default().hash_one(Arc::as_ptr(counters))
        };
        let Self { all, index } = self;
        let is_it = |number: &u16| {
            let metadata = &all[usize::from(*number)];
            Arc::ptr_eq(&metadata.counters, counters) && metadata.function.is(function)
        };
        if let Some(number) = index.find(hash(counters), is_it) {
            return Some(*number);
        }
        let (number, text) = (all.len().try_into().ok()?, counters.template.text);
        let stem = text.split('<').next().unwrap_or(text).as_bytes();
        all.reserve_exact(1 + all.len() / 2);
        all.push(FunctionMetadata {
            function: *function,
            counters: counters.clone(),
            row: counters.new_row(),
            stem,
        });
        index.insert_unique(hash(counters), number, |old| hash(&all[usize::from(*old)].counters));
        Some(number)
    }
}
