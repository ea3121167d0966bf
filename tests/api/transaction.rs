//! A lock must outlast its transaction, and no more. On a real PostgreSQL: the two ways to get that
//! wrong by hand, and a scope at each ending.

use std::future::pending;

use sqlx::{PgPool, Postgres, Transaction};
use tenure::{ErrorKind, Locks, Scope};
use tenure_testbed::{Fault, PATIENCE, Proxy, eventually};
use tokio::task::JoinHandle;

use crate::fixtures::{Database, HOUR, Store, is_taken};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const LOCK: &str = "counter";

on_every_backend!(async:
    by_hand_a_release_before_the_commit_shows_stale_rows,
    by_hand_a_release_after_the_commit_is_stuck_after_a_rollback,
    by_hand_a_guard_dropped_with_commit_on_the_wire_shows_stale_rows,
    a_scope_outlasts_a_commit,
    a_scope_releases_after_an_error,
    a_scope_releases_after_a_panic,
    a_scope_that_loses_its_lease_never_commits,
    a_scope_forced_out_with_commit_on_the_wire_outlasts_it,
    a_scope_cancelled_with_commit_on_the_wire_outlasts_it,
);

/// A counter at 0, a writer that raises it, and the lock's next holder, which reads it.
struct Counter {
    writer: Locks,
    writer_pool: PgPool,
    writer_network: Proxy,
    reader: Locks,
    database: Database,
}

impl Counter {
    async fn new(store: &Store) -> Self {
        let database = Database::create("CREATE TABLE counter AS SELECT 0 AS value").await;
        let (writer_pool, writer_network) = database.proxied();
        let (writer, reader) = (store.locks().await, store.locks().await);
        Self { writer, writer_pool, writer_network, reader, database }
    }

    /// Starts a scope that takes the lock, raises the counter, and leaves the rest to `ending`. The
    /// lease is so long that a test fails if anyone has to wait it out.
    fn write<Ending>(
        &self,
        ending: impl FnOnce(Scope, Transaction<'static, Postgres>) -> Ending + Send + 'static,
    ) -> JoinHandle<Result<(), Failure>>
    where
        Ending: Future<Output = Result<(), Failure>> + Send,
    {
        let (locks, pool) = (self.writer.clone(), self.writer_pool.clone());
        let work = |scope: Scope| async move {
            scope.lock(LOCK).lease(HOUR).await?;
            ending(scope, raise(&pool).await).await
        };
        tokio::spawn(async move { locks.scope(work).await })
    }

    /// Starts a scope that commits, and returns when its `COMMIT` is held up on the wire.
    async fn write_up_to_commit(&self) -> (JoinHandle<Result<(), Failure>>, Fault) {
        let wire = self.writer_network.sender_of("COMMIT").hold_requests();
        let writer = self.write(async |scope, tx| Ok(scope.commit(tx.commit()).await??));
        eventually("COMMIT is on the wire", async || wire.has_struck()).await;
        (writer, wire)
    }

    /// Queues the next holder while the commit is held up, lets that land, and gives what it read.
    async fn read_behind(&self, wire: Fault) -> i32 {
        let lift = async {
            // Asked of the writer, so that any pending release of its own has been sent.
            let waiters =
                async || self.writer.inspect(LOCK).await.unwrap().map(|lock| lock.waiters);
            eventually("the reader is queued", async || {
                waiters().await.expect("released before the commit landed") == 1
            })
            .await;
            wire.lift();
        };
        tokio::join!(self.read(), lift).0
    }

    /// What the next holder reads.
    async fn read(&self) -> i32 {
        let guard = self.reader.lock(LOCK).timeout(PATIENCE).await.unwrap();
        let query = sqlx::query_scalar("SELECT value FROM counter");
        let value = query.fetch_one(&self.database.pool).await.unwrap();
        guard.release().await.unwrap();
        value
    }

    /// Waits for the writer's transaction to end, and gives what it left.
    async fn settled(&self) -> i32 {
        let query = sqlx::query_scalar("SELECT value FROM counter FOR UPDATE");
        query.fetch_one(&self.database.pool).await.unwrap()
    }
}

async fn raise(pool: &PgPool) -> Transaction<'static, Postgres> {
    let mut tx = pool.begin().await.unwrap();
    sqlx::query("UPDATE counter SET value = value + 1").execute(&mut *tx).await.unwrap();
    tx
}

async fn by_hand_a_release_before_the_commit_shows_stale_rows(store: &Store) {
    let counter = Counter::new(store).await;
    let guard = counter.writer.lock(LOCK).await.unwrap();
    let tx = raise(&counter.writer_pool).await;
    guard.release().await.unwrap();

    let read = counter.read().await;
    tx.commit().await.unwrap();
    assert_eq!((read, counter.settled().await), (0, 1));
}

async fn by_hand_a_release_after_the_commit_is_stuck_after_a_rollback(store: &Store) {
    let counter = Counter::new(store).await;
    // A ticket stands for the token that an after-commit hook keeps. A guard would release itself.
    let write = async |statement: &'static str| -> Result<(), Failure> {
        let ticket = counter.writer.lock(LOCK).lease(HOUR).await?.detach();
        let mut tx = raise(&counter.writer_pool).await;
        sqlx::query(statement).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(counter.writer.resume(ticket).await?.release().await?)
    };
    write("SELECT 1").await.unwrap();
    assert_eq!(counter.read().await, 1);

    write("SELECT 1 / 0").await.unwrap_err();
    assert_eq!(counter.settled().await, 1);
    let stuck = counter.writer.inspect(LOCK).await.unwrap().unwrap();
    assert!(stuck.holders()[0].remaining > HOUR / 2);
}

async fn by_hand_a_guard_dropped_with_commit_on_the_wire_shows_stale_rows(store: &Store) {
    let counter = Counter::new(store).await;
    let wire = counter.writer_network.sender_of("COMMIT").hold_requests();
    let write = async {
        let guard = counter.writer.lock(LOCK).await.unwrap();
        raise(&counter.writer_pool).await.commit().await.unwrap();
        guard.release().await.unwrap();
    };
    tokio::select! {
        () = write => panic!("the commit was not held up"),
        () = eventually("COMMIT is on the wire", async || wire.has_struck()) => {}
    }

    let read = counter.read().await;
    wire.lift();
    assert_eq!((read, counter.settled().await), (0, 1));
}

async fn a_scope_outlasts_a_commit(store: &Store) {
    let counter = Counter::new(store).await;
    let (writer, wire) = counter.write_up_to_commit().await;
    assert_eq!(counter.read_behind(wire).await, 1);
    writer.await.unwrap().unwrap();
}

async fn a_scope_releases_after_an_error(store: &Store) {
    let counter = Counter::new(store).await;
    let error = counter.write(async |_, _tx| Err("refused".into())).await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), "refused");
    assert!(!is_taken(&counter.reader, LOCK).await);
    assert_eq!((counter.read().await, counter.settled().await), (0, 0));
}

async fn a_scope_releases_after_a_panic(store: &Store) {
    let counter = Counter::new(store).await;
    assert!(counter.write(async |_, _tx| panic!("on purpose")).await.unwrap_err().is_panic());
    assert_eq!((counter.read().await, counter.settled().await), (0, 0));
}

async fn a_scope_that_loses_its_lease_never_commits(store: &Store) {
    let counter = Counter::new(store).await;
    let operator = counter.reader.clone();
    let writer = counter.write(async move |scope, tx| {
        let lost = scope.lock(LOCK).await?.lost();
        tokio::join!(lost, operator.force_release(LOCK).into_future()).1?;
        scope.commit(tx.commit()).await??;
        pending().await
    });
    let error = writer.await.unwrap().unwrap_err().downcast::<tenure::Error>().unwrap();
    assert_eq!(error.kind(), ErrorKind::Lost);
    assert_eq!((counter.read().await, counter.settled().await), (0, 0));
}

async fn a_scope_forced_out_with_commit_on_the_wire_outlasts_it(store: &Store) {
    let counter = Counter::new(store).await;
    let (writer, wire) = counter.write_up_to_commit().await;
    assert!(counter.reader.force_release(LOCK).await.unwrap());
    assert_eq!(counter.read_behind(wire).await, 1);
    writer.await.unwrap().expect("the caller learns that it committed");
}

async fn a_scope_cancelled_with_commit_on_the_wire_outlasts_it(store: &Store) {
    let counter = Counter::new(store).await;
    let (writer, wire) = counter.write_up_to_commit().await;
    writer.abort();
    assert!(writer.await.unwrap_err().is_cancelled());
    assert_eq!(counter.read_behind(wire).await, 1);
}
