//! The `web` example, over HTTP.

use std::net::SocketAddr;
use std::time::Duration;

use tenure::Locks;
use tenure_testbed::{PATIENCE, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::web;
use crate::fixtures::{Database, MILLISECOND, SECOND, Store};

const OPENING_BALANCE: i64 = 10_000;

on_every_backend!(async:
    concurrent_transfers_keep_the_total_though_clients_hang_up,
    each_refusal_has_its_status_and_moves_nothing,
);

struct Bank {
    address: SocketAddr,
    database: Database,
}

impl Bank {
    async fn open(locks: Locks, timeout: Duration) -> Self {
        let database = Database::create(web::SCHEMA).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let app = web::app(locks, database.pool.clone(), timeout);
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { address, database }
    }

    /// Sends a request. Dropping the stream hangs up.
    async fn send(&self, from: i32, to: i32, amount: i64) -> TcpStream {
        let body = format!(r#"{{"from": {from}, "to": {to}, "amount": {amount}}}"#);
        let request = format!(
            "POST /transfers HTTP/1.1\r\nhost: bank\r\ncontent-type: application/json\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    async fn transfer(&self, from: i32, to: i32, amount: i64) -> u16 {
        status(self.send(from, to, amount).await).await
    }

    async fn balances(&self) -> Vec<i64> {
        let query = sqlx::query_scalar("SELECT balance FROM example_accounts ORDER BY id");
        query.fetch_all(&self.database.pool).await.unwrap()
    }
}

async fn status(mut stream: TcpStream) -> u16 {
    let mut line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut line).await.unwrap();
    str::from_utf8(&line).unwrap().strip_prefix("HTTP/1.1 ").unwrap().parse().unwrap()
}

async fn concurrent_transfers_keep_the_total_though_clients_hang_up(store: &Store) {
    let locks = store.locks().await;
    let bank = Bank::open(locks.clone(), PATIENCE).await;
    let gate = locks.lock("account:1").await.unwrap();
    let answered = watch::Sender::new(0);
    let (mut clients, mut patient, mut moved) = (JoinSet::new(), 0, 0);

    for client in 0..200 {
        let (from, to, sign) = if client % 2 == 0 { (1, 2, 1) } else { (2, 1, -1) };
        let answered = answered.clone();
        if client % 5 == 0 {
            // It hangs up around its turn: in the queue, in the transaction, or in the commit. Its
            // amount is a multiple of 101, so the others' can be told apart whatever becomes of it.
            let stream = bank.send(from, to, 101).await;
            clients.spawn(async move {
                answered.subscribe().wait_for(|count| *count >= patient).await.unwrap();
                tokio::time::sleep(client / 5 % 8 * MILLISECOND).await;
                drop(stream);
            });
        } else {
            let amount = i64::from(client % 7 + 1);
            let stream = bank.send(from, to, amount).await;
            (patient, moved) = (patient + 1, moved + sign * amount);
            clients.spawn(async move {
                assert_eq!(status(stream).await, 204);
                answered.send_modify(|count| *count += 1);
            });
        }
    }
    let waiters = async || locks.inspect("account:1").await.unwrap().unwrap().waiters;
    eventually("the patient clients are queued", async || waiters().await >= patient).await;
    drop(gate);
    clients.join_all().await;

    let balances = locks.scope(async |scope| {
        // Far less than a lease, so nothing that hung up has left a lock behind.
        scope.lock_all(["account:1", "account:2"]).timeout(15 * SECOND).await?;
        tenure::Result::<_>::Ok(bank.balances().await)
    });
    let balances = balances.await.unwrap();
    assert_eq!(balances[0] + balances[1], 2 * OPENING_BALANCE);
    assert_eq!((balances[1] - OPENING_BALANCE - moved) % 101, 0, "a transfer was lost");
}

async fn each_refusal_has_its_status_and_moves_nothing(store: &Store) {
    let bank = Bank::open(store.locks().await, 2 * SECOND).await;
    assert_eq!(bank.transfer(1, 2, 5).await, 204);
    assert_eq!(bank.transfer(2, 2, 5).await, 204);
    assert_eq!(bank.transfer(2, 1, 2 * OPENING_BALANCE).await, 422);
    assert_eq!(bank.transfer(1, 3, 5).await, 404);

    let busy = store.locks().await.lock("account:2").await.unwrap();
    assert_eq!(bank.transfer(1, 2, 5).await, 409);
    busy.release().await.unwrap();

    let fence = |fence: i64| {
        let update = sqlx::query("UPDATE tenure_fences SET fence = $1 WHERE name = 'account:2'");
        update.bind(fence).execute(&bank.database.pool)
    };
    fence(i64::MAX).await.unwrap();
    assert_eq!(bank.transfer(1, 2, 5).await, 503, "a later holder has committed");
    fence(0).await.unwrap();

    store.go_down();
    assert_eq!(bank.transfer(1, 2, 5).await, 503);
    assert_eq!(bank.balances().await, [OPENING_BALANCE - 5, OPENING_BALANCE + 5]);
}
