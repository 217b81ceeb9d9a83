//! How large an entry is going to be, so that the store can pace the reads of large ones.

use std::sync::OnceLock;

use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_64;

use crate::stats::Counters;
use crate::store::{CHUNK, LARGE};

const MAX_KEYS: usize = 16_384;
const WINDOW_BYTES: usize = 4 << 20;

/// The entries that were large when they were last seen, by the hashes of their names.
#[derive(Default)]
pub(crate) struct Sizes(OnceLock<Cache<u64, usize>>);

impl Sizes {
    /// Takes the size of an entry that was read or written.
    #[inline]
    pub fn note(&self, template: &Counters, name: &str, size: usize) {
        if size >= LARGE || template.usual_size().is_some() {
            self.note_among_large(template, name, size);
        }
    }

    fn note_among_large(&self, template: &Counters, name: &str, size: usize) {
        let (sizes, hash) = (self.0.get_or_init(|| Cache::new(MAX_KEYS)), xxh3_64(name.as_bytes()));
        let known = sizes.get(&hash);
        // One hot key must not speak for all the others.
        if known.is_none() || template.usual_size().is_none() {
            template.note_size(size);
        }
        if size >= LARGE && known != Some(size) {
            sizes.insert(hash, size);
        } else if size < LARGE && known.is_some() {
            sizes.remove(&hash);
        }
    }

    /// How many of a batch's keys to read at once.
    pub fn window(template: &Counters) -> usize {
        template.usual_size().map_or(CHUNK, |size| (WINDOW_BYTES / size).clamp(1, CHUNK))
    }

    /// Zero for a small one. A key that is not known goes by the others of its template.
    pub fn expected(&self, template: &Counters, name: &str) -> usize {
        let Some((usual, sizes)) = template.usual_size().zip(self.0.get()) else { return 0 };
        sizes.get(&xxh3_64(name.as_bytes())).unwrap_or(if usual >= LARGE { usual } else { 0 })
    }
}
