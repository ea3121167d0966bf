//! What a database needs, and making sure that it has that.

use sqlx::{PgConnection, Row, raw_sql};
use tenure_core::{Error, ErrorKind, Result};

/// The SQL that makes tenure's tables, for a migration. It changes nothing if they are there.
pub const SCHEMA: &str = concat!(include_str!("schema.sql"), "\n", include_str!("fences.sql"));

const FORMAT: i32 = 1;
pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// `IF NOT EXISTS` alone fails if another transaction is creating the same.
pub(crate) const ONE_AT_A_TIME: &str = "pg_advisory_xact_lock(1952804469, 0)";

const STATE: &str = "SELECT pg_is_in_recovery(), quote_ident(current_user),
    to_regproc('tenure_format') IS NOT NULL";
const USABLE: &str = "SELECT tenure_format(), has_sequence_privilege('tenure_versions', 'UPDATE')
    AND (SELECT bool_and(has_table_privilege('tenure_locks', needed))
         FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed)";

/// Refuses a server that locks cannot be taken on, and creates what is missing.
pub(crate) async fn prepare(connection: &mut PgConnection) -> Result<()> {
    let state = raw_sql(STATE).fetch_one(&mut *connection).await.map_err(Error::unavailable)?;
    let (is_standby, role, is_there): (bool, &str, bool) =
        (state.get(0), state.get(1), state.get(2));
    if is_standby {
        return Err(Error::unavailable("this server is a standby; connect to the primary"));
    }
    let refused = |what: &str, sql: &str| {
        let message = format!(
            "the role {role} may not {what}. Have the owner run this:\n\n{sql}{}",
            grants(role)
        );
        Error::new(ErrorKind::Unsupported, message)
    };
    if !is_there {
        let create = sqlx::AssertSqlSafe(format!("SELECT {ONE_AT_A_TIME}; {SCHEMA}"));
        raw_sql(create).execute(&mut *connection).await.map_err(|error| {
            match has_code(&error, INSUFFICIENT_PRIVILEGE) {
                true => refused("create tenure's tables", SCHEMA),
                false => Error::unavailable(error),
            }
        })?;
    }
    let usable = raw_sql(USABLE).fetch_one(connection).await.map_err(Error::unavailable)?;
    match (usable.get(0), usable.get(1)) {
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
