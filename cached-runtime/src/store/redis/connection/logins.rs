//! The login that connections use, which a credentials provider keeps renewing.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::clock::{Clock, spawn_apart};
use crate::credentials::{Credentials, Provider};
use crate::store::redis::protocol::error::{Log, RedisError, Severity};
use crate::store::redis::protocol::location::Login;

const PROVIDER_DEADLINE: Duration = Duration::from_secs(30);
/// The provider is not asked more often than this, unless its tokens are shorter-lived.
const PAUSE: Duration = Duration::from_secs(1);
const MIN_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Grant {
    pub login: Login,
    /// On the system's clock.
    expires: Duration,
}

pub(crate) struct Logins {
    current: ArcSwap<Grant>,
    renewed: Notify,
    /// The server has refused the current one, or it has expired.
    pub renewal_request: Notify,
}

impl Logins {
    pub fn new(login: Login, has_provider: bool) -> Self {
        let expires = if has_provider { Duration::ZERO } else { Duration::MAX };
        Self {
            current: ArcSwap::from_pointee(Grant { login, expires }),
            renewed: Notify::new(),
            renewal_request: Notify::new(),
        }
    }

    /// One that has not expired, for a new connection.
    pub async fn valid(&self, limit: Duration) -> Result<Arc<Grant>, RedisError> {
        let is_valid = |grant: &Arc<Grant>| Clock::system().now() < grant.expires;
        if !is_valid(&self.current.load()) && !self.current.load().expires.is_zero() {
            self.renewal_request.notify_one();
        }
        Clock::system().within(limit, self.first(is_valid)).await.ok_or_else(|| {
            RedisError::new(
                "the credentials provider has given no token that is still valid",
                Severity::Broken,
            )
        })
    }

    pub fn current(&self) -> Guard<Arc<Grant>> {
        self.current.load()
    }

    /// Ends once there is a newer one.
    pub async fn after(&self, used: &Arc<Grant>) -> Arc<Grant> {
        self.first(|grant| !Arc::ptr_eq(grant, used)).await
    }

    async fn first(&self, is_selected: impl Fn(&Arc<Grant>) -> bool) -> Arc<Grant> {
        loop {
            let (renewed, current) = (self.renewed.notified(), self.current.load_full());
            if is_selected(&current) {
                return current;
            }
            renewed.await;
        }
    }

    /// It never returns.
    pub async fn keep_renewing(&self, provider: Provider, log: &Log) {
        let (clock, base, mut failures) = (Clock::system(), self.current().login.clone(), 0);
        loop {
            let asked = clock.now();
            let (pause, due) = match ask(provider.clone()).await {
                Ok(Credentials { username, password, valid_for }) => {
                    let username = username.or_else(|| base.username.clone());
                    let login = Login { username, password: Some(password), ..base };
                    self.current.store(Arc::new(Grant { login, expires: asked + valid_for }));
                    self.renewed.notify_waiters();
                    failures = 0;
                    let is_useless = asked + valid_for <= clock.now();
                    let pause =
                        if is_useless { PAUSE } else { (valid_for / 3).clamp(MIN_PAUSE, PAUSE) };
                    (pause, asked + valid_for * 2 / 3)
                }
                Err(cause) => {
                    log.warning(format!(
                        "the cache's credentials provider {cause}, and will be asked again"
                    ));
                    failures += 1;
                    (PAUSE / 4, clock.now() + (PAUSE * failures / 4).min(PROVIDER_DEADLINE))
                }
            };
            sleep(pause).await;
            // In short steps, because timers stand still during a suspend.
            while clock.now() < due
                && timeout(
                    due.saturating_sub(clock.now()).min(PAUSE),
                    self.renewal_request.notified(),
                )
                .await
                .is_err()
            {}
        }
    }
}

async fn ask(provider: Provider) -> Result<Credentials, String> {
    let asking = spawn_apart(async move || timeout(PROVIDER_DEADLINE, provider.0()).await);
    // The second deadline is for a provider that blocks its thread.
    match timeout(PROVIDER_DEADLINE, asking).await {
        Ok(Ok(Ok(answer))) => answer.map_err(|error| format!("failed ({error})")),
        Ok(Err(_)) => Err("panicked".to_owned()),
        _ => Err("did not answer in time".to_owned()),
    }
}
