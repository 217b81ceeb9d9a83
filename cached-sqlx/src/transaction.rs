//! A transaction whose invalidations commit with it.

use cached_runtime::Delivery;
use cached_runtime::private::outbox::{Held, Invalidation};
use sqlx::{Connection, Transaction};

use crate::dialect::Dialect;
use crate::message::Message;
use crate::outbox::Outbox;
use crate::session::{Backend, Session, number};
use crate::table::{Id, PAGE};

/// Past so many changed rows, a transaction clears their templates, so that its memory is bounded.
const MAX_ROW_COUNT: usize = 100_000;

tokio::task_local! {
    /// The outboxes on SQLite whose write lock this task has.
    static LOCKED: Vec<String>;
}

/// How to find the rows that one transaction has written.
#[derive(Clone, Copy)]
struct Mark {
    first: Id,
    /// SQLite has one writer at a time, and needs none.
    transaction: Option<i64>,
}

impl<DB: Backend> Outbox<DB> {
    /// Begins a transaction, runs `work` in it, and commits if that returns `Ok`.
    ///
    /// What its [`#[invalidate]`](macro@cached_runtime::invalidate) writers name goes into the
    /// outbox, and commits with it. That and its watched rows are delivered before it returns, or
    /// else by the relay, whatever becomes of this process. Cached calls inside it run their bodies
    /// and store nothing.
    ///
    /// `tx.begin()` makes a savepoint. A nested call is a transaction of its own, as with
    /// `pool.begin()`; in SQLite, which has one writer at a time, it fails at once.
    ///
    /// # Errors
    /// That of `work`, or of the database.
    pub async fn transaction<T, E: From<sqlx::Error>>(
        &self,
        work: impl AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
    ) -> Result<T, E> {
        let (held, mut own_rows) = (Held::begin(), Vec::new());
        let result = self.commit(work, &held, &mut own_rows).await;
        if held.release().await == Delivery::Delivered && result.is_ok() {
            // What does not fit is delivered once more, by the relay.
            _ = own_rows.into_iter().try_for_each(|id| self.0.delivered.try_send(id));
        }
        result
    }

    async fn commit<T, E: From<sqlx::Error>>(
        &self,
        work: impl AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
        held: &Held,
        own_rows: &mut Vec<Id>,
    ) -> Result<T, E> {
        let (table, dialect) = (&self.0.table, self.0.table.outbox_schema.dialect);
        let mut locked = LOCKED.try_get().unwrap_or_default();
        if locked.contains(&self.0.name) {
            let cause = "SQLite has one writer at a time, so `Outbox::transaction` would wait for the one around it: pass `tx` on, and call `tx.begin()` for a savepoint";
            return Err(sqlx::Error::InvalidArgument(cause.into()).into());
        }
        let mut connection = self.0.pool.acquire().await?;
        // In PostgreSQL a query inside it would keep `work` from setting the isolation level.
        let before =
            if dialect == Dialect::Postgres { table.last_id(&mut *connection).await? } else { 0 };
        let mut transaction = connection.begin_with(dialect.begin()).await?;
        let mut mark = Mark { first: before + 1, transaction: None };
        if dialect == Dialect::Sqlite {
            mark.first = table.last_id(&mut *transaction).await? + 1;
            locked.push(self.0.name.clone());
        }
        let value = match LOCKED.scope(locked, held.run(work(&mut transaction))).await {
            Ok(value) => value,
            Err(error) => {
                _ = transaction.rollback().await;
                return Err(error);
            }
        };

        let (named, mut is_serializable) = (Message::of_writers(held.invalidation()), false);
        if dialect == Dialect::Postgres {
            let status =
                "SELECT txid_current_if_assigned(), current_setting('transaction_isolation')";
            let status = transaction.query(status.into(), &[]).await?;
            is_serializable = status.concat().contains(&"serializable".to_owned());
            mark.transaction = Some(number(status.first(), 0));
        }
        // Otherwise it has written nothing, and may be read-only.
        let has_written = mark.transaction != Some(0);
        if has_written && !is_serializable {
            *own_rows = self.hold_watched(&mut *transaction, mark, held).await?;
        }
        let appended = match named.filter(|_| has_written) {
            Some(message) => Some(table.append(&mut *transaction, &message).await?),
            None => None,
        };
        transaction.commit().await?;
        // A read of the outbox would have made all such transactions conflict. By now the relay
        // may have taken the rows, and its messages may be on their way.
        if has_written && is_serializable {
            match self.hold_watched(&mut *connection, mark, held).await {
                Ok(rows) => *own_rows = rows,
                Err(_) => self
                    .0
                    .watches
                    .iter()
                    .for_each(|watch| held.add(&self.0.link, watch.names.invalidation(""))),
            }
            self.0.link.empty_local_tier();
        }
        own_rows.extend(appended);
        Ok(value)
    }

    /// Adds what the transaction's triggers have written, and returns those rows.
    async fn hold_watched(
        &self,
        session: &mut dyn Session,
        mark: Mark,
        held: &Held,
    ) -> sqlx::Result<Vec<Id>> {
        let (table, mut all, mut ids) = (&self.0.table, Invalidation::default(), Vec::new());
        let mut add = |message: &str, values: &str| {
            Message::decode(message, values).map(|found| all.merge(found))
        };
        let mut first = mark.first;
        for pages in 1.. {
            let rows = table.page(session, first..=Id::MAX, mark.transaction).await?;
            ids.extend(
                rows.iter().filter_map(|row| add(&row.message, &row.values).map(|()| row.id)),
            );
            let Some(last) = rows.get(PAGE - 1) else { break };
            first = last.id + 1;
            if pages * PAGE >= MAX_ROW_COUNT {
                let rest = table.messages(session, first..=Id::MAX, mark.transaction).await?;
                rest.iter().for_each(|message| _ = add(message, ""));
                break;
            }
        }
        held.add(&self.0.link, all);
        Ok(ids)
    }
}
