//! Which slot goes when room is needed: S3-FIFO.
//!
//! A new value waits in a small queue, and joins the main one only if it is read there. So keys
//! that are read once, as in a scan, push out nothing that matters. One that comes back soon after
//! it was dropped is known by its ghost, and goes straight to the main queue. There a slot gets one
//! more round for each hit, up to a few.

use super::slot::Slot;

/// The small queue has one in so many of the slots.
const SMALL_DIVISOR: usize = 10;

/// Slots by their positions, linked through [`Slot::next`].
#[derive(Clone, Copy, Default)]
pub(super) struct Queue {
    first: u32,
    last: u32,
    len: usize,
}

impl Queue {
    pub fn push(&mut self, slots: &mut [Slot], position: u32) {
        match self.len {
            0 => self.first = position,
            _ => slots[self.last as usize].next = position,
        }
        (self.last, self.len) = (position, self.len + 1);
    }

    pub fn pop(&mut self, slots: &[Slot]) -> Option<u32> {
        self.len = self.len.checked_sub(1)?;
        let next = slots[self.first as usize].next;
        Some(std::mem::replace(&mut self.first, next))
    }
}

#[derive(Default)]
pub(super) struct Eviction {
    small: Queue,
    main: Queue,
    /// Bits of the hashes of keys that have left the small queue unread. A newer one overwrites an
    /// older one.
    ghosts: Box<[u16]>,
}

impl Eviction {
    pub fn admit(&mut self, slots: &mut [Slot], position: u32, hash: u64) {
        let is_known = self.ghost(hash).is_some_and(|(index, mark)| {
            let is_known = *index == mark;
            *index *= u16::from(!is_known);
            is_known
        });
        (if is_known { &mut self.main } else { &mut self.small }).push(slots, position);
    }

    /// Takes a slot out of the queues, which may be one that is no longer in use. Also says whether
    /// it should leave a ghost.
    pub fn next_victim(
        &mut self,
        slots: &mut [Slot],
        mut is_read_elsewhere: impl FnMut(&Slot) -> bool,
    ) -> Option<(u32, bool)> {
        // Other threads could keep a slot read for ever.
        let mut questions = 0..self.small.len + self.main.len;
        loop {
            let is_new = self.small.len * (SMALL_DIVISOR - 1) > self.main.len;
            let position = (if is_new { &mut self.small } else { &mut self.main }).pop(slots)?;
            let slot = &mut slots[position as usize];
            let is_contended = slot.thread == Slot::CONTENDED;
            if slot.uses == 0
                && !(is_contended && questions.next().is_some() && is_read_elsewhere(slot))
            {
                return Some((position, is_new));
            }
            slot.uses = if is_new { 0 } else { slot.uses.saturating_sub(1) };
            self.main.push(slots, position);
        }
    }

    pub fn leave_ghost(&mut self, hash: u64) {
        let slots = self.small.len + self.main.len + 1;
        if !(slots / 2..2 * slots).contains(&self.ghosts.len()) || self.ghosts.is_empty() {
            self.ghosts = vec![0; slots].into();
        }
        if let Some((index, mark)) = self.ghost(hash) {
            *index = mark;
        }
    }

    fn ghost(&mut self, hash: u64) -> Option<(&mut u16, u16)> {
        let index = (u64::from(hash as u32) * self.ghosts.len() as u64) >> 32;
        Some((self.ghosts.get_mut(index as usize)?, (hash >> 48) as u16 | 1))
    }

    /// Moves the slots that are in use to a new list, in the same order.
    pub fn compact(&mut self, slots: &mut [Slot], in_use: usize) -> Vec<Slot> {
        let mut kept = Vec::with_capacity(in_use);
        for queue in [&mut self.small, &mut self.main] {
            let mut old = std::mem::take(queue);
            while let Some(position) = old.pop(slots) {
                if slots[position as usize].weight > 0 {
                    let new_position = kept.len() as u32;
                    kept.push(std::mem::take(&mut slots[position as usize]));
                    queue.push(&mut kept, new_position);
                }
            }
        }
        kept
    }
}
