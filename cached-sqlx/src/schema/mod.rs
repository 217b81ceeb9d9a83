//! The outbox's tables and the watches' triggers: what there should be, and making what is missing.

mod postgres;
mod sqlite;

use std::time::Duration;

use crate::dialect::{Dialect, joined, quoted};
use crate::error::Error;
use crate::message::Message;
use crate::outbox::InstalledWatch;
use crate::session::Session;
use crate::table::hashed_name;
use crate::watch::Watch;

const WATCH_PREFIX: &str = "cached_watch_";
const INSTALL_ATTEMPTS: usize = 15;

/// Where the outbox is.
#[derive(Clone)]
pub struct OutboxSchema {
    pub dialect: Dialect,
    /// Empty, or a quoted name and a dot.
    schema: String,
}

/// Statements that belong together, and whether the database has what they make.
struct Piece {
    sql: String,
    is_present: bool,
    /// Whether the outbox can start without it.
    is_optional: bool,
}

/// A watch, with what its triggers are made from.
struct TriggerSpec<'a> {
    watch: &'a Watch,
    /// It differs for each definition, so that the triggers of two releases stand side by side.
    name: String,
    /// As a literal.
    message: String,
    outbox_schema: &'a OutboxSchema,
}

impl OutboxSchema {
    pub async fn find(session: &mut dyn Session) -> sqlx::Result<Self> {
        let dialect = Dialect::from_driver(session.driver())?;
        let schema = match dialect {
            Dialect::Postgres => {
                let rows = session
                    .query("SELECT coalesce(current_schema(), 'public')::text".into(), &[])
                    .await?;
                quoted(&rows.concat().concat()) + "."
            }
            Dialect::Sqlite => String::new(),
        };
        Ok(Self { dialect, schema })
    }

    pub fn outbox(&self) -> String {
        format!("{}cached_outbox", self.schema)
    }

    pub fn caches(&self) -> String {
        format!("{}cached_outbox_caches", self.schema)
    }

    /// Every statement, as a migration has it.
    pub async fn sql(&self, session: &mut dyn Session, watches: &[Watch]) -> Result<String, Error> {
        Ok(joined(self.pieces(session, watches).await?, "\n", |piece| piece.sql))
    }

    /// Runs no statement, and so needs no right, if nothing is missing. Returns why something
    /// optional could not be made.
    pub async fn install(
        &self,
        session: &mut dyn Session,
        watches: &[Watch],
    ) -> Result<Option<Error>, Error> {
        let mut skipped = None;
        // A transaction each, so that it never holds one table's lock while it waits for another's.
        for piece in self.pieces(session, watches).await? {
            if piece.is_present {
                continue;
            }
            match self.alter(session, &piece.sql).await.map_err(Error::Install) {
                Err(error) if piece.is_optional => skipped = Some(error),
                result => result?,
            }
        }
        Ok(skipped)
    }

    pub async fn installed(&self, session: &mut dyn Session) -> sqlx::Result<Vec<InstalledWatch>> {
        let rows = match self.dialect {
            Dialect::Postgres => postgres::installed(session, self).await?,
            Dialect::Sqlite => sqlite::installed(session).await?,
        };
        let watch = |mut row: Vec<String>| InstalledWatch {
            table: row.swap_remove(1),
            name: row.swap_remove(0),
        };
        Ok(rows.into_iter().map(watch).collect())
    }

    pub async fn remove(&self, session: &mut dyn Session, name: &str) -> sqlx::Result<()> {
        let sql = match self.dialect {
            Dialect::Postgres => {
                format!("DROP FUNCTION IF EXISTS {}{}() CASCADE", self.schema, quoted(name))
            }
            Dialect::Sqlite => sqlite::removal(name),
        };
        self.alter(session, &sql).await
    }

    pub fn name_of(&self, watch: &Watch) -> String {
        let message = Message::Watch(watch.names.clone()).encode();
        let definition =
            [&self.schema, watch.table, &message, &watch.columns.join("\0")].join("\0");
        format!("{WATCH_PREFIX}{}", hashed_name(&definition))
    }

    /// In PostgreSQL the writers of a table queue behind a statement that waits for its lock. So that
    /// one gives up soon, and is tried again.
    async fn alter(&self, session: &mut dyn Session, sql: &str) -> sqlx::Result<()> {
        let (mut attempts, prelude) =
            (0, if self.dialect == Dialect::Postgres { postgres::PRELUDE } else { "" });
        loop {
            attempts += 1;
            match session.atomically(self.dialect, format!("{prelude}{sql}")).await {
                Err(sqlx::Error::Database(error))
                    if error.code().as_deref() == Some(postgres::LOCK_TIMEOUT)
                        && attempts < INSTALL_ATTEMPTS =>
                {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                result => return result,
            }
        }
    }

    async fn pieces(
        &self,
        session: &mut dyn Session,
        watches: &[Watch],
    ) -> Result<Vec<Piece>, Error> {
        let mut pieces = vec![match self.dialect {
            Dialect::Postgres => postgres::tables(session, self).await?,
            Dialect::Sqlite => sqlite::tables(session).await?,
        }];
        for watch in watches {
            let message = self.dialect.literal(&Message::Watch(watch.names.clone()).encode());
            let spec =
                TriggerSpec { watch, name: self.name_of(watch), message, outbox_schema: self };
            pieces.extend(match self.dialect {
                Dialect::Postgres => postgres::triggers(session, &spec).await?,
                Dialect::Sqlite => vec![sqlite::triggers(session, &spec).await?],
            });
        }
        Ok(pieces)
    }
}

impl TriggerSpec<'_> {
    /// The statement that makes up for the writes that no trigger saw.
    fn catch_up(&self) -> String {
        format!(
            "INSERT INTO {} (message) VALUES ({});\n",
            self.outbox_schema.outbox(),
            self.message
        )
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Watch(format!("the watch on `{}` cannot start: {cause}", self.watch.table))
    }

    /// `found` has the name and the type of each of the table's columns.
    fn check_columns(
        &self,
        found: &[Vec<String>],
        can_be_in_key: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let in_keys = self.watch.names.columns();
        for &name in in_keys.iter().chain(self.watch.columns) {
            let ignores_case = self.outbox_schema.dialect == Dialect::Sqlite;
            let is_it = |column: &&Vec<String>| {
                column[0] == name || (ignores_case && column[0].eq_ignore_ascii_case(name))
            };
            let Some(column) = found.iter().find(is_it) else {
                let names = joined(found, ", ", |column| format!("`{}`", column[0]));
                return Err(self.error(format_args!("there is no column `{name}`, only {names}")));
            };
            if in_keys.contains(&name) && !can_be_in_key(&column[1]) {
                return Err(self.error(format_args!(
                    "the column `{name}` is {}, which cannot be in a key, since equal values would not render as in Rust: use an integer, text, a boolean, a UUID, a date, a time or a decimal",
                    column[1]
                )));
            }
        }
        Ok(())
    }
}
