//! The closure of the `weigher` option, without its value's type.

use super::erased::Boxed;

/// Gives the number of bytes that a value takes.
#[derive(Clone, Copy)]
pub struct Weigher(&'static (dyn Fn(&Boxed) -> usize + Send + Sync));

impl Weigher {
    pub(crate) fn new<V: 'static, F: Fn(&V) -> usize + Send + Sync + 'static>(closure: F) -> Self {
        const { assert!(size_of::<F>() == 0, "the closure of `weigher` must not capture a variable") };
        let weigh =
            move |value: &Boxed| closure((**value).get().expect("it has the function's type"));
        // Boxing a value of size zero allocates nothing.
        Self(Box::leak(Box::new(weigh)))
    }

    pub(crate) fn weigh(self, value: &Boxed) -> usize {
        self.0(value)
    }
}

impl std::fmt::Debug for Weigher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Weigher")
    }
}
