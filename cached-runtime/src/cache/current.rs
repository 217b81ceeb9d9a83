//! Which cache a call uses.

use std::borrow::Cow;
use std::sync::Arc;

use super::builder::Builder;
use super::handle::Cache;
use crate::engine::{Context, DEFAULT, Handle};

impl Cache {
    /// The cache of the innermost [`scope`](Self::scope), or else the default one. Unless one was
    /// installed, the default is built from the environment at first use.
    pub fn current() -> Self {
        Context::with(|context| Self(resolve(None, context, false).into_owned()))
    }

    /// The handle that a write or an operator's call goes through: this one, in the current
    /// partition unless it names another.
    pub(crate) fn for_writing(&self) -> Handle {
        Context::with(|context| resolve_writer(Some(self), context))
    }
}

/// The cache of a call that is outside every scope.
#[inline]
pub(crate) fn unscoped(explicit: Option<&Cache>) -> &Handle {
    match explicit {
        Some(cache) => &cache.0,
        None => DEFAULT.get_or_init(|| Builder::from_environment().0),
    }
}

/// The cache of a read. Whichever it is, it takes the partition of the scope, unless the value is
/// `shared` by all.
#[inline]
pub(crate) fn resolve<'a>(
    explicit: Option<&'a Cache>,
    context: Option<&'a Arc<Context>>,
    is_shared: bool,
) -> Cow<'a, Handle> {
    let scope = context.and_then(|context| context.cache.as_ref());
    let cache = scope.filter(|_| explicit.is_none()).unwrap_or_else(|| unscoped(explicit));
    match scope.filter(|scope| explicit.is_some() && !scope.space.is_root()) {
        _ if is_shared && cache.space.is_root() => Cow::Borrowed(cache),
        _ if is_shared => Cow::Owned(cache.in_space(cache.engine.root.clone())),
        Some(scope) => Cow::Owned(cache.in_space(cache.space.within(&scope.space))),
        None => Cow::Borrowed(cache),
    }
}

/// Like [`resolve`], except that a handle for another tenant than the scope's keeps its own
/// partition. So one tenant's request can invalidate another's entries by naming it.
pub(crate) fn resolve_writer(explicit: Option<&Cache>, context: Option<&Arc<Context>>) -> Handle {
    let scope = context.and_then(|context| context.cache.as_ref());
    match explicit.zip(scope) {
        Some((Cache(cache), scope)) if !cache.space.contains(&scope.space) => cache.clone(),
        _ => resolve(explicit, context, false).into_owned(),
    }
}
