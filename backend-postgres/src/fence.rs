//! Making transactions commit in the order of their fences.

use sqlx::{AssertSqlSafe, Postgres, Transaction, raw_sql};
use tenure_core::{Error, ErrorKind, Lease, Mode, Result};

use crate::schema::{FENCES, INSUFFICIENT_PRIVILEGE, create_if_missing, has_code};

const IDLE_LIMIT: &str = "idle_in_transaction_session_timeout";
/// An SQLSTATE that PostgreSQL does not use.
const OVERTAKEN: &str = "TN001";

/// Makes the transactions under a lock commit in the order of their fences, wherever the lock lives. Call it
/// first in each of them.
///
/// Once a later holder has called this, an earlier one cannot commit. An earlier one that got here first makes
/// the later one wait until it has committed or rolled back. So that this ends, PostgreSQL closes its session if
/// the transaction is idle for as long as the lock's lease. A statement that goes on, such as a `COPY` that waits
/// for its data, is ended only by your own `statement_timeout`.
///
/// It keeps a row for each name in the table `tenure_fences`, which it creates if need be.
///
/// ```no_run
/// # async fn example(locks: tenure_core::Locks, pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
/// let guard = locks.lock("stock").await?;
/// let mut tx = pool.begin().await?;
/// tenure_backend_postgres::fence(&mut tx, &guard.lease()).await?;
/// sqlx::query("UPDATE stock SET count = count - 1").execute(&mut *tx).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Lost`](ErrorKind::Lost) if a later holder has committed, and [`Unavailable`](ErrorKind::Unavailable) if the
/// statement fails otherwise. The transaction can then only roll back. Without a statement: `Lost` if the lease has
/// ended, and [`InvalidInput`](ErrorKind::InvalidInput) if it is not exclusive.
///
/// # Cancel safety
///
/// The transaction may or may not be fenced, so drop it.
pub async fn fence(transaction: &mut Transaction<'_, Postgres>, lease: &Lease) -> Result<()> {
    let failed = |error: Error| error.context(format_args!("fencing the lock {:?}", lease.name()));
    if lease.mode() != Mode::Exclusive {
        return Err(failed(Error::new(
            ErrorKind::InvalidInput,
            "only an exclusive lock has an order of holders",
        )));
    }
    lease.check()?;
    let (name, fence) = (hex::encode(lease.name()), lease.fence());
    let create = create_if_missing("tenure_fences", FENCES);
    let limit = lease.duration().as_millis().min(i32::MAX as u128);
    // A client that stops while the server is sending to it is not idle, so TCP is given the same limit.
    let statement = format!(
        "DO $$ BEGIN
            IF date_part('epoch', current_setting('{IDLE_LIMIT}')::interval) * 1000 NOT BETWEEN 1 AND {limit} THEN
                PERFORM set_config('{IDLE_LIMIT}', '{limit}', true);
            END IF;
            IF current_setting('tcp_user_timeout')::bigint NOT BETWEEN 1 AND {limit} THEN
                PERFORM set_config('tcp_user_timeout', '{limit}', true);
            END IF;
            {create}
            INSERT INTO tenure_fences AS f VALUES (decode('{name}', 'hex'), {fence})
                ON CONFLICT (name) DO UPDATE SET fence = excluded.fence WHERE f.fence <= excluded.fence;
            IF NOT FOUND THEN
                RAISE SQLSTATE '{OVERTAKEN}' USING MESSAGE = 'a later holder of the lock has committed';
            END IF;
        END $$"
    );
    let result = raw_sql(AssertSqlSafe(statement)).execute(&mut **transaction).await;
    result.map(drop).map_err(|error| {
        failed(if has_code(&error, OVERTAKEN) {
            Error::new(ErrorKind::Lost, "a later holder has committed")
        } else if has_code(&error, INSUFFICIENT_PRIVILEGE) {
            let sql =
                format!("{FENCES}GRANT SELECT, INSERT, UPDATE ON tenure_fences TO your_role;");
            Error::new(
                ErrorKind::Unsupported,
                format!("{error}. Have the owner run this:\n\n{sql}"),
            )
        } else {
            Error::unavailable(error)
        })
    })
}
