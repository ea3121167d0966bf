//! The command on PostgreSQL and SQLite.

use tenure_testbed::{PgBouncer, Postgres};

use crate::doctor::assert_finds;
use crate::fixture::{BINARY, Fixture, UNTIL_GO};

fn sqlite_url(fixture: &Fixture) -> String {
    format!("sqlite://{}", fixture.path("locks.db").display())
}

#[test]
fn twenty_processes_that_start_together_on_a_new_store_take_turns() {
    let (fixture, server) = (Fixture::new(), Postgres::start());
    for url in [server.url(), sqlite_url(&fixture)] {
        let job = "mkdir inside && echo $TENURE_FENCE >> fences && rmdir inside";
        let jobs: Vec<_> =
            (0..20).map(|_| fixture.start_job(&format!("--url {url} x"), job)).collect();
        for job in jobs {
            job.finish().exits(0);
        }
    }
    // They also rise from one store to the next.
    let fences: Vec<i64> =
        fixture.read("fences").lines().map(|fence| fence.parse().unwrap()).collect();
    assert!(fences.len() == 40 && fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[test]
fn a_holder_is_shown_and_excludes_others() {
    let server = Postgres::start();
    let on = |fixture: &Fixture, url: String| {
        let holder = fixture.hold(&format!("--url {url} --label first x"), UNTIL_GO);
        fixture.tenure(&format!("status x --url {url}")).prints("first");
        fixture.tenure(&format!("list --url {url}")).exits(0).prints("first");
        fixture.tenure(&format!("run --url {url} --nonblock x -- touch ran")).exits(75);
        assert!(!fixture.has("ran"));
        fixture.go();
        holder.finish().exits(0);
    };
    on(&Fixture::new(), server.url().replace("postgres://", "postgresql://"));
    let fixture = Fixture::new();
    on(&fixture, sqlite_url(&fixture));
}

#[test]
fn what_the_url_leaves_out_comes_from_the_pg_variables() {
    let (fixture, server) = (Fixture::new(), Postgres::start());
    let mut command = fixture.command(BINARY);
    command.args(["run", "--url", "postgres://", "--min-hold", "1m", "x", "--", "true"]);
    command.envs([
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &server.port().to_string()),
        ("PGUSER", "postgres"),
    ]);
    fixture.spawn(&mut command).finish().exits(0);
    assert_eq!(server.query("SELECT convert_from(name, 'UTF8') FROM tenure_locks"), "x");
}

#[test]
fn doctor_examines_postgresql() {
    let (fixture, server) = (Fixture::new(), Postgres::start_with(&["fsync=on"]));
    let doctor = |url: String| fixture.tenure(&format!("doctor --url {url}"));
    let topics = "durability standbys vacuum wake-ups acquire extend inspect list queue shared";
    assert_finds(
        doctor(server.url()).exits(0),
        &topics.split(' ').map(|topic| ["ok", topic]).collect::<Vec<_>>(),
    );

    let (pooler, standby) = (PgBouncer::start(&server), server.standby());
    assert_finds(
        doctor(pooler.url()).exits(0),
        &[["warn", "wake-ups"], ["warn", "standbys"], ["ok", "queue"]],
    );
    doctor(standby.url()).exits(69).complains("standby");

    let careless = Postgres::start_with(&["autovacuum=off"]);
    assert_finds(doctor(careless.url()).exits(1), &[["FAIL", "durability"], ["warn", "vacuum"]]);
}

#[test]
fn doctor_examines_sqlite() {
    let fixture = Fixture::new();
    let outcome = fixture.tenure(&format!("doctor --url {}", sqlite_url(&fixture)));
    assert_finds(
        outcome.exits(0).prints("Safe for locks"),
        &[["ok", "reach"], ["ok", "acquire"], ["ok", "queue"]],
    );
    fixture
        .tenure(&format!("doctor --url {}/no/such.db", sqlite_url(&fixture)))
        .exits(69)
        .complains("such.db");
}
