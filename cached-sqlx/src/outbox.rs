//! The handle to a running outbox.

use std::sync::Arc;
use std::time::Duration;

use cached_runtime::Delivery;
use cached_runtime::private::outbox::Link;
use sqlx::Pool;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::error::Error;
use crate::session::Backend;
use crate::table::{Id, Table};
use crate::watch::Watch;

const FLUSH_POLL: Duration = Duration::from_millis(10);

/// A database's outbox, and this process's relay for it. Clones share them.
pub struct Outbox<DB: Backend>(pub(crate) Arc<Shared<DB>>);

pub(crate) struct Shared<DB: Backend> {
    pub pool: Pool<DB>,
    pub table: Table,
    pub link: Link,
    pub watches: Vec<Watch>,
    /// The same in every process, and another for each database.
    pub name: String,
    /// The rows that transactions have delivered themselves.
    pub delivered: mpsc::Sender<Id>,
}

/// A watch whose triggers are in the database.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InstalledWatch {
    /// What the names of its triggers begin with.
    pub name: String,
    /// The table that they are on.
    pub table: String,
}

impl<DB: Backend> Outbox<DB> {
    /// Waits until the store has every row that is in the outbox now, or until `timeout`. In a
    /// test, call it after a write that went straight to the database.
    ///
    /// # Errors
    /// If a query fails.
    pub async fn flush(&self, timeout: Duration) -> Result<Delivery, Error> {
        let (Shared { pool, table, link, .. }, began) = (&*self.0, Instant::now());
        if !link.is_enabled() {
            return Ok(Delivery::Off);
        }
        let last = table.last_id(&mut *pool.acquire().await?).await?;
        while table.has_waiting(&mut *pool.acquire().await?, last).await? {
            if began.elapsed() >= timeout {
                return Ok(Delivery::Queued);
            }
            sleep(FLUSH_POLL).await;
        }
        Ok(Delivery::Delivered)
    }

    /// The watches in the database that this outbox was not built with: those of other releases,
    /// and of other programs.
    ///
    /// # Errors
    /// If a query fails.
    pub async fn other_watches(&self) -> Result<Vec<InstalledWatch>, Error> {
        let Shared { pool, table, watches, .. } = &*self.0;
        let mut all = table.outbox_schema.installed(&mut *pool.acquire().await?).await?;
        all.retain(|found| {
            watches.iter().all(|own| table.outbox_schema.name_of(own) != found.name)
        });
        Ok(all)
    }

    /// Drops a watch's triggers. A process that still has the watch makes them again.
    ///
    /// # Errors
    /// If the database refuses.
    pub async fn remove_watch(&self, watch: &InstalledWatch) -> Result<(), Error> {
        Ok(self
            .0
            .table
            .outbox_schema
            .remove(&mut *self.0.pool.acquire().await?, &watch.name)
            .await?)
    }
}

impl<DB: Backend> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Backend> std::fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Outbox").field("watches", &self.0.watches).finish_non_exhaustive()
    }
}
