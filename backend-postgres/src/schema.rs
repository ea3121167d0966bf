//! What a database needs, and making sure that it has that.

use sqlx::{AssertSqlSafe, FromRow, PgConnection, raw_sql};
use tenure_core::{Error, ErrorKind, Result};

/// The SQL that makes tenure's tables in this release's format, for a migration that runs before the first lock.
pub const SCHEMA: &str = concat!(include_str!("schema.sql"), "\n", include_str!("fences.sql"));

const LOCKS: &str = include_str!("schema.sql");
pub(crate) const FENCES: &str = include_str!("fences.sql");
const FORMAT: i32 = 1;
pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub(crate) const READ_COMMITTED: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// A session that waits for a standby outlives its client, so each new one that wrote would add to them.
const STATE: &str = "SELECT pg_is_in_recovery(), quote_ident(current_user), to_regclass('tenure_locks') IS NOT NULL,
    CASE WHEN current_setting('synchronous_standby_names') = '' THEN false ELSE EXISTS (
        SELECT FROM pg_stat_get_activity(NULL) WHERE wait_event = 'SyncRep' AND query_start < now() - interval '3 s'
    ) END";
const USABLE: &str = "SELECT tenure_format(), bool_and(has_table_privilege('tenure_locks', on_table)
        AND has_sequence_privilege('tenure_versions', on_sequence))
    FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS on_table, unnest('{SELECT,UPDATE}'::text[]) AS on_sequence";

/// PL/pgSQL that runs `sql` unless `table` is there. Roles with a schema each must not get a table each by accident,
/// as they would not exclude each other. `IF NOT EXISTS` alone fails if another transaction is creating the same.
pub(crate) fn create_if_missing(table: &str, sql: &str) -> String {
    format!(
        "IF to_regclass('{table}') IS NULL THEN
            PERFORM pg_advisory_xact_lock(1952804469, 0);
            DECLARE
                homes name[] := ARRAY(SELECT schemaname FROM pg_tables WHERE tablename = '{table}');
            BEGIN
                IF homes && current_schemas(false) THEN
                    NULL;
                ELSIF homes = '{{}}' OR (SELECT source FROM pg_settings WHERE name = 'search_path') = 'client' THEN
                    EXECUTE $create${sql}$create$;
                ELSE
                    RAISE '{table} is in the schema %, which this role does not see. Grant it USAGE there and '
                        'add that to its search_path, or for separate locks set options[search_path] in the URL',
                        homes[1];
                END IF;
            END;
        END IF;"
    )
}

/// Refuses a server that locks cannot be taken on, and creates what is missing.
pub(crate) async fn prepare(connection: &mut PgConnection) -> Result<()> {
    let state = raw_sql(STATE).fetch_one(&mut *connection).await.map_err(Error::unavailable)?;
    let (is_standby, role, is_there, lacks_standby): (bool, &str, bool, bool) =
        FromRow::from_row(&state).map_err(Error::unavailable)?;
    if is_standby {
        return Err(Error::unavailable("this server is a standby; connect to the primary"));
    } else if lacks_standby {
        return Err(Error::unavailable("its commits are waiting for a synchronous standby"));
    }
    let refused = |what: &str, sql: &str| {
        let message = format!(
            "the role {role} may not {what}. Have the owner run this:\n\n{sql}{}",
            grants(role)
        );
        Error::new(ErrorKind::Unsupported, message)
    };
    if !is_there {
        let create =
            create_if_missing("tenure_locks", LOCKS) + &create_if_missing("tenure_fences", FENCES);
        let create = AssertSqlSafe(format!("{READ_COMMITTED}; DO $do$ BEGIN {create} END $do$"));
        raw_sql(create).execute(&mut *connection).await.map_err(|error| {
            match has_code(&error, INSUFFICIENT_PRIVILEGE) {
                true => refused("create tenure's tables", SCHEMA),
                false => Error::unavailable(error),
            }
        })?;
    }
    let usable = raw_sql(USABLE).fetch_one(connection).await.map_err(Error::unavailable)?;
    match FromRow::from_row(&usable).map_err(Error::unavailable)? {
        (FORMAT, true) => Ok(()),
        (FORMAT, false) => Err(refused("use tenure's tables", "")),
        (format, _) => {
            let message = format!(
                "tenure's tables have format {format}, and this release knows only {FORMAT}"
            );
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}

fn grants(role: &str) -> String {
    format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON tenure_locks, tenure_fences TO {role};\n\
         GRANT SELECT, UPDATE ON SEQUENCE tenure_versions TO {role};"
    )
}

pub(crate) fn has_code(error: &sqlx::Error, code: &str) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|it| it == code)
}
