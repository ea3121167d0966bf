//! What one Redis primary says of itself.

use std::collections::BTreeMap;

use tenure::redis_rs::ServerReport;
use url::form_urlencoded;

use super::{Finding, round_trip};

type Info = BTreeMap<String, String>;

pub(super) fn check(report: &ServerReport, url: &str) -> Vec<Finding> {
    let mut findings = match &report.info {
        Some(info) => vec![eviction(info), persistence(info), replicas(info, report, url)],
        None => vec![Finding::warn(
            "info",
            "INFO is denied, so eviction, persistence and replicas cannot be checked",
            "Allow it with `ACL SETUSER <user> +info`.",
        )],
    };
    findings.extend([wake_ups(report.can_subscribe), round_trip(report.round_trip)]);
    findings
}

fn field<'a>(info: &'a Info, name: &str) -> Option<&'a str> {
    info.get(name).map(String::as_str)
}

fn eviction(info: &Info) -> Finding {
    const TOPIC: &str = "eviction";
    const REMEDY: &str =
        "Set `maxmemory-policy noeviction`, or keep locks on a server of their own.";
    match (field(info, "maxmemory_policy"), field(info, "maxmemory")) {
        (Some("noeviction"), _) => Finding::ok(TOPIC, "the policy is noeviction"),
        (_, Some("0")) => Finding::ok(TOPIC, "there is no memory limit"),
        (Some(policy), _) => {
            Finding::fail(TOPIC, format!("{policy} can delete a lock that is held"), REMEDY)
        }
        (None, _) => Finding::warn(TOPIC, "the server does not tell its policy", REMEDY),
    }
}

fn persistence(info: &Info) -> Finding {
    const TOPIC: &str = "persistence";
    if field(info, "aof_enabled") == Some("1") {
        return Finding::ok(TOPIC, "the append-only file is on");
    }
    Finding::warn(
        TOPIC,
        "a restart forgets locks, and grants then pause until those have lapsed",
        "Set `appendonly yes` and `appendfsync always`.",
    )
}

fn replicas(info: &Info, report: &ServerReport, url: &str) -> Finding {
    const TOPIC: &str = "replicas";
    let all: usize = field(info, "connected_slaves").and_then(|all| all.parse().ok()).unwrap_or(0);
    let online = info.values().filter(|replica| replica.contains("state=online")).count();
    let unconfirmed = |why| format!("{why}, so a failover can lose a lock that is held");
    if all == 0 {
        Finding::ok(TOPIC, "none, so no failover can lose a lock")
    } else if !report.can_wait {
        let remedy = "Allow it with `ACL SETUSER <user> +wait`, or use a server without replicas.";
        Finding::fail(TOPIC, unconfirmed("WAIT is not available"), remedy)
    } else if skips_replicas(url) {
        Finding::fail(TOPIC, unconfirmed("the URL has replicas=0"), "Remove that option.")
    } else if online < all {
        let fact = format!("only {online} of {all} are online, and confirm grants");
        Finding::warn(TOPIC, fact, "Do not fail over until the others have caught up.")
    } else {
        Finding::ok(TOPIC, format!("{online} online, and grants wait for confirmation"))
    }
}

fn skips_replicas(url: &str) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    form_urlencoded::parse(query.as_bytes()).any(|(name, value)| name == "replicas" && value == "0")
}

fn wake_ups(can_subscribe: bool) -> Finding {
    const TOPIC: &str = "wake-ups";
    if can_subscribe {
        return Finding::ok(TOPIC, "SUBSCRIBE works");
    }
    Finding::warn(
        TOPIC,
        "SUBSCRIBE is denied, so waiters poll, and holders hear of a break late",
        "Allow it with `ACL SETUSER <user> +@pubsub allchannels`.",
    )
}
