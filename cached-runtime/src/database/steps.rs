//! Builds an argument's path by method lookup, which tries the impl with the most references first.

use std::marker::PhantomData;

use super::methods;
use super::path::{
    Extended, Path, PathProbe, Segment, ThroughContainer, ThroughDeref, ThroughDerefMut,
};

/// Extends a path by the first segment that applies to its target.
pub trait Step: Sized {
    /// The extended path.
    type Next;

    /// Its name cannot collide with a method of the user's.
    #[inline]
    fn cached_step(self) -> PathProbe<Self::Next> {
        PathProbe(PhantomData)
    }
}

macro_rules! impl_steps {
    ($($(#[$condition:meta])? [$($references:tt)+] $segment:ty;)+) => {$(
        $(#[$condition])?
        impl<P: Path> Step for $($references)+ PathProbe<P>
        where
            $segment: Segment<P::Target>,
        {
            type Next = Extended<P, $segment>;
        }
    )+};
}

impl_steps! {
    [& & & & & & & & & &] methods::AskHandle;
    #[cfg(feature = "sqlx")] [& & & & & & & & &] methods::sqlx::AskConnection;
    #[cfg(feature = "sqlx")] [& & & & & & & &] methods::sqlx::AskExecutor;
    #[cfg(feature = "sqlx")] [& & & & & & &] methods::sqlx::AskAcquire;
    #[cfg(feature = "diesel")] [& & & & & &] methods::diesel::AskConnection;
    #[cfg(feature = "diesel-async")] [& & & & &] methods::diesel::AskAsyncConnection;
    [& & & &] ThroughContainer;
    [& & &] ThroughDerefMut;
    [& &] ThroughDeref;
}

impl<P> Step for &PathProbe<P> {
    type Next = P;
}

/// The [`HandleState`](super::HandleState) of an argument, given its [`Access`](super::Access) and
/// its [`ParameterKind`](super::ParameterKind). Eight steps reach a handle inside seven
/// wrappers.
#[doc(hidden)]
#[macro_export]
macro_rules! __get_handle_state {
    ($access:expr, $kind:ident) => {
        match $access {
            access => {
                use $crate::private::database::Step as _;
                static __CACHED_PARAMETER: $crate::private::database::Parameter =
                    $crate::private::database::Parameter::new(
                        $crate::private::database::ParameterKind::$kind,
                    );
                let path = (&&&&&&&&&&access.start_path()).cached_step();
                let path = (&&&&&&&&&&path).cached_step();
                let path = (&&&&&&&&&&path).cached_step();
                let path = (&&&&&&&&&&path).cached_step();
                let path = (&&&&&&&&&&path).cached_step();
                let path = (&&&&&&&&&&path).cached_step();
                let path = (&&&&&&&&&&path).cached_step();
                __CACHED_PARAMETER.get_state((&&&&&&&&&&path).cached_step(), access)
            }
        }
    };
}
