//! Keeps the triggers in place, and the list of caches up to date.

use std::sync::Arc;
use std::time::Duration;

use cached_runtime::private::outbox::Lead;
use tokio::time::{sleep, timeout};

use crate::dialect::joined;
use crate::error::Error;
use crate::outbox::Shared;
use crate::session::Backend;
use crate::table::hashed_name;
use crate::timer::Warnings;

const PERIOD: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(8);
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Upkeep<DB: Backend> {
    shared: Arc<Shared<DB>>,
    /// Among the processes that have the same watches, since no other could make them.
    pub lead: Lead,
    warnings: Warnings,
}

impl<DB: Backend> Upkeep<DB> {
    pub fn new(shared: Arc<Shared<DB>>) -> Self {
        let watches = hashed_name(&joined(&shared.watches, " ", |watch| {
            shared.table.outbox_schema.name_of(watch)
        }));
        let lead = shared.link.lead(&format!("watches:{}:{watches}", shared.name));
        Self { shared, lead, warnings: Warnings::default() }
    }

    /// It never returns.
    pub async fn run(&mut self) {
        loop {
            if self.shared.link.is_reachable()
                && self.lead.claim(LEASE).await != Some(false)
                && let Ok(Err(error)) = timeout(DEADLINE, self.check()).await
            {
                self.warnings.log(format!("may miss writes: {error}"));
            }
            sleep(PERIOD).await;
        }
    }

    async fn check(&self) -> Result<(), Error> {
        let Shared { pool, table, watches, .. } = &*self.shared;
        let (session, mut failure) = (&mut *pool.acquire().await?, None);
        // A migration that rebuilds a table drops its triggers. One that fails holds up no other.
        for own in watches.chunks(1) {
            failure =
                table.outbox_schema.install(session, own).await.unwrap_or_else(Some).or(failure);
        }
        table.enlist(session, false).await?;
        table.forget_absent(session).await?;
        failure.map_or(Ok(()), Err)
    }
}
