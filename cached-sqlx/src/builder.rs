//! Setting an outbox up.

use std::sync::Arc;
use std::time::Duration;

use cached_runtime::Cache;
use cached_runtime::private::outbox::Link;
use sqlx::Pool;
use tokio::sync::mpsc;

use crate::error::Error;
use crate::outbox::{Outbox, Shared};
use crate::relay;
use crate::schema::OutboxSchema;
use crate::session::Backend;
use crate::table::{PAGE, Table, hashed_name, random_name};
use crate::watch::Watch;

/// How long `start` waits for what is in the outbox already.
const CATCHING_UP: Duration = Duration::from_secs(3);

/// Builds an [`Outbox`].
#[derive(Debug)]
#[must_use = "nothing happens until `start`"]
pub struct Builder<DB: Backend> {
    pool: Pool<DB>,
    watches: Vec<Watch>,
    cache: Option<Cache>,
    poll_interval: Duration,
}

impl<DB: Backend> Outbox<DB> {
    /// For the database of this pool. The relay borrows a connection for each round, and ends when
    /// the pool is closed.
    pub fn builder(pool: Pool<DB>) -> Builder<DB> {
        Builder { pool, watches: Vec::new(), cache: None, poll_interval: Duration::from_millis(40) }
    }
}

impl<DB: Backend> Builder<DB> {
    /// Adds a [`watch!`](crate::watch!).
    pub fn watch(mut self, watch: Watch) -> Self {
        self.watches.push(watch);
        self
    }

    /// The cache to deliver to, in place of the current one.
    pub fn cache(mut self, cache: &Cache) -> Self {
        self.cache = Some(cache.clone());
        self
    }

    /// How often the relay looks for rows; 40 ms by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        self
    }

    /// The statements that make the outbox and the triggers, for a migration. It only reads the
    /// database, which has to have the watched tables. They are safe to run twice.
    ///
    /// # Errors
    /// As [`start`](Self::start).
    pub async fn sql(&self) -> Result<String, Error> {
        let session = &mut *self.pool.acquire().await?;
        OutboxSchema::find(session).await?.sql(session, &self.watches).await
    }

    /// Makes the outbox and the triggers if they are missing, and runs the relay. That goes on even
    /// if the result is dropped. It waits up to 3 s for the rows that are there already.
    ///
    /// # Errors
    /// If a table or a column is missing, a column's type cannot be in a key, or a query fails.
    pub async fn start(self) -> Result<Outbox<DB>, Error> {
        let Self { pool, watches, cache, poll_interval } = self;
        let (link, mut connection) = (Link::new(cache), pool.acquire().await?);
        let outbox_schema = OutboxSchema::find(&mut *connection).await?;
        outbox_schema.install(&mut *connection, &watches).await?;
        let address = link.address();
        let table = Table {
            outbox_schema,
            cache: address.as_deref().map_or_else(random_name, hashed_name),
        };
        // A cache that is off takes no rows, so none may wait for it.
        let name = if link.is_enabled() {
            table.enlist(&mut *connection, address.is_none()).await?
        } else {
            random_name()
        };
        drop(connection);

        let (delivered, to_acknowledge) = mpsc::channel(10 * PAGE);
        let shared = Arc::new(Shared { pool, table, link, watches, name, delivered });
        let is_answered = relay::start(shared.clone(), poll_interval, to_acknowledge).await;
        let outbox = Outbox(shared);
        if is_answered {
            outbox.flush(CATCHING_UP).await?;
        }
        Ok(outbox)
    }
}
