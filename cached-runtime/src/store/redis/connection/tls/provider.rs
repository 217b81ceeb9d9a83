//! Finds the application's crypto provider.
//!
//! `ClientConfig::builder` panics unless rustls has exactly one provider, or one is installed, and
//! installing one fails the second time. So this crate turns on none of rustls's, and installs none.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::CryptoProvider;

use crate::error::Error;

/// Take the place of the modules that rustls was built without.
#[allow(dead_code, reason = "that depends on the application's features")]
mod absent {
    pub fn default_provider() -> Option<super::CryptoProvider> {
        None
    }
}
#[allow(unused_imports, reason = "that depends on the application's features")]
use {absent as aws_lc_rs, absent as ring};

/// The installed one, or else one that rustls was built with, or else Graviola.
pub(super) fn choose() -> Result<Arc<CryptoProvider>, Error> {
    let installed = CryptoProvider::get_default().cloned();
    installed.or_else(|| built_in().or_else(graviola).map(Arc::new)).ok_or_else(|| {
        Error::invalid("TLS needs a crypto provider on this processor: add rustls with its `aws_lc_rs` or `ring` feature")
    })
}

#[allow(
    unused_imports,
    deprecated,
    clippy::useless_conversion,
    reason = "that depends on the application's features"
)]
fn built_in() -> Option<CryptoProvider> {
    // Cargo does not tell a crate the features of its dependency, but this import hides the two
    // names above if rustls has them.
    use tokio_rustls::rustls::crypto::*;
    Option::from(aws_lc_rs::default_provider()).or_else(|| ring::default_provider().into())
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn graviola() -> Option<CryptoProvider> {
    graviola::util::is_cpu_supported().then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use absent::default_provider as graviola;
