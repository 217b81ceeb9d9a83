//! The small differences between the two databases' SQL.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    pub fn from_driver(driver: &str) -> sqlx::Result<Self> {
        match driver {
            "PostgreSQL" => Ok(Self::Postgres),
            "SQLite" => Ok(Self::Sqlite),
            other => Err(sqlx::Error::Configuration(
                format!("an outbox needs PostgreSQL or SQLite, and this is {other}").into(),
            )),
        }
    }

    /// SQLite fails, and does not wait, when a transaction that has read asks for the write lock.
    pub fn begin(self) -> sqlx::SqlStr {
        sqlx::SqlStr::from_static(match self {
            Self::Postgres => "BEGIN",
            Self::Sqlite => "BEGIN IMMEDIATE",
        })
    }

    pub fn now(self) -> &'static str {
        match self {
            Self::Postgres => "statement_timestamp()",
            Self::Sqlite => "julianday('now')",
        }
    }

    pub fn millis_since(self, time: &str) -> String {
        let now = self.now();
        match self {
            Self::Postgres => format!("CAST(extract(epoch FROM {now} - {time}) * 1000 AS bigint)"),
            Self::Sqlite => format!("CAST(({now} - {time}) * 86400000 AS integer)"),
        }
    }

    pub fn literal(self, text: &str) -> String {
        let text = text.replace('\'', "''");
        if self == Self::Postgres && text.contains('\\') {
            format!("E'{}'", text.replace('\\', r"\\"))
        } else {
            format!("'{text}'")
        }
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// What `write` makes of each item, with `separator` between.
pub fn joined<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    write: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(write).collect::<Vec<_>>().join(separator)
}
