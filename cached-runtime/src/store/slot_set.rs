//! A set of hash slots.

pub(crate) const SLOTS: usize = 16_384;

#[derive(Clone, Default)]
pub(crate) struct SlotSet(Vec<u64>);

impl SlotSet {
    pub fn all() -> Self {
        Self(vec![u64::MAX; SLOTS / 64])
    }

    pub fn contains(&self, slot: usize) -> bool {
        self.0.get(slot / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    pub fn insert(&mut self, slot: usize) {
        self.0.resize(self.0.len().max(slot / 64 + 1), 0);
        self.0[slot / 64] |= 1 << (slot % 64);
    }

    #[cfg(feature = "redis")]
    pub fn first(&self) -> Option<usize> {
        let index = self.0.iter().position(|word| *word != 0)?;
        Some(64 * index + self.0[index].trailing_zeros() as usize)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    /// Takes out the slots that are also in `mask`.
    pub fn split_off(&mut self, mask: &Self) -> Self {
        let taken = Self(self.0.iter().zip(&mask.0).map(|(word, mask)| word & mask).collect());
        self.0.iter_mut().zip(&mask.0).for_each(|(word, mask)| *word &= !mask);
        taken
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }
}

impl FromIterator<usize> for SlotSet {
    fn from_iter<I: IntoIterator<Item = usize>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}
