//! Settings, from the code and from the environment.

use std::env::{self, VarError};
use std::sync::Arc;
use std::time::Duration;

use super::handle::Cache;
use crate::clock::{Clock, MAX_DURATION};
use crate::codec::Limits;
use crate::credentials::{Credentials, Provider};
use crate::engine::{AuditShare, DEPENDENCY_LIMIT, Handle, Settings};
use crate::error::Error;
use crate::key::KeySpace;
use crate::registry;
use crate::store::memory::Memory;
use crate::store::off::Off;
use crate::store::{ServerSettings, SharedStore};

const MAX_NAMESPACE_LEN: usize = 128;

/// Builds a [`Cache`]. What is not set here comes from `CACHE_URL`, `CACHE_NAMESPACE` and
/// `CACHE_AUDIT`.
///
/// ```no_run
/// # use std::time::Duration;
/// # fn main() -> Result<(), cached_runtime::Error> {
/// cached_runtime::Cache::builder()
///     .url("redis://localhost:6379")
///     .namespace("shop")
///     .timeout(Duration::from_millis(100))
///     .install()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    url: Option<String>,
    namespace: Option<String>,
    audit: Option<String>,
    connection: ServerSettings,
    embedded_capacity: u64,
    pub(crate) settings: Settings,
}

impl Cache {
    /// Starts from `CACHE_URL` and `CACHE_NAMESPACE`.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A new, empty cache in this process, whatever the environment says: for secrets, say.
    pub fn embedded() -> Self {
        Builder::default().embedded(Clock::system())
    }

    /// A new, empty cache in this process that follows tokio's paused clock. Use it with
    /// [`scope`](Self::scope), and on one runtime only.
    pub fn for_test() -> Self {
        let mut builder = Builder::default();
        (builder.settings.is_isolated, builder.settings.checks_codecs) = (true, true);
        builder.embedded(Clock::tokio())
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            url: None,
            namespace: None,
            audit: None,
            connection: ServerSettings::default(),
            embedded_capacity: 192 << 20,
            settings: Settings {
                limits: Limits::default(),
                local_capacity: 64 << 20,
                checks_codecs: cfg!(debug_assertions),
                is_isolated: false,
                requires_partition: false,
                queue_limit: 100_000,
                replay_window: Duration::from_secs(30),
                refresh_timeout: Duration::from_secs(30),
                dependency_limit: DEPENDENCY_LIMIT,
                audit: AuditShare::default(),
            },
        }
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl Builder {
    /// The store: `redis://`, `rediss://`, `valkey://`, `valkeys://`, `unix://`,
    /// `redis+cluster://host:port,host:port`, `redis+sentinel://host:port,host:port/service`,
    /// `rediss+cluster://`, `rediss+sentinel://`, `memory://` or `off`. One host may also be a
    /// Cluster's node, or the endpoint of a sharded service.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// A prefix for keys, tags and channels.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// The ACL user, in place of the one in the URL.
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.connection.username = Some(username.into());
        self
    }

    /// The password, in place of the one in the URL.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.connection.password = Some(password.into());
        self
    }

    /// Gets the password from `provider`, for tokens that expire. It is asked at the start, when
    /// two thirds of a token's time have passed, and when the server refuses one. Open connections
    /// log in again with each new token.
    ///
    /// It runs on a thread of the library's, inside a tokio runtime, and has 30 s. If it fails, its
    /// error is logged and it is asked again; the old token serves meanwhile.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use cached_runtime::{Cache, Credentials};
    /// let builder = Cache::builder().credentials(async || {
    ///     let token = std::fs::read_to_string("/run/secrets/cache-token")?;
    ///     Ok(Credentials::new(token.trim(), Duration::from_secs(600)))
    /// });
    /// ```
    pub fn credentials(
        mut self,
        provider: impl AsyncFn() -> Result<Credentials, Box<dyn std::error::Error>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let provider = Arc::new(provider);
        self.connection.provider = Some(Provider(Arc::new(move || {
            let provider = provider.clone();
            Box::pin(async move { provider().await.map_err(|error| error.to_string()) })
        })));
        self
    }

    /// The name that the server's certificate must have, in place of the host. In a URL it is
    /// `?tls_server_name=…`.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.connection.server_name = Some(name.into());
        self
    }

    /// Trusts only the certificate with this SHA-256 fingerprint, whatever its names, dates and
    /// issuer. Separate several by commas. In a URL it is `?tls_fingerprint=…`.
    pub fn tls_fingerprint(mut self, fingerprint: impl Into<String>) -> Self {
        self.connection.fingerprints = Some(fingerprint.into());
        self
    }

    /// Trusts these PEM certificates, in place of the system's roots.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.connection.roots = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and private key to the server.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.connection.identity = Some((chain.into(), key.into()));
        self
    }

    /// The deadline of a command; 250 ms by default. Each MiB on the wire adds another.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.connection.timeout = timeout.min(MAX_DURATION);
        self
    }

    /// The deadline of making a connection; 1 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connection.connect_timeout = timeout.min(MAX_DURATION);
        self
    }

    /// The deadline of a background refresh; 30 s by default.
    pub fn refresh_timeout(mut self, timeout: Duration) -> Self {
        self.settings.refresh_timeout = timeout;
        self
    }

    /// Larger values are compressed with zstd; 4 KiB by default.
    pub fn compress_above(mut self, bytes: usize) -> Self {
        self.settings.limits.compress_above = bytes;
        self
    }

    /// Values that are larger after compression are not sent to a server; 8 MiB by default.
    pub fn max_stored_size(mut self, bytes: usize) -> Self {
        self.settings.limits.stored = bytes;
        self
    }

    /// Values that are larger before compression are not sent to a server; 64 MiB by default.
    pub fn max_unpacked_size(mut self, bytes: usize) -> Self {
        self.settings.limits.unpacked = bytes;
        self
    }

    /// The memory that the embedded store may take, by an estimate of each value's; 192 MiB by
    /// default.
    pub fn embedded_capacity(mut self, bytes: u64) -> Self {
        self.embedded_capacity = bytes;
        self
    }

    /// The same for the values that `local` keeps in front of a server; 64 MiB by default.
    pub fn local_capacity(mut self, bytes: u64) -> Self {
        self.settings.local_capacity = bytes;
        self
    }

    /// How many undelivered deletes are held name by name; 100,000 by default. A key counts three
    /// times, with its neighbouring versions. From a limit of 8,192 up, more are packed into 256
    /// bytes for each of those. Past that, their whole templates are cleared. The deletes that a
    /// failover could lose have the same room.
    pub fn queue_limit(mut self, deletes: usize) -> Self {
        self.settings.queue_limit = deletes;
        self
    }

    /// How far back invalidations are sent again after a failover; 30 s by default.
    pub fn replay_window(mut self, window: Duration) -> Self {
        self.settings.replay_window = window.min(MAX_DURATION);
        self
    }

    /// Runs the body after this percentage of hits too, and counts the values that differ with no
    /// invalidation to explain it. `audit(0.1)` is `CACHE_AUDIT=0.1%`. It is off by default.
    pub fn audit(mut self, percent: f64) -> Self {
        self.audit = Some(format!("{percent}%"));
        self
    }

    /// Makes the calls outside every [partition](Cache::partition) run their bodies and store
    /// nothing, unless they are `shared`. Without it, that begins when the process first uses a
    /// partition, which a worker that has lost its tenant's scope might never do.
    pub fn require_partition(mut self) -> Self {
        self.settings.requires_partition = true;
        self
    }

    /// Builds the cache. It connects in the background, so a server that is down is no error.
    ///
    /// # Errors
    /// If a setting cannot be used.
    pub fn build(self) -> Result<Cache, Error> {
        self.build_around(|store, _| store)
    }

    pub(crate) fn build_around(
        mut self,
        wrap: impl FnOnce(SharedStore, Clock) -> SharedStore,
    ) -> Result<Cache, Error> {
        let space = KeySpace::new(&clean_namespace(
            &setting(&self.namespace, "CACHE_NAMESPACE")?.unwrap_or_default(),
        )?);
        self.settings.audit = self.audit_share()?;
        let (connection, settings) = (&self.connection, &self.settings);
        if [connection.timeout, connection.connect_timeout, settings.refresh_timeout]
            .contains(&Duration::ZERO)
        {
            return Err(Error::invalid(
                "a timeout of zero would fail everything: give it a positive one",
            ));
        }
        let url = setting(&self.url, "CACHE_URL")?;
        if url.is_none() {
            tracing::info!(
                "CACHE_URL is not set: using the embedded store, which other processes do not share"
            );
        }
        let url = unquote(url.as_deref().unwrap_or("memory://"));
        let store: SharedStore = match url.to_ascii_lowercase().trim_end_matches([':', '/']) {
            "" => {
                return Err(Error::invalid(
                    "the cache URL is empty: give a server, `memory://` or `off`",
                ));
            }
            "off" => Arc::new(Off { cause: "the cache is off".into() }),
            "memory" => {
                Arc::new(Memory::new(self.embedded_capacity, Clock::system(), space.clone()))
            }
            #[cfg(feature = "redis")]
            _ => crate::store::redis::open(url, connection, space.namespace())?,
            #[cfg(not(feature = "redis"))]
            _ => {
                return Err(Error::invalid(
                    "a server's URL needs the `redis` feature of cached-runtime",
                ));
            }
        };
        registry::warn_once();
        Ok(self.assemble(wrap(store, Clock::system()), Clock::system(), space))
    }

    fn audit_share(&self) -> Result<AuditShare, Error> {
        let text = setting(&self.audit, "CACHE_AUDIT")?.unwrap_or_default();
        let percent = match &*unquote(&text).to_ascii_lowercase() {
            "" | "0" | "off" => Some(0.0),
            other => other.strip_suffix('%').and_then(|number| number.trim().parse().ok()),
        };
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(|percent| AuditShare(percent / 100.0)).ok_or_else(|| {
            Error::invalid("the audit is a percentage from 0% to 100%: write `CACHE_AUDIT=0.1%`")
        })
    }

    /// Builds the cache and makes it the default.
    ///
    /// # Errors
    /// If a setting cannot be used, or a default is already in use.
    pub fn install(self) -> Result<Cache, Error> {
        self.build()?.install()
    }

    /// Never the embedded store in place of a server: each process would serve its own stale
    /// values.
    pub(super) fn from_environment() -> Cache {
        let mut builder = Self::default();
        // It must not cost this process its invalidations.
        if let Err(error) = builder.audit_share() {
            tracing::error!("the audit is off: {error}");
            builder = builder.audit(0.0);
        }
        builder.build().unwrap_or_else(|error| {
            tracing::error!("caching is off, and calls go straight to their bodies: {error}");
            let store = Arc::new(Off { cause: error.to_string() });
            Self::default().assemble(store, Clock::system(), KeySpace::new(""))
        })
    }

    fn embedded(self, clock: Clock) -> Cache {
        self.assemble(
            Arc::new(Memory::new(self.embedded_capacity, clock, KeySpace::new(""))),
            clock,
            KeySpace::new(""),
        )
    }

    fn assemble(&self, store: SharedStore, clock: Clock, space: KeySpace) -> Cache {
        let cache = Cache(Handle::new(store, clock, space, self.settings));
        #[cfg(feature = "metrics")]
        cache.0.engine.publish_regularly();
        cache
    }
}

fn setting(explicit: &Option<String>, variable: &str) -> Result<Option<String>, Error> {
    match explicit.clone().map_or_else(|| env::var(variable), Ok) {
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => {
            Err(Error::invalid(format!("{variable} is not valid UTF-8")))
        }
    }
}

/// Some readers of env files pass the quotes on.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).map_or(text, str::trim)
}

fn clean_namespace(namespace: &str) -> Result<String, Error> {
    let namespace = unquote(namespace).trim_end_matches([':', '/']);
    if let Some(bad) =
        namespace.chars().find(|&letter| !letter.is_alphanumeric() && !"-_.:/".contains(letter))
    {
        return Err(Error::invalid(format!(
            "the namespace contains {bad:?}: use letters, digits and `-_.:/`"
        )));
    }
    if namespace.len() > MAX_NAMESPACE_LEN {
        return Err(Error::invalid(format!(
            "the namespace is longer than {MAX_NAMESPACE_LEN} bytes"
        )));
    }
    Ok(namespace.to_owned())
}
