//! Recovers a connection's type from a type parameter that need not be `'static`.

/// Calls `ask` if `T` is `U`, apart from lifetimes.
///
/// `Any` needs `T: 'static`, and `castaway` needs a `U` without lifetimes. Neither holds for
/// `impl Executor<'_>`, which stands for `&mut Connection`.
///
/// The lifetimes in `U` may be longer than the true ones, so `ask` must not keep anything that it
/// borrows through them. That is why it is a function pointer that returns a `bool`, and why only
/// `methods.rs` may call this.
#[inline]
#[expect(unsafe_code, reason = "no safe downcast accepts a type that is not `'static`")]
pub(super) fn ask_if_type_is<T: ?Sized, U>(value: &T, ask: fn(&U) -> bool) -> Option<bool> {
    (typeid::of::<T>() == typeid::of::<U>()).then(|| {
        // SAFETY: `T` and `U` differ at most in lifetimes, which do not affect layout. The
        // reference is shared, and does not outlive the borrow of `value`.
        ask(unsafe { &*std::ptr::from_ref(value).cast::<U>() })
    })
}
