//! What a server says of itself, for `tenure doctor`.

use std::time::{Duration, Instant};

use sqlx::Row;
use tenure_core::backend::{REQUEST_LIMIT, Token};
use tenure_core::{Error, Result};
use tokio::time::timeout;

use crate::{PostgresStore, wakes};

const FACTS: &str = "SELECT current_setting('fsync')::bool, current_setting('autovacuum')::bool,
    (SELECT count(*) FROM pg_stat_replication), current_setting('synchronous_standby_names') != '',
    (SELECT coalesce(date_part('epoch', now() - min(xact_start)), 0) FROM pg_stat_activity
     WHERE backend_type = 'client backend' AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL))";

/// The result of [`PostgresStore::survey`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerReport {
    /// Its host or socket, and port.
    pub address: String,
    /// Whether commits outlast a crash of the machine.
    pub fsync: bool,
    /// Whether dead rows are removed.
    pub autovacuum: bool,
    /// How many are connected.
    pub standbys: i64,
    /// Whether commits wait for standbys.
    pub has_synchronous_standbys: bool,
    /// Of those that the role may see.
    pub oldest_transaction: Duration,
    /// Otherwise waiters poll.
    pub can_listen: bool,
    /// Of an empty statement.
    pub round_trip: Duration,
}

impl PostgresStore {
    /// Asks the server about the settings that matter to locks.
    ///
    /// # Errors
    ///
    /// As for connecting.
    pub async fn survey(&self) -> Result<ServerReport> {
        let survey = async {
            let facts = self.0.query(FACTS.into()).await?;
            let facts =
                facts.first().ok_or_else(|| Error::unavailable("the server gave no settings"))?;
            let sent = Instant::now();
            self.0.query("SELECT".into()).await?;
            Ok(ServerReport {
                round_trip: sent.elapsed(),
                address: self.0.address(),
                fsync: facts.get(0),
                autovacuum: facts.get(1),
                standbys: facts.get(2),
                has_synchronous_standbys: facts.get(3),
                oldest_transaction: Duration::try_from_secs_f64(facts.get(4)).unwrap_or_default(),
                can_listen: wakes::subscribe(&self.0, Token::random().to_bits() as u64)
                    .await?
                    .is_some(),
            })
        };
        timeout(REQUEST_LIMIT, survey)
            .await
            .map_err(|_| Error::unavailable("PostgreSQL did not answer in time"))?
    }
}
