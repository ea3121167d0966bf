//! What a PostgreSQL server says of itself.

use std::time::Duration;

use tenure::postgres::ServerReport;

use super::{Finding, round_trip};
use crate::text;

/// After this, a busy lock's dead rows begin to slow it.
const LONG_TRANSACTION: Duration = Duration::from_secs(60);

pub(super) fn check(report: &ServerReport) -> Vec<Finding> {
    vec![
        durability(report),
        standbys(report),
        vacuum(report),
        wake_ups(report),
        round_trip(report.round_trip),
    ]
}

fn durability(report: &ServerReport) -> Finding {
    const TOPIC: &str = "durability";
    if report.fsync {
        return Finding::ok(TOPIC, "grants are on disk before they count");
    }
    Finding::fail(
        TOPIC,
        "fsync is off, so a crash of the machine can forget a held lock",
        "Set `fsync = on`.",
    )
}

fn standbys(report: &ServerReport) -> Finding {
    const TOPIC: &str = "standbys";
    match (report.has_synchronous_standbys, report.standbys) {
        (true, _) => Finding::ok(TOPIC, "grants wait for the synchronous ones"),
        (false, 0) => Finding::ok(TOPIC, "there are none"),
        (false, count) => Finding::warn(
            TOPIC,
            format!("{count} asynchronous, and a failover to one can forget a held lock"),
            "Set `synchronous_standby_names`, and promote only those.",
        ),
    }
}

fn vacuum(report: &ServerReport) -> Finding {
    const TOPIC: &str = "vacuum";
    if !report.autovacuum {
        Finding::warn(
            TOPIC,
            "autovacuum is off, so the table of locks only grows",
            "Set `autovacuum = on`.",
        )
    } else if report.oldest_transaction > LONG_TRANSACTION {
        let age = text::rounded(report.oldest_transaction);
        let fact = format!("a transaction has been open for {age}, which slows busy locks");
        Finding::warn(TOPIC, fact, "End it, or keep locks in a database of their own.")
    } else {
        Finding::ok(TOPIC, "dead rows can be removed")
    }
}

fn wake_ups(report: &ServerReport) -> Finding {
    const TOPIC: &str = "wake-ups";
    if report.can_listen {
        return Finding::ok(TOPIC, "LISTEN works");
    }
    Finding::warn(
        TOPIC,
        "LISTEN delivers nothing, so waiters poll, and holders hear of a break late",
        "For quicker hand-offs, go around the pooler, or use its session mode.",
    )
}
