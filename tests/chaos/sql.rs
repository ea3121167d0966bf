//! The chaos runs on PostgreSQL and SQLite. The reports name each half of the workers after a Redis client.

use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use tenure_testbed::{Postgres, Proxy};

use crate::run::{Load, Reach, Run, WORKERS};

/// Faults outlast the brisk lease.
const LONGEST_FAULT: Duration = Duration::from_millis(1200);
const SHORT_LEASES: Load = Load {
    brisk_lease: Duration::from_millis(400),
    slow_lease: Duration::from_secs(2),
    rest: Duration::from_millis(5),
};

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Crash,
    Delay,
    HeldRequests,
    HeldReplies,
    Silence,
    Cut,
    CutAtReply,
    KilledWorker,
    StoppedWorker,
}

#[test]
fn postgres() {
    use Mishap::*;
    let server = Postgres::start_with(&["synchronous_commit=off"]);
    let proxies: Vec<_> = (0..WORKERS).map(|_| Proxy::start(server.port())).collect();
    let mut run = Run::start(SHORT_LEASES, |worker| vec![Postgres::url_at(proxies[worker].port())]);
    let kinds = [
        Crash,
        Delay,
        HeldRequests,
        HeldReplies,
        Silence,
        Cut,
        CutAtReply,
        KilledWorker,
        StoppedWorker,
    ];
    run.suffer(&kinds, |run, kind| {
        let victim = run.rng.usize(..WORKERS);
        let proxy = &proxies[victim];
        let some = if run.rng.bool() { proxy.all() } else { proxy.open_now() };
        match kind {
            Crash => return crash(run, &server),
            Delay => _ = some.round_trip(Duration::from_millis(run.rng.u64(1..300))),
            HeldRequests => _ = some.hold_requests(),
            HeldReplies => _ = some.hold_replies(),
            Silence => _ = some.silence(),
            Cut => _ = some.cut(),
            CutAtReply => _ = some.cut_at_reply(),
            KilledWorker => run.kill(victim),
            StoppedWorker => run.workers[victim].signal(Signal::STOP),
        }
        run.let_pass(LONGEST_FAULT);
        proxy.heal();
        run.workers[victim].signal(Signal::CONT);
        Reach::Partial
    });
    run.judge();
}

#[test]
fn postgres_crashes_lose_no_lock() {
    let lease = Duration::from_secs(8);
    let server = Postgres::start_with(&["synchronous_commit=off"]);
    let load = Load { brisk_lease: lease, slow_lease: lease, rest: Duration::from_millis(80) };
    let mut run = Run::start(load, |_| vec![server.url()]);
    run.suffer(&[Mishap::Crash], |run, _| crash(run, &server));
    assert_eq!(run.judge(), 0, "holders lost their locks");
}

fn crash(run: &mut Run, server: &Postgres) -> Reach {
    server.crash();
    run.let_pass(Duration::from_millis(500));
    server.restart();
    Reach::Outage
}

#[test]
fn sqlite() {
    let directory = TempDir::new().unwrap();
    let url = format!("sqlite://{}/locks.db", directory.path().display());
    let mut run = Run::start(SHORT_LEASES, |_| vec![url.clone()]);
    run.suffer(&[Mishap::KilledWorker, Mishap::StoppedWorker], |run, kind| {
        let victim = run.rng.usize(..WORKERS);
        if let Mishap::KilledWorker = kind {
            run.kill(victim);
            return Reach::Partial;
        }
        run.workers[victim].signal(Signal::STOP);
        run.let_pass(LONGEST_FAULT);
        run.workers[victim].signal(Signal::CONT);
        // One that stops in mid-write blocks the others.
        Reach::Outage
    });
    run.judge();
}
