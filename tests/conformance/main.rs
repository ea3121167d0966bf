//! The conformance suite on every backend and topology.
//!
//! Tests are named `topology::client::group::case`, so `-- single::` picks those on one server.

mod memory;
mod parity;
mod redis_fixture;
mod stores;
mod topology;

use tenure_conformance::{Suite, suite};
use tenure_testbed::{Cluster, RedisServer, Replicated, Sentinel};

use self::memory::{Distant, Memory, MemoryQuorum};
use self::parity::memory_and_redis_answer_alike;
use self::redis_fixture::{Client, Fred, Redis, RedisRs};
use self::stores::{OnPostgres, OnSqlite};
use self::topology::{Five, Remote, Tls};

suite!(=> on_redis::<Fred>(on_redis::<RedisRs>(on_sql(in_memory()))));

fn in_memory() -> Suite {
    Suite::new()
        .fixture::<Memory>("memory")
        .fixture::<MemoryQuorum>("quorum::memory")
        .fixture::<Distant<1>>("distant::memory")
        .fixture::<Distant<5>>("distant_quorum::memory")
}

fn on_sql(suite: Suite) -> Suite {
    suite
        .fixture::<OnSqlite>("sqlite")
        .fixture::<OnPostgres<false>>("postgres")
        .fixture::<OnPostgres<true>>("pgbouncer")
}

fn on_redis<C: Client>(suite: Suite) -> Suite {
    let name = |topology| format!("{topology}::{}", C::NAME.replace('-', "_"));
    let parity = format!("{}::memory_and_redis_answer_alike", name("single"));
    suite
        .test(&parity, memory_and_redis_answer_alike::<C>)
        .fixture::<Redis<RedisServer, C>>(&name("single"))
        .fixture::<Redis<Replicated, C>>(&name("replicas"))
        .fixture::<Redis<Sentinel, C>>(&name("sentinel"))
        .fixture::<Redis<Cluster, C>>(&name("cluster"))
        .fixture::<Redis<Tls<false>, C>>(&name("rustls"))
        .fixture::<Redis<Tls<true>, C>>(&name("native_tls"))
        .fixture::<Redis<Five, C>>(&name("quorum"))
        .fixture::<Redis<Remote, C>>(&name("distant"))
}
