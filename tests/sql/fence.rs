//! `tenure::postgres::fence`.

use futures_util::future::join_all;
use sqlx::{PgPool, Postgres as Pg, Transaction, raw_sql};
use tenure::ErrorKind::{InvalidInput, Lost};
use tenure::memory::MemoryBackend;
use tenure::postgres::fence;
use tenure::{Guard, Locks};
use tenure_testbed::{PATIENCE, PgBouncer, Postgres, eventually};
use tokio::time::timeout;

use crate::{HOUR, SECOND, assert_fails};

async fn database(server: &Postgres, url: &str) -> PgPool {
    server.query("CREATE TABLE log (id serial, entry text)");
    let options: sqlx::postgres::PgConnectOptions = url.parse().unwrap();
    PgPool::connect_with(options.extra_float_digits(None)).await.unwrap()
}

fn log(server: &Postgres) -> String {
    server.query("SELECT string_agg(entry, ' ' ORDER BY id) FROM log")
}

async fn write(tx: &mut Transaction<'_, Pg>, entry: &str) -> sqlx::Result<()> {
    let sql = sqlx::AssertSqlSafe(format!("INSERT INTO log (entry) VALUES ('{entry}')"));
    raw_sql(sql).execute(&mut **tx).await.map(drop)
}

/// Each is on a backend of its own, so the earlier goes on believing that it holds, as one that was stopped just
/// after it last looked.
async fn holder(name: &str, lease: std::time::Duration) -> Guard {
    Locks::new(MemoryBackend::new()).lock(name).lease(lease).await.unwrap()
}

#[tokio::test]
async fn a_holder_that_was_stopped_before_it_fenced_cannot_commit_even_if_it_ignores_the_error() {
    let server = Postgres::start();
    let pool = database(&server, &server.url()).await;
    let name = "it's a $$name$$; \0 订单";
    let (earlier, later) = (holder(name, HOUR).await, holder(name, HOUR).await);
    let mut stale = pool.begin().await.unwrap();
    write(&mut stale, "stale").await.unwrap();
    for entry in ["first", "second"] {
        let mut tx = pool.begin().await.unwrap();
        fence(&mut tx, &later.lease()).await.unwrap();
        write(&mut tx, entry).await.unwrap();
        tx.commit().await.unwrap();
    }

    assert_fails(fence(&mut stale, &earlier.lease()).await, Lost, "a later holder has committed");
    _ = stale.commit().await;
    assert_eq!(log(&server), "first second");
}

#[tokio::test]
async fn a_holder_that_was_stopped_after_it_fenced_is_ended_after_a_lease() {
    let server = Postgres::start();
    let pooler = PgBouncer::start(&server);
    for url in [server.url(), pooler.url()] {
        let pool = database(&server, &url).await;
        let (earlier, later) = (holder("x", SECOND).await, holder("x", HOUR).await);
        let mut stale = pool.begin().await.unwrap();
        fence(&mut stale, &earlier.lease()).await.unwrap();
        write(&mut stale, "stale").await.unwrap();
        let limit =
            raw_sql("SHOW idle_in_transaction_session_timeout").fetch_one(&mut *stale).await;
        assert_eq!(sqlx::Row::get::<&str, _>(&limit.unwrap(), 0), "1s");

        let mut tx = pool.begin().await.unwrap();
        timeout(PATIENCE, fence(&mut tx, &later.lease()))
            .await
            .expect("the successor is stuck")
            .unwrap();
        write(&mut tx, "successor").await.unwrap();
        tx.commit().await.unwrap();
        stale.commit().await.unwrap_err();
        assert_eq!(log(&server), "successor");
        server.query("DROP TABLE log");
    }
}

#[tokio::test]
async fn a_successor_waits_for_a_commit_that_fenced_first_and_then_reads_it() {
    let server = Postgres::start_with(&["idle_in_transaction_session_timeout=10min"]);
    let pool = database(&server, &server.url()).await;
    server.query(tenure::postgres::SCHEMA);
    let (earlier, later) = (holder("x", HOUR).await, holder("x", HOUR).await);
    let (mut first, mut second) = (pool.begin().await.unwrap(), pool.begin().await.unwrap());
    fence(&mut first, &earlier.lease()).await.unwrap();
    let limit = sqlx::query_scalar::<_, String>("SHOW idle_in_transaction_session_timeout");
    assert_eq!(limit.fetch_one(&mut *first).await.unwrap(), "10min", "a stricter limit was raised");

    let commit = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid'";
        eventually("the successor waits", async || server.query(waiting) == "1").await;
        write(&mut first, "first").await.unwrap();
        first.commit().await.unwrap();
    };
    let lease = later.lease();
    tokio::join!(fence(&mut second, &lease), commit).0.unwrap();
    let read =
        sqlx::query_scalar::<_, String>("SELECT entry FROM log").fetch_one(&mut *second).await;
    assert_eq!(read.unwrap(), "first");
}

#[tokio::test]
async fn first_uses_together_make_the_table_once() {
    let server = Postgres::start();
    let pool = database(&server, &server.url()).await;
    let transactions = join_all((0..8).map(|_| pool.begin())).await;
    let first_use = async |(tx, name): (sqlx::Result<Transaction<'_, Pg>>, u8)| {
        let (mut tx, guard) = (tx.unwrap(), holder(&name.to_string(), HOUR).await);
        fence(&mut tx, &guard.lease()).await.unwrap();
        tx.commit().await.unwrap();
    };
    join_all(transactions.into_iter().zip(0..).map(first_use)).await;
    assert_eq!(server.query("SELECT count(*) FROM tenure_fences"), "8");
}

#[tokio::test]
async fn a_lease_that_is_shared_or_over_is_refused() {
    let server = Postgres::start();
    let mut tx = database(&server, &server.url()).await.begin().await.unwrap();
    let reader = Locks::new(MemoryBackend::new()).lock("x").shared().await.unwrap();
    assert_fails(fence(&mut tx, &reader.lease()).await, InvalidInput, "exclusive");
    let released = holder("x", HOUR).await.lease();
    assert_fails(fence(&mut tx, &released).await, Lost, "released");
}
