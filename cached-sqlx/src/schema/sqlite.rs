//! The statements for SQLite.

use super::{Piece, TriggerSpec, WATCH_PREFIX};
use crate::dialect::{joined, quoted};
use crate::error::Error;
use crate::session::{Row, Session};

const SUFFIXES: [&str; 5] =
    ["insert", "update", "delete", "insert_or_replace", "update_or_replace"];

/// The columns of each unique key: its name, the column and its collation. An index on an expression
/// or on some rows is left out, since the same search could not use it.
const UNIQUE_KEYS: &str = "
SELECT '', name, 'BINARY' FROM pragma_table_xinfo($1)
WHERE pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list($1) WHERE origin = 'pk')
UNION ALL
SELECT list.name, part.name, part.coll FROM pragma_index_list($1) AS list, pragma_index_xinfo(list.name) AS part
WHERE list.\"unique\" AND NOT list.partial AND part.key
    AND NOT EXISTS (SELECT 1 FROM pragma_index_info(list.name) WHERE name IS NULL)
ORDER BY 1, 2";

pub async fn tables(session: &mut dyn Session) -> sqlx::Result<Piece> {
    let found =
        "SELECT name FROM sqlite_master WHERE name IN ('cached_outbox', 'cached_outbox_caches')";
    // Without AUTOINCREMENT an id is used again, and a late acknowledgement would remove a new row.
    let sql = "CREATE TABLE IF NOT EXISTS cached_outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    written_at REAL NOT NULL DEFAULT (julianday('now')),
    delivered_to TEXT NOT NULL DEFAULT '',
    message TEXT NOT NULL,
    changed TEXT
);
CREATE TABLE IF NOT EXISTS cached_outbox_caches (cache TEXT PRIMARY KEY, outbox TEXT NOT NULL, seen_at REAL NOT NULL);
";
    Ok(Piece {
        is_optional: false,
        sql: sql.to_owned(),
        is_present: session.query(found.into(), &[]).await?.len() == 2,
    })
}

pub async fn triggers(session: &mut dyn Session, spec: &TriggerSpec<'_>) -> Result<Piece, Error> {
    let TriggerSpec { watch, name, message, .. } = spec;
    let kind = "SELECT type FROM pragma_table_list($1) WHERE schema = 'main'";
    match &*session.query(kind.into(), &[watch.table]).await?.concat().concat() {
        "table" => {}
        "" => return Err(spec.error("there is no such table")),
        _ => {
            return Err(
                spec.error("it is a view or a virtual table: watch the tables that hold its rows")
            );
        }
    }
    let columns = session
        .query("SELECT name, upper(type) FROM pragma_table_xinfo($1)".into(), &[watch.table])
        .await?;
    spec.check_columns(&columns, |kind| {
        !["REAL", "FLOA", "DOUB", "JSON"].iter().any(|word| kind.contains(word))
    })?;
    let unique = session.query(UNIQUE_KEYS.into(), &[watch.table]).await?;

    let table = quoted(watch.table);
    let values = |row: &str| {
        let value = |column: &str| {
            let value = format!("{row}.{}", quoted(column));
            format!(
                "CASE typeof({value}) WHEN 'blob' THEN json_array(hex({value})) ELSE {value} END"
            )
        };
        format!("json_array({})", joined(watch.names.columns(), ", ", value))
    };
    let differs = |column: &str| format!("OLD.{0} IS NOT NEW.{0} COLLATE BINARY", quoted(column));
    let when = watch
        .compared()
        .map(|columns| format!(" WHEN {}", joined(columns, " OR ", differs)))
        .unwrap_or_default();
    let append = |rows: &[&str]| {
        format!(
            "INSERT INTO cached_outbox (message, changed) SELECT {message}, json_array({})",
            joined(rows, ", ", |row| values(row))
        )
    };
    let mut triggers = vec![
        (format!("AFTER INSERT ON {table}"), append(&["NEW"])),
        (format!("AFTER UPDATE ON {table}{when}"), append(&["OLD", "NEW"])),
        (format!("AFTER DELETE ON {table}"), append(&["OLD"])),
    ];
    // `OR REPLACE` deletes the rows that are in its way, and fires no trigger for them.
    if !unique.is_empty() {
        let same = |part: &Row| {
            format!("replaced.{0} = NEW.{0} COLLATE {1}", quoted(&part[1]), quoted(&part[2]))
        };
        let conflicts = joined(unique.chunk_by(|one, other| one[0] == other[0]), " OR ", |key| {
            joined(key, " AND ", same)
        });
        let search =
            format!("{} FROM {table} AS replaced WHERE {conflicts}", append(&["replaced"]));
        let when = joined(&unique, " OR ", |part| differs(&part[1]));
        triggers.push((format!("BEFORE INSERT ON {table}"), search.clone()));
        triggers.push((format!("BEFORE UPDATE ON {table} WHEN {when}"), search));
    }

    let create = |((event, action), suffix)| {
        format!("CREATE TRIGGER {name}_{suffix} {event} BEGIN\n    {action};\nEND")
    };
    let triggers = Vec::from_iter(triggers.into_iter().zip(SUFFIXES).map(create));
    let found = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND instr(name, $1) = 1";
    let found = session.query(found.into(), &[name]).await?.concat();
    Ok(Piece {
        is_optional: false,
        is_present: found.len() == triggers.len()
            && triggers.iter().all(|trigger| found.contains(trigger)),
        sql: format!("{}{};\n{}", removal(name), triggers.join(";\n"), spec.catch_up()),
    })
}

pub fn removal(name: &str) -> String {
    joined(SUFFIXES, "", |suffix| {
        format!("DROP TRIGGER IF EXISTS {};\n", quoted(&format!("{name}_{suffix}")))
    })
}

pub async fn installed(session: &mut dyn Session) -> sqlx::Result<Vec<Row>> {
    let watches = "
        SELECT substr(name, 1, length(name) - length('_delete')), tbl_name FROM sqlite_master
        WHERE type = 'trigger' AND name GLOB $1 || '*_delete' ORDER BY 2, 1";
    session.query(watches.into(), &[WATCH_PREFIX]).await
}
