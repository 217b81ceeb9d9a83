//! The queries on the outbox, and on the list of the caches that it serves.
//!
//! Several caches can be in front of one database, and each needs every row. So a row notes who
//! has it, and goes once all on the list do.

use std::ops::RangeInclusive;
use std::time::Duration;

use cached_runtime::OutboxStats;

use crate::dialect::{Dialect, joined};
use crate::message::Message;
use crate::schema::OutboxSchema;
use crate::session::{Session, number};

pub type Id = i64;

/// How many rows are read at once.
pub const PAGE: usize = 1000;
/// A cache that has not been seen for so long, while rows wait, is taken off the list.
const MAX_ABSENCE: Duration = Duration::from_secs(20);
const COMPACTED_AT_ONCE: Id = 100_000;

pub struct Row {
    pub id: Id,
    pub message: String,
    pub values: String,
}

/// The outbox as one cache sees it.
pub struct Table {
    pub outbox_schema: OutboxSchema,
    /// Hex digits that stand for the cache.
    pub cache: String,
}

impl Table {
    fn dialect(&self) -> Dialect {
        self.outbox_schema.dialect
    }

    fn is_waiting(&self) -> String {
        format!("delivered_to NOT LIKE '%{}%'", self.cache)
    }

    /// The first rows in the range that this cache lacks, and that `transaction` wrote if one is given.
    pub async fn page(
        &self,
        session: &mut dyn Session,
        ids: RangeInclusive<Id>,
        transaction: Option<i64>,
    ) -> sqlx::Result<Vec<Row>> {
        // SQLite's text need not be UTF-8.
        let values =
            if self.dialect() == Dialect::Sqlite { "CAST(changed AS blob)" } else { "changed" };
        let rows = format!(
            "SELECT id, message, {values} FROM {} WHERE {} ORDER BY id LIMIT {PAGE}",
            self.outbox_schema.outbox(),
            self.filter(&ids, transaction)
        );
        let row = |mut cells: Vec<String>| Row {
            id: number(Some(&cells), 0),
            values: cells.swap_remove(2),
            message: cells.swap_remove(1),
        };
        Ok(session.query(rows, &[]).await?.into_iter().map(row).collect())
    }

    /// The different messages of all the rows that [`Self::page`] would go through.
    pub async fn messages(
        &self,
        session: &mut dyn Session,
        ids: RangeInclusive<Id>,
        transaction: Option<i64>,
    ) -> sqlx::Result<Vec<String>> {
        let messages = format!(
            "SELECT DISTINCT message FROM {} WHERE {}",
            self.outbox_schema.outbox(),
            self.filter(&ids, transaction)
        );
        Ok(session.query(messages, &[]).await?.into_iter().flatten().collect())
    }

    fn filter(&self, ids: &RangeInclusive<Id>, transaction: Option<i64>) -> String {
        let own = transaction.map(|id| format!(" AND written_by = {id}")).unwrap_or_default();
        format!("id BETWEEN {} AND {} AND {}{own}", ids.start(), ids.end(), self.is_waiting())
    }

    pub async fn has_waiting(&self, session: &mut dyn Session, last: Id) -> sqlx::Result<bool> {
        let first = format!(
            "SELECT id FROM {} WHERE {} LIMIT 1",
            self.outbox_schema.outbox(),
            self.filter(&(0..=last), None)
        );
        Ok(!session.query(first, &[]).await?.is_empty())
    }

    /// Every row that is written from now on has a higher id.
    pub async fn last_id(&self, session: &mut dyn Session) -> sqlx::Result<Id> {
        let last = session
            .query(format!("SELECT max(id) FROM {}", self.outbox_schema.outbox()), &[])
            .await?;
        Ok(number(last.first(), 0))
    }

    pub async fn append(&self, session: &mut dyn Session, message: &Message) -> sqlx::Result<Id> {
        let insert = format!(
            "INSERT INTO {} (message) VALUES ($1) RETURNING id",
            self.outbox_schema.outbox()
        );
        Ok(number(session.query(insert, &[&message.encode()]).await?.first(), 0))
    }

    /// Notes that the store has these rows.
    pub async fn acknowledge(&self, session: &mut dyn Session, ids: &[Id]) -> sqlx::Result<()> {
        let (outbox, cache, ids) =
            (self.outbox_schema.outbox(), &self.cache, joined(ids, ",", Id::to_string));
        // If a crash undoes this, the rows are only delivered again.
        let no_wait = if self.dialect() == Dialect::Postgres {
            "SET LOCAL synchronous_commit = off;"
        } else {
            ""
        };
        let statements = format!(
            "{no_wait} DELETE FROM {outbox} WHERE id IN ({ids}) AND NOT EXISTS ({} AND cache <> '{cache}');
             UPDATE {outbox} SET delivered_to = delivered_to || '{cache} ' WHERE id IN ({ids}) AND {}",
            self.lacking(),
            self.is_waiting()
        );
        session.query(statements, &[]).await.map(drop)
    }

    /// The caches that lack the row of the query around it.
    fn lacking(&self) -> String {
        format!(
            "SELECT 1 FROM {} WHERE delivered_to NOT LIKE '%' || cache || '%'",
            self.outbox_schema.caches()
        )
    }

    pub async fn measure(&self, session: &mut dyn Session) -> sqlx::Result<OutboxStats> {
        let (age, outbox) =
            (self.dialect().millis_since("min(written_at)"), self.outbox_schema.outbox());
        let rows = session
            .query(format!("SELECT count(*), {age} FROM {outbox} WHERE {}", self.is_waiting()), &[])
            .await?;
        let [backlog, age] = [0, 1].map(|index| number(rows.first(), index).max(0) as u64);
        Ok(OutboxStats { backlog, age: Duration::from_millis(age) })
    }

    /// Keeps the outbox from filling the database's disk while nothing can be delivered.
    pub async fn compact(&self, session: &mut dyn Session) -> sqlx::Result<()> {
        let outbox = self.outbox_schema.outbox();
        let known = r#"(message LIKE '{"watch":%' OR message LIKE '{"writers":%')"#;
        let statements = format!(
            "DELETE FROM {outbox} WHERE id IN (SELECT id FROM {outbox} WHERE {known} ORDER BY id LIMIT {COMPACTED_AT_ONCE});
             INSERT INTO {outbox} (message) VALUES ('{}')",
            Message::All.encode()
        );
        session.atomically(self.dialect(), statements).await
    }

    /// Puts the cache on the list if it is not, and returns a name that only this outbox has.
    ///
    /// Rows may have gone to the others alone, so unless it `is_new` it gets one that clears it.
    pub async fn enlist(&self, session: &mut dyn Session, is_new: bool) -> sqlx::Result<String> {
        let (outbox, caches, cache, now) = (
            self.outbox_schema.outbox(),
            self.outbox_schema.caches(),
            &self.cache,
            self.dialect().now(),
        );
        loop {
            let seen = format!(
                "UPDATE {caches} SET seen_at = {now} WHERE cache = '{cache}' RETURNING outbox"
            );
            if let Some(name) = session.query(seen, &[]).await?.into_iter().flatten().next() {
                return Ok(name);
            }
            let others =
                if self.dialect() == Dialect::Postgres { "string_agg" } else { "group_concat" };
            let clear = format!(
                "INSERT INTO {outbox} (message, delivered_to) SELECT '{}', others
                 FROM (SELECT {others}(cache || ' ', '') AS others FROM {caches} WHERE cache <> '{cache}') AS list
                 WHERE others IS NOT NULL",
                Message::All.encode()
            );
            let statements = format!(
                "INSERT INTO {caches} (cache, outbox, seen_at) VALUES ('{cache}', coalesce((SELECT min(outbox) FROM {caches}), '{}'), {now})
                 ON CONFLICT DO NOTHING; {}",
                random_name(),
                if is_new { "" } else { &clear }
            );
            session.atomically(self.dialect(), statements).await?;
        }
    }

    /// Drops the caches that are gone, and the rows that waited only for them.
    pub async fn forget_absent(&self, session: &mut dyn Session) -> sqlx::Result<()> {
        let (outbox, caches) = (self.outbox_schema.outbox(), self.outbox_schema.caches());
        let statements = format!(
            "DELETE FROM {caches} WHERE cache <> '{}' AND {} > {} AND EXISTS (SELECT 1 FROM {outbox});
             DELETE FROM {outbox} WHERE delivered_to <> '' AND NOT EXISTS ({})",
            self.cache,
            self.dialect().millis_since("seen_at"),
            MAX_ABSENCE.as_millis(),
            self.lacking()
        );
        session.query(statements, &[]).await.map(drop)
    }
}

pub fn random_name() -> String {
    format!("{:016x}", getrandom::u64().expect("the system has a random source"))
}

pub fn hashed_name(text: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}
