//! A password that expires, and the user's code that supplies it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::clock::MAX_DURATION;

/// What a [credentials provider](crate::Builder::credentials) answers.
#[derive(Clone)]
#[cfg_attr(not(feature = "redis"), expect(dead_code))]
pub struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: String,
    pub(crate) valid_for: Duration,
}

impl Credentials {
    /// A password or a token, and the time that it has left.
    pub fn new(password: impl Into<String>, valid_for: Duration) -> Self {
        Self { username: None, password: password.into(), valid_for: valid_for.min(MAX_DURATION) }
    }

    /// The user, in place of the builder's or the URL's.
    #[must_use]
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.username = Some(username.into());
        self
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").field("valid_for", &self.valid_for).finish_non_exhaustive()
    }
}

type Ask = dyn Fn() -> LocalBoxFuture<'static, Result<Credentials, String>> + Send + Sync;

/// Equal only to its clones.
#[derive(Clone)]
pub(crate) struct Provider(pub Arc<Ask>);

impl PartialEq for Provider {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Provider {}

impl Hash for Provider {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}
