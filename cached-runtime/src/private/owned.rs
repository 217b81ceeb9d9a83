//! Owned copies of arguments, for loads in the background.

use std::borrow::Borrow;

/// A borrowed argument that can be copied and lent again.
#[diagnostic::on_unimplemented(
    message = "a background load cannot own a copy of `{Self}`",
    label = "this argument is borrowed",
    note = "`stale`, `refresh_ahead` and `soft_timeout` outlive the call, so the argument must be `Clone + Send + Sync + 'static`; an `Arc` makes it so"
)]
pub trait Own {
    /// The copy.
    type Owned: Borrow<Self> + Send + Sync + 'static;

    /// Makes the copy.
    fn own(&self) -> Self::Owned;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync + 'static> + ?Sized> Own for T {
    type Owned = T::Owned;

    fn own(&self) -> T::Owned {
        self.to_owned()
    }
}

#[diagnostic::on_unimplemented(
    message = "a background load cannot take `{Self}` to another task",
    note = "`stale`, `refresh_ahead` and `soft_timeout` outlive the call, so the argument must be `Send + 'static`"
)]
pub trait Sendable: Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Sendable for T {}

/// Checks an argument that is passed by value.
pub fn sendable<T: Sendable>(argument: T) -> T {
    argument
}
