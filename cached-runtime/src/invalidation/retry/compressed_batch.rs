//! Targets, packed: a few bytes for each, where the queue takes over a hundred.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::invalidation::target::{Sweep, Target};
use crate::key::{KeySpace, Name};
use crate::store::SlotSet;

/// The most targets in a compressed batch.
pub(crate) const COMPRESSED_BATCH_LEN: usize = 1024;
/// For each delete of the queue's limit, this many bytes of compressed batches are kept.
pub(crate) const BYTES_PER_DELETE: usize = 256;

pub(crate) struct CompressedBatch {
    /// One for each combination of kind, template and marker.
    patterns: Vec<Target>,
    /// Compressed. For each target: the index of its pattern, the length of its name, and the name.
    bytes: Arc<[u8]>,
    /// Only the targets in these count.
    pub slots: SlotSet,
    /// An estimate once it has been split, and never zero.
    pub len: usize,
}

impl CompressedBatch {
    pub fn pack<'a>(
        targets: impl ExactSizeIterator<Item = &'a Target> + Clone,
        slot_of: fn(&str) -> usize,
    ) -> Self {
        let (len, mut patterns, mut bytes) = (targets.len(), Vec::<Target>::new(), Vec::new());
        let slots = targets.clone().map(|target| slot_of(&target.name)).collect();
        let sort = |target: &Target| {
            (target.kind, target.template.map(std::ptr::from_ref), target.pending_commit)
        };
        for target in targets {
            let index = patterns
                .iter()
                .position(|pattern| sort(pattern) == sort(target))
                .unwrap_or_else(|| {
                    patterns.push(Target { name: Name::default(), ..*target });
                    patterns.len() - 1
                });
            bytes.put_u16(index as u16);
            bytes.put_u32(target.name.len() as u32);
            bytes.put_slice(target.name.as_bytes());
        }
        let bytes = zstd::bulk::compress(&bytes, 1).expect("zstd takes any bytes");
        Self { patterns, bytes: bytes.into(), slots, len }
    }

    /// Takes out the targets in these slots, if it has any.
    pub fn split_off(&mut self, slots: &SlotSet) -> Option<Self> {
        let (all, slots) = (self.slots.count(), self.slots.split_off(slots));
        let len = (self.len * slots.count()).div_ceil(all.max(1));
        self.len = (self.len - len).max(1);
        (len > 0).then(|| Self {
            patterns: self.patterns.clone(),
            bytes: self.bytes.clone(),
            slots,
            len,
        })
    }

    pub fn unpack(&self, slot_of: fn(&str) -> usize) -> Vec<Target> {
        let bytes = zstd::decode_all(&self.bytes[..]).expect("`pack` has made these bytes");
        let (mut rest, mut targets) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let (pattern, len) =
                (&self.patterns[usize::from(rest.get_u16())], rest.get_u32() as usize);
            let name = rest.split_off(..len).and_then(|name| str::from_utf8(name).ok());
            let name = name.expect("`pack` has written a name");
            if self.slots.contains(slot_of(name)) {
                targets.push(Target { name: name.into(), ..*pattern });
            }
        }
        targets
    }

    /// The sweeps that do all that its targets would.
    pub fn widened(&self, root: &KeySpace) -> impl Iterator<Item = Sweep> {
        self.patterns.iter().map(|pattern| pattern.widened(root))
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.patterns[..]) + self.bytes.len() + self.slots.size()
    }
}
