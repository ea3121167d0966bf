//! The other ways to lock on PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use distributed_lock_core::traits::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_postgres::PostgresLockProvider;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::Contender;
use crate::measure::Turn;

/// For all the clients of a run together.
const CONNECTIONS: u32 = 16;

/// `distributed-lock-postgres`, which takes advisory locks.
#[derive(Clone)]
pub(crate) struct Advisory {
    provider: Arc<PostgresLockProvider>,
    /// A try is one statement, where a wait is five.
    tries_first: bool,
}

impl Advisory {
    pub(crate) async fn connect(url: &str, clients: usize, tries_first: bool) -> Result<Self> {
        let pool = peer_sqlx::postgres::PgPoolOptions::new().test_before_acquire(false);
        let pool = pool.max_connections(CONNECTIONS / clients as u32).connect(url).await?;
        Ok(Self {
            provider: Arc::new(PostgresLockProvider::builder().pool(pool).build().await?),
            tries_first,
        })
    }
}

impl Contender for Advisory {
    async fn cycle(&self, name: &str, turn: &mut Turn) -> Result<()> {
        let lock = self.provider.create_lock(name);
        let handle = match if self.tries_first { lock.try_acquire().await? } else { None } {
            Some(handle) => handle,
            None => lock.acquire(None).await?,
        };
        turn.hold().await;
        Ok(handle.release().await?)
    }
}

/// A row for each lock, and one prepared statement for each operation. It has no fences and no queue.
#[derive(Clone)]
pub(crate) struct PlainTable {
    pool: PgPool,
    retry: Duration,
}

impl PlainTable {
    pub(crate) const SCHEMA: &str = "CREATE TABLE plain_locks (name text PRIMARY KEY, token bigint NOT NULL, expires timestamptz NOT NULL)";

    pub(crate) async fn connect(url: &str, clients: usize, retry: Duration) -> Result<Self> {
        // A plan that is made for the empty table would read all of it.
        let url = format!("{url}?options[enable_seqscan]=off");
        let pool = PgPoolOptions::new().test_before_acquire(false);
        Ok(Self {
            pool: pool.max_connections(CONNECTIONS / clients as u32).connect(&url).await?,
            retry,
        })
    }
}

impl Contender for PlainTable {
    async fn cycle(&self, name: &str, turn: &mut Turn) -> Result<()> {
        const ACQUIRE: &str =
            "INSERT INTO plain_locks VALUES ($1, $2, clock_timestamp() + interval '30 s')
            ON CONFLICT (name) DO UPDATE SET token = $2, expires = excluded.expires
            WHERE plain_locks.expires < clock_timestamp()";
        let token: i64 = rand::random();
        let run = |sql: &'static str| sqlx::query(sql).bind(name).bind(token).execute(&self.pool);
        while run(ACQUIRE).await?.rows_affected() == 0 {
            tokio::time::sleep(self.retry.mul_f64(rand::random_range(0.0..2.0))).await;
        }
        turn.hold().await;
        run("DELETE FROM plain_locks WHERE name = $1 AND token = $2").await?;
        Ok(())
    }
}
