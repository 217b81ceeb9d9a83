//! Values that have left the tier. A user's `Drop` may be slow or call a cached function, so it runs
//! under no lock, and never on the thread that receives invalidations and sends heartbeats.

use smallvec::SmallVec;

use crate::clock::{drop_on_blocking_thread, is_background_thread};
use crate::codec::Shared;

#[derive(Default)]
pub(crate) struct Removed(SmallVec<Shared, 2>);

impl Removed {
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    #[inline]
    pub fn extend(&mut self, value: Option<Shared>) {
        self.0.extend(value);
    }
}

impl Drop for Removed {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() && is_background_thread() {
            drop_on_blocking_thread(std::mem::take(&mut self.0));
        }
    }
}
