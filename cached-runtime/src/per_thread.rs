//! A value for each thread, which can be asked for while the thread ends.
//!
//! The destructor of a user's thread-local may make cached calls. The `thread_local` crate panics
//! there, which aborts the process. It also takes a global lock, which a `fork` may inherit.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Bucket `n` has the values of the threads numbered from `2^n` to `2^(n + 1) - 1`.
const BUCKET_COUNT: usize = 14;

/// One bit for each number that a thread has. Zero is nobody's.
static NUMBERS_IN_USE: [AtomicU64; (1 << BUCKET_COUNT) / 64] = [const { AtomicU64::new(0) }; _];

thread_local! {
    /// Zero before the first use, and after the guard's destructor.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    static GUARD: NumberGuard = const { NumberGuard };
}

/// Passes the thread's number, and with it its values, to a later thread.
struct NumberGuard;

impl Drop for NumberGuard {
    fn drop(&mut self) {
        let number = NUMBER.replace(0);
        NUMBERS_IN_USE[number / 64].fetch_and(!(1 << (number % 64)), Release);
    }
}

/// Takes the lowest free number. `None` if there is none, or the thread is ending.
#[cold]
fn acquire_number() -> Option<usize> {
    GUARD.try_with(|_| ()).ok()?;
    let number = (1..1 << BUCKET_COUNT).find(|number| {
        let (word, bit) = (&NUMBERS_IN_USE[number / 64], 1 << (number % 64));
        word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Acquire) & bit == 0
    })?;
    NUMBER.set(number);
    Some(number)
}

pub(crate) struct PerThread<T>([OnceLock<Box<[OnceLock<T>]>>; BUCKET_COUNT]);

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self([const { OnceLock::new() }; _])
    }
}

impl<T> PerThread<T> {
    /// This thread's value, if it has one.
    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        let number = NUMBER.get();
        let bucket = number.checked_ilog2()? as usize;
        self.0.get(bucket)?.get()?.get(number ^ (1 << bucket))?.get()
    }

    /// `None` if the thread can have no value of its own.
    #[inline(always)]
    pub fn get_or_init(&self, create: impl FnOnce() -> T) -> Option<&T> {
        self.get().or_else(|| self.insert(create))
    }

    #[inline(always)]
    pub fn get_or_default(&self) -> Option<&T>
    where
        T: Default,
    {
        self.get_or_init(T::default)
    }

    #[cold]
    fn insert(&self, create: impl FnOnce() -> T) -> Option<&T> {
        let number = Some(NUMBER.get()).filter(|number| *number != 0).or_else(acquire_number)?;
        let bucket = number.ilog2() as usize;
        let values =
            self.0[bucket].get_or_init(|| (0..1 << bucket).map(|_| OnceLock::new()).collect());
        Some(values[number ^ (1 << bucket)].get_or_init(create))
    }

    /// The values of all threads, also of those that have ended.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(OnceLock::get).flatten().filter_map(OnceLock::get)
    }
}
