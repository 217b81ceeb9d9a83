//! The statements for PostgreSQL.

use super::{OutboxSchema, Piece, TriggerSpec, WATCH_PREFIX};
use crate::dialect::{joined, quoted};
use crate::error::Error;
use crate::session::{Row, Session};

/// Processes that start together take turns. The number is "cached" in ASCII.
pub const PRELUDE: &str =
    "SELECT pg_advisory_xact_lock(109269931550052)::text; SET LOCAL lock_timeout = '200ms';";
pub const LOCK_TIMEOUT: &str = "55P03";

const KEY_TYPES: [&str; 14] = [
    "bool",
    "bpchar",
    "date",
    "int2",
    "int4",
    "int8",
    "name",
    "numeric",
    "text",
    "time",
    "timestamp",
    "timestamptz",
    "uuid",
    "varchar",
];

/// A table by its exact name on the search path, or else as `schema.table`.
const FIND_TABLE: &str = "
SELECT oid::int8, relkind::text FROM pg_class WHERE oid = coalesce(
    to_regclass(quote_ident($1)),
    CASE WHEN $1 LIKE '_%._%' THEN to_regclass(format('%I.%I', split_part($1, '.', 1), substr($1, strpos($1, '.') + 1))) END)";

/// Each column, with the type that its domain is based on.
const COLUMNS: &str = "
WITH RECURSIVE columns AS (
    SELECT attnum, attname, attcollation, atttypid AS type FROM pg_attribute
    WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, attcollation, typbasetype FROM columns JOIN pg_type ON oid = type WHERE typtype = 'd')
SELECT attname::text, typname || CASE WHEN NOT collisdeterministic THEN ' with a nondeterministic collation' ELSE '' END
FROM columns JOIN pg_type ON pg_type.oid = type LEFT JOIN pg_collation ON pg_collation.oid = attcollation
WHERE typtype <> 'd' ORDER BY attnum";

/// The table and those below it: each one's name, whether it takes its row triggers from its parent,
/// and the triggers that it has.
const FAMILY: &str = "
WITH RECURSIVE family AS (
    SELECT $1::oid AS member UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member)
SELECT format('%I.%I', nspname, relname), (relispartition AND member <> $1::oid)::text,
    coalesce((SELECT string_agg(tgname, ' ') FROM pg_trigger WHERE tgrelid = member), '')
FROM family JOIN pg_class ON pg_class.oid = member JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p') ORDER BY member <> $1::oid, 1";

pub async fn tables(
    session: &mut dyn Session,
    outbox_schema: &OutboxSchema,
) -> sqlx::Result<Piece> {
    let (outbox, caches) = (outbox_schema.outbox(), outbox_schema.caches());
    let found = session
        .query(
            "SELECT 'found' WHERE to_regclass($1) IS NOT NULL AND to_regclass($2) IS NOT NULL"
                .into(),
            &[&outbox, &caches],
        )
        .await?;
    let sql = format!(
        "CREATE TABLE IF NOT EXISTS {outbox} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    written_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    written_by bigint NOT NULL DEFAULT txid_current(),
    delivered_to text NOT NULL DEFAULT '',
    message text NOT NULL,
    changed text
);
CREATE TABLE IF NOT EXISTS {caches} (cache text PRIMARY KEY, outbox text NOT NULL, seen_at timestamptz NOT NULL);
"
    );
    Ok(Piece { is_optional: false, sql, is_present: !found.is_empty() })
}

pub async fn triggers(
    session: &mut dyn Session,
    spec: &TriggerSpec<'_>,
) -> Result<Vec<Piece>, Error> {
    let found = session.query(FIND_TABLE.into(), &[spec.watch.table]).await?.concat();
    let [table, kind] = &found[..] else {
        return Err(spec.error("there is no such table: give its name in the letter case that the catalog has, with `schema.` if it is not on the search path"));
    };
    if !["r", "p"].contains(&&**kind) {
        return Err(
            spec.error("it is a view or a foreign table: watch the tables that hold its rows")
        );
    }
    let columns = session.query(COLUMNS.into(), &[table]).await?;
    spec.check_columns(&columns, |kind| KEY_TYPES.contains(&kind))?;

    let (name, mut pieces) = (&spec.name, Vec::new());
    let trigger = |table: &str, suffix: &str, event: &str, each: &str| {
        // Otherwise it would not fire for logical replication, or for a bulk loader.
        format!(
            "CREATE OR REPLACE TRIGGER {name}{suffix} AFTER {event} ON {table}
    FOR EACH {each} EXECUTE FUNCTION {}{name}();
ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}{suffix};\n",
            spec.outbox_schema.schema
        )
    };
    for member in session.query(FAMILY.into(), &[table]).await? {
        let (table, is_partition) = (&member[0], member[1] == "true");
        let has = |suffix: &str| {
            member[2].split(' ').any(|known| known.strip_prefix(name) == Some(suffix))
        };
        if !is_partition {
            let function = if pieces.is_empty() { function(spec) } else { String::new() };
            let sql = function
                + &trigger(table, "", "INSERT OR UPDATE OR DELETE", "ROW")
                + &spec.catch_up();
            pieces.push(Piece { is_optional: false, sql, is_present: has("") });
        }
        // Partitions come and go without a migration, and only their own `TRUNCATE` needs this.
        pieces.push(Piece {
            is_optional: is_partition,
            sql: trigger(table, "_truncate", "TRUNCATE", "STATEMENT"),
            is_present: has("_truncate"),
        });
    }
    Ok(pieces)
}

/// It runs as its owner, so that a writer needs no right on the outbox. If a column is renamed or
/// dropped, it clears the templates, and does not fail the write.
fn function(TriggerSpec { watch, name, message, outbox_schema }: &TriggerSpec<'_>) -> String {
    let list = |row: &str, columns: &[&str]| {
        joined(columns, ", ", |column| format!("{row}.{}", quoted(column)))
    };
    let [old, new] = ["OLD", "NEW"]
        .map(|row| format!("json_build_array({})", list(row, &watch.names.columns())));
    let skip = watch.compared().map(|columns| {
        format!(
            "IF ROW({})::text = ROW({})::text THEN RETURN NULL; END IF;\n            ",
            list("OLD", &columns),
            list("NEW", &columns)
        )
    });
    let (skip, schema, outbox) =
        (skip.unwrap_or_default(), &outbox_schema.schema, outbox_schema.outbox());
    format!(
        "CREATE OR REPLACE FUNCTION {schema}{name}() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS ${name}$
DECLARE
    old_and_new json;
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            {skip}old_and_new := json_build_array({old}, {new});
        ELSIF TG_OP = 'INSERT' THEN
            old_and_new := json_build_array({new});
        ELSIF TG_OP = 'DELETE' THEN
            old_and_new := json_build_array({old});
        END IF;
    EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
        old_and_new := NULL;
    END;
    INSERT INTO {outbox} (message, changed) VALUES ({message}, old_and_new);
    RETURN NULL;
END ${name}$;
REVOKE ALL ON FUNCTION {schema}{name}() FROM PUBLIC;
"
    )
}

pub async fn installed(
    session: &mut dyn Session,
    outbox_schema: &OutboxSchema,
) -> sqlx::Result<Vec<Row>> {
    let watches = "
        SELECT proname::text, coalesce(min(tgrelid)::regclass::text, '')
        FROM pg_proc LEFT JOIN pg_trigger ON tgfoid = pg_proc.oid
        WHERE starts_with(proname::text, $1) AND pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass($2))
        GROUP BY 1 ORDER BY 2, 1";
    session.query(watches.into(), &[WATCH_PREFIX, &outbox_schema.outbox()]).await
}
