//! Which result tags and dependencies each key's entry had last time, so that a read can ask for
//! their versions along with it. A wrong hint costs a round trip, and nothing else.

use std::sync::{Arc, OnceLock};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::key::Name;

const CAPACITY: u64 = 16 << 20;
/// About what the table and the allocator add to a name.
const OVERHEAD: usize = 56;

#[derive(Default)]
pub(crate) struct Hints(OnceLock<Cache<Name, Arc<[Name]>, Size>>);

#[derive(Clone)]
struct Size;

impl Weighter<Name, Arc<[Name]>> for Size {
    fn weight(&self, key: &Name, names: &Arc<[Name]>) -> u64 {
        names.iter().chain([key]).map(|name| (OVERHEAD + name.len()) as u64).sum()
    }
}

impl Hints {
    pub fn get(&self, key: &Name) -> Option<Arc<[Name]>> {
        self.0.get()?.get(key)
    }

    pub fn set(&self, key: &Name, names: Arc<[Name]>) {
        let table = self.0.get_or_init(|| Cache::with_weighter(4096, CAPACITY, Size));
        table.insert(key.clone(), names);
    }
}
