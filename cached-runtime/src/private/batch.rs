//! The typed side of `batch`: ids in, and a map out.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use parking_lot::Mutex;

use super::begin::Peek;
use super::errors::Errors;
use super::probe::{Equal, Probe};
use super::returns::Returns;
use crate::cache::{Cache, resolve};
use crate::codec::{Cacheable, Types};
use crate::engine::{Context, Load, Loaded, NewCall, Origin, Outcomes, Purpose, ReadyOrBoxed};
use crate::key::KeyWriter;

/// What a batch function returns inside its `Result`.
#[diagnostic::on_unimplemented(
    message = "a `batch` function returns a map from id to value, and this is `{Self}`",
    note = "return `HashMap<Id, V>` or `BTreeMap<Id, V>`, or one of them in a `Result`"
)]
pub trait BatchMap: Sized {
    /// The key of the map.
    type Id: Clone + Eq + Hash;
    /// Its value.
    type Value;

    /// An empty one.
    fn with_room(capacity: usize) -> Self;
    /// Adds a value.
    fn put(&mut self, id: Self::Id, value: Self::Value);
    /// Removes a value.
    fn take(&mut self, id: &Self::Id) -> Option<Self::Value>;
    /// Whether it has none.
    fn is_spent(&self) -> bool;
    /// Takes it apart.
    fn into_pairs(self) -> Vec<(Self::Id, Self::Value)>;
}

#[diagnostic::do_not_recommend]
impl<I: Clone + Eq + Hash, V, S: BuildHasher + Default> BatchMap for HashMap<I, V, S> {
    type Id = I;
    type Value = V;

    fn with_room(capacity: usize) -> Self {
        Self::with_capacity_and_hasher(capacity, S::default())
    }

    fn put(&mut self, id: I, value: V) {
        self.insert(id, value);
    }

    fn take(&mut self, id: &I) -> Option<V> {
        self.remove(id)
    }

    fn is_spent(&self) -> bool {
        self.is_empty()
    }

    fn into_pairs(self) -> Vec<(I, V)> {
        self.into_iter().collect()
    }
}

#[diagnostic::do_not_recommend]
impl<I: Clone + Ord + Hash, V> BatchMap for BTreeMap<I, V> {
    type Id = I;
    type Value = V;

    fn with_room(_: usize) -> Self {
        Self::new()
    }

    fn put(&mut self, id: I, value: V) {
        self.insert(id, value);
    }

    fn take(&mut self, id: &I) -> Option<V> {
        self.remove(id)
    }

    fn is_spent(&self) -> bool {
        self.is_empty()
    }

    fn into_pairs(self) -> Vec<(I, V)> {
        self.into_iter().collect()
    }
}

/// The ids of a call's keys, in order.
pub struct Ids<M, I> {
    all: Vec<I>,
    unasked: Unasked<M>,
}

/// What the body has returned beyond the ids that it was asked for, which may be one of those in
/// another spelling. It goes to the caller, also from a load in another task.
type Unasked<M> = Arc<Mutex<Option<M>>>;

/// The ids that the body has to load.
pub struct Missing<M, I> {
    /// In the order of the call.
    pub ids: Vec<I>,
    unasked: Unasked<M>,
}

/// A batch call: the values that the local tier had, and the ids that it did not.
pub struct Batch<M, I> {
    found: M,
    /// One for each key.
    pub ids: Ids<M, I>,
}

type Id<S> = <<S as Returns>::Value as BatchMap>::Id;
type Item<S> = <<S as Returns>::Value as BatchMap>::Value;

/// The steps of a batch, as methods of its return type.
pub trait BatchSteps: Returns {
    /// Starts a call with one key for each distinct id that the local tier lacks. `prepare` adds
    /// the key's tags.
    fn begin_batch(
        self,
        cache: Option<&Cache>,
        origin: Origin,
        ids: &[Id<Self>],
        key: impl Fn(&Id<Self>, &mut KeyWriter),
        prepare: impl Fn(&Id<Self>, &mut NewCall),
    ) -> (Batch<Self::Value, Id<Self>>, NewCall)
    where
        Self::Value: BatchMap<Value: Cacheable<Self::Coding>>,
    {
        Context::with(|context| {
            let cache = &*resolve(cache, context, origin.is_shared);
            let types = const { &Types::new(Item::<Self>::VALUE_TYPE, true) };
            let mut call = NewCall::new(cache, context, origin, *types, Purpose::GetOrLoad);
            let mut batch = Batch {
                found: Self::Value::with_room(ids.len()),
                ids: Ids { all: Vec::new(), unasked: Arc::default() },
            };
            let mut seen = HashSet::with_capacity_and_hasher(
                ids.len(),
                foldhash::fast::RandomState::default(),
            );
            let space = cache.space_for(types);
            let is_audited = cache.engine.settings.audit.draw();
            call.audit_if(is_audited);
            let peek = Peek::in_context(cache, context, &origin, types).filter(|_| !is_audited);
            let mut name = space.entry(|_| {});
            for id in ids.iter().filter(|id| seen.insert(*id)) {
                space.next_entry(&mut name, |out| key(id, out));
                match peek.and_then(|peek| peek.read_name(name.as_str())) {
                    Some(Some(value)) => {
                        batch.found.put(id.clone(), Item::<Self>::from_shared(value))
                    }
                    Some(None) => {}
                    None => {
                        if batch.ids.all.is_empty() {
                            call.expect_keys(ids.len());
                            batch.ids.all.reserve_exact(ids.len());
                        }
                        call.push(name.as_str(), |out| key(id, out));
                        prepare(id, &mut call);
                        batch.ids.all.push(id.clone());
                    }
                }
            }
            (batch, call)
        })
    }

    /// Makes the result of the call.
    fn assemble_batch(
        self,
        Batch { mut found, ids }: Batch<Self::Value, Id<Self>>,
        errors: Errors<Self::Error>,
        outcomes: Result<Outcomes, Self::Error>,
    ) -> Self::Whole
    where
        Self::Value: BatchMap<Value: Cacheable<Self::Coding>>,
    {
        let unasked = ids.unasked.lock().take().into_iter().flat_map(BatchMap::into_pairs);
        unasked.for_each(|(id, value)| found.put(id, value));
        let add = |(id, outcome)| {
            errors.unpack(outcome).map(|value| value.map_or((), |value| found.put(id, value)))
        };
        let added =
            outcomes.and_then(|outcomes| ids.all.into_iter().zip(outcomes).try_for_each(add));
        Self::join(added.map(|()| Some(found)))
    }

    /// For asking what the type of one value can do.
    fn item_probe(self) -> Probe<Item<Self>>
    where
        Self::Value: BatchMap,
    {
        Probe::new()
    }

    /// Stores each missing id's value, or a `None` where the body left it out.
    fn store_batch(
        self,
        mut load: Load,
        missing: &Missing<Self::Value, Id<Self>>,
        mut loaded: Option<Self::Value>,
        equal: Equal<Item<Self>>,
        mut options: impl FnMut(&mut Loaded, &Id<Self>, &Item<Self>),
    ) -> ReadyOrBoxed<Outcomes>
    where
        Self::Value: BatchMap<Value: Cacheable<Self::Coding>>,
    {
        let describe = |id| {
            let value = loaded.as_mut().and_then(|loaded| loaded.take(id));
            load.describe::<Self::Coding, _>(value, equal, &mut |described, value| {
                options(described, id, value)
            })
        };
        let mut described: Vec<Loaded> = missing.ids.iter().map(describe).collect();
        if let Some(rest) = loaded.filter(|rest| !rest.is_spent()) {
            *missing.unasked.lock() = Some(rest);
            load.discard_absences(&mut described);
        }
        load.finish(described)
    }
}

impl<S: Returns> BatchSteps for S {}

impl<M, I: Clone> Ids<M, I> {
    /// The ids that the body has to load.
    pub fn missing(&self, load: impl Borrow<Load>) -> Missing<M, I> {
        let ids =
            load.borrow().indices().into_iter().map(|index| self.all[index].clone()).collect();
        Missing { ids, unasked: self.unasked.clone() }
    }
}

impl<M, I: Clone> Clone for Ids<M, I> {
    fn clone(&self) -> Self {
        Self { all: self.all.clone(), unasked: self.unasked.clone() }
    }
}
