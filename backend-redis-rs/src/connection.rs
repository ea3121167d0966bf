//! Commands and replies, between tenure's form and the `redis` crate's.

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, RedisError, Value};
use tenure_core::{Error, Result};
use tenure_redis_common::transport::{Command, Connection, Reply, Task, TransportError};
use tokio::sync::watch;

pub(crate) struct RedisRsConnection {
    connection: MultiplexedConnection,
    /// Does the I/O, unless the `redis` crate has a task of its own for that.
    driver: Task,
    /// Closes when `driver` ends.
    running: watch::Receiver<()>,
    drives_itself: bool,
}

impl RedisRsConnection {
    pub(crate) fn new(
        connection: MultiplexedConnection,
        driver: impl Future + Send + 'static,
    ) -> Self {
        let (alive, running) = watch::channel(());
        let driver = Task::new(tokio::spawn(async move {
            let _alive = alive;
            driver.await;
        }));
        Self { connection, driver, running, drives_itself: false }
    }

    /// A connection whose task the `redis` crate has spawned. A break shows at the next request.
    pub(crate) fn driven(connection: MultiplexedConnection) -> Self {
        Self { drives_itself: true, ..Self::new(connection, std::future::pending::<()>()) }
    }
}

impl Connection for RedisRsConnection {
    fn send(
        &self,
        commands: Vec<Command>,
    ) -> BoxFuture<'static, Result<Vec<Reply>, TransportError>> {
        let mut connection = self.connection.clone();
        let replies = async move {
            let values = if let [command] = &commands[..] {
                connection.send_packed_command(&cmd(command)).await.map(|value| vec![value])
            } else {
                let mut pipeline = Pipeline::with_capacity(commands.len());
                commands.iter().for_each(|command| _ = pipeline.add_command(cmd(command)));
                connection.send_packed_commands(&pipeline, 0, commands.len()).await
            };
            Ok(values.map_err(failure)?.into_iter().map(reply).collect())
        };
        if !self.drives_itself {
            return Box::pin(replies);
        }
        let closed = self.broken();
        Box::pin(async move {
            tokio::select! {
                biased;
                replies = replies => replies,
                () = closed => Err(TransportError::Closed(Error::unavailable("the connection was closed"))),
            }
        })
    }

    fn broken(&self) -> BoxFuture<'static, ()> {
        let mut running = self.running.clone();
        Box::pin(async move { _ = running.changed().await })
    }

    fn close(&self) {
        self.driver.abort();
    }
}

pub(crate) fn failure(error: RedisError) -> TransportError {
    match error.code() {
        Some(code) => {
            TransportError::Refused(format!("{code} {}", error.detail().unwrap_or_default()))
        }
        None if error.is_connection_dropped() && !error.is_connection_refusal() => {
            TransportError::Closed(Error::unavailable(error))
        }
        None => Error::unavailable(error).into(),
    }
}

fn cmd(command: &Command) -> Cmd {
    let (name, args) = (command.name(), command.args());
    let mut cmd = Cmd::with_capacity(1 + args.len(), name.len() + command.size());
    cmd.arg(name);
    args.for_each(|arg| _ = cmd.arg(arg));
    cmd
}

fn reply(value: Value) -> Reply {
    match value {
        Value::Int(number) => Reply::Int(number),
        Value::BulkString(bytes) => Reply::Bytes(bytes.into()),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => Reply::Bytes(text.into()),
        Value::Okay => Reply::Bytes("OK".into()),
        Value::Array(values) => Reply::Array(values.into_iter().map(reply).collect()),
        Value::Map(pairs) => {
            Reply::Array(pairs.into_iter().flat_map(<[Value; 2]>::from).map(reply).collect())
        }
        Value::ServerError(error) => {
            Reply::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
        }
        _ => Reply::Nil,
    }
}
