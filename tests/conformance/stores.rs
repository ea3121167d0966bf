//! Fixtures on the SQL stores.

use tempfile::TempDir;
use tenure::postgres::PostgresStore;
use tenure::sqlite::SqliteStore;
use tenure::store::StoreBackend;
use tenure_conformance::{BoxError, Fixture};
use tenure_testbed::{PgBouncer, Port, Postgres};

pub(crate) struct OnPostgres<const POOLED: bool> {
    pooler: Option<PgBouncer>,
    server: Postgres,
    unused_port: Port,
}

impl<const POOLED: bool> Fixture for OnPostgres<POOLED> {
    type Backend = StoreBackend;

    async fn start() -> Result<Self, BoxError> {
        let server = Postgres::start_with(&["max_connections=400"]);
        Ok(Self {
            pooler: POOLED.then(|| PgBouncer::start(&server)),
            server,
            unused_port: Port::reserve(),
        })
    }

    async fn client(&self) -> Result<StoreBackend, BoxError> {
        let url = self.pooler.as_ref().map_or(self.server.url(), PgBouncer::url);
        Ok(StoreBackend::connect(url.parse::<PostgresStore>()?).await?)
    }

    async fn stranded_client(&self) -> Result<Option<StoreBackend>, BoxError> {
        let store: PostgresStore = Postgres::url_at(self.unused_port.number()).parse()?;
        Ok(Some(StoreBackend::lazy(store)?))
    }
}

pub(crate) struct OnSqlite(TempDir);

impl Fixture for OnSqlite {
    type Backend = StoreBackend;

    async fn start() -> Result<Self, BoxError> {
        Ok(Self(TempDir::new()?))
    }

    async fn client(&self) -> Result<StoreBackend, BoxError> {
        Ok(StoreBackend::connect(SqliteStore::new(self.0.path().join("locks.db"))?).await?)
    }

    async fn stranded_client(&self) -> Result<Option<StoreBackend>, BoxError> {
        Ok(Some(StoreBackend::lazy(SqliteStore::new(self.0.path().join("missing/locks.db"))?)?))
    }
}
