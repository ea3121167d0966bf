//! tenure on PostgreSQL beside its peers there, and on SQLite.

use std::env::current_exe;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tenure_testbed::Postgres;
use tokio::runtime::Runtime;

use crate::contenders::{Advisory, PlainTable, Tenure};
use crate::load::{Load, Names, Shape};
use crate::measure::{Meter, Sample};
use crate::rounds::Rounds;
use crate::table::{Table, figure, help, name, ratio};

const LOADS: [Load; 4] = [Load::Solo, Load::Sixteen, Load::Wide, Load::Hot];
const PROCESSES: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The loads to run, in place of all the tables
    #[arg(long, value_delimiter = ',')]
    loads: Vec<Load>,
    /// Instead, measure every half minute for this many minutes, while a transaction stays open
    #[arg(long, value_name = "MINUTES")]
    long_transaction: Option<u32>,
    /// Be one of the processes of the hand-off table
    #[arg(long, hide = true, num_args = 2, value_names = ["URL", "WAITERS"])]
    wait_on: Vec<String>,
    #[command(flatten)]
    rounds: Rounds,
}

#[derive(Clone, Copy)]
enum Entrant {
    Postgres,
    /// With whether it tries before it waits.
    Advisory(bool),
    PlainTable(Duration),
    Sqlite,
}

/// A server that syncs its commits, and a directory for a file.
pub(crate) struct Stores {
    server: Postgres,
    directory: TempDir,
}

impl Stores {
    pub(crate) fn start() -> Result<Self> {
        Ok(Self { server: Postgres::start_with(&["fsync=on"]), directory: TempDir::new()? })
    }

    pub(crate) fn urls(&self) -> [String; 2] {
        [self.server.url(), format!("sqlite://{}/locks.db", self.directory.path().display())]
    }
}

pub(crate) fn run(args: &Args, runtime: &Runtime) -> Result<()> {
    let meter = Meter { runtime, servers: &[], duration: args.rounds.duration };
    if let [url, waiters] = &args.wait_on[..] {
        let shape = Shape { names: Names::Given("turns"), ..Shape::fresh(waiters.parse()?) };
        print!("{}", meter.connect_and_run(1, || Tenure::connect(url), shape)?.rate);
        return Ok(());
    }
    let stores = Stores::start()?;
    let version = stores.server.query("SHOW server_version");
    println!("PostgreSQL {version} on loopback, with fsync. {}\n", args.rounds.describe());
    if let Some(minutes) = args.long_transaction {
        return beside_a_long_transaction(meter, &stores, minutes);
    }
    stores.server.query(PlainTable::SCHEMA);
    let loads = if args.loads.is_empty() { &LOADS[..] } else { &args.loads };
    ensure!(
        loads.iter().all(|load| LOADS.contains(load)),
        "the loads are solo, 16-tasks, wide and hot"
    );
    loads.iter().try_for_each(|load| compare(&args.rounds, meter, &stores, *load))?;
    if args.loads.is_empty() { hand_offs(&args.rounds, &stores) } else { Ok(()) }
}

fn compare(rounds: &Rounds, meter: Meter, stores: &Stores, load: Load) -> Result<()> {
    let mut table = Table::new(
        &format!("{}: {}", name(&load), help(&load)),
        ["lock", "cycles/s", "tenure's ratio", "worst wait, ms", "tenure's ratio"],
    );
    let retries = [10, 100].map(Duration::from_millis).map(Entrant::PlainTable);
    let retries = &retries[..if load.shape().is_contended() { 2 } else { 1 }];
    let entrants = [
        &[Entrant::Postgres, Entrant::Advisory(false), Entrant::Advisory(true)],
        retries,
        &[Entrant::Sqlite],
    ]
    .concat();
    let samples = rounds.samples(&entrants, |entrant| measure(meter, stores, *entrant, load))?;
    for (entrant, sample) in entrants.iter().zip(&samples) {
        let label = match entrant {
            Entrant::Postgres => "tenure on PostgreSQL".into(),
            Entrant::Advisory(false) => "distributed-lock-postgres, `acquire`".into(),
            Entrant::Advisory(true) => "distributed-lock-postgres, `try_acquire` first".into(),
            Entrant::PlainTable(retry) if retries.len() > 1 => {
                format!("plain table, retry {retry:?}")
            }
            Entrant::PlainTable(_) => "plain table".into(),
            Entrant::Sqlite => "tenure on SQLite".into(),
        };
        let ratios =
            [samples[0].rate / sample.rate, sample.worst_wait / samples[0].worst_wait].map(ratio);
        let [rate_ratio, wait_ratio] = ratios;
        table.row([label, figure(sample.rate), rate_ratio, figure(sample.worst_wait), wait_ratio]);
    }
    table.print();
    Ok(())
}

fn measure(meter: Meter, stores: &Stores, entrant: Entrant, load: Load) -> Result<Sample> {
    let (count, shape, [postgres, sqlite]) = (load.clients(), load.shape(), &stores.urls());
    match entrant {
        Entrant::Postgres => meter.connect_and_run(count, || Tenure::connect(postgres), shape),
        Entrant::Sqlite => meter.connect_and_run(count, || Tenure::connect(sqlite), shape),
        Entrant::Advisory(tries_first) => {
            meter.connect_and_run(count, || Advisory::connect(postgres, count, tries_first), shape)
        }
        Entrant::PlainTable(retry) => {
            meter.connect_and_run(count, || PlainTable::connect(postgres, count, retry), shape)
        }
    }
}

fn hand_offs(rounds: &Rounds, stores: &Stores) -> Result<()> {
    let title = format!("µs a hand-off, with waiters for one name in {PROCESSES} processes");
    let mut table = Table::new(&title, ["waiters", "PostgreSQL", "SQLite"]);
    for waiters in [8, 100, 1000] {
        let times = rounds.interleave(&stores.urls(), |url| {
            let start = |index: usize| {
                let mut process = Command::new(current_exe()?);
                process.args(["sql", "--seconds", &rounds.duration.as_secs_f64().to_string()]);
                process.args(["--wait-on", url, &((waiters + index) / PROCESSES).to_string()]);
                process.stdout(Stdio::piped()).spawn()
            };
            let mut rate = 0.0;
            for process in (0..PROCESSES).map(start).collect::<Vec<_>>() {
                let output = process?.wait_with_output()?;
                ensure!(output.status.success(), "a process of waiters failed");
                rate += String::from_utf8(output.stdout)?.parse::<f64>()?;
            }
            Ok([1e6 / rate])
        })?;
        table.figures([waiters.to_string()], times.into_iter().flatten());
    }
    table.print();
    Ok(())
}

/// While it is open, no vacuum can remove the rows that the locks leave.
fn beside_a_long_transaction(meter: Meter, stores: &Stores, minutes: u32) -> Result<()> {
    let loads = [Load::Wide, Load::Solo, Load::Hot];
    let header =
        ["minutes".into()].into_iter().chain(loads.iter().map(name)).chain(["table, MB".into()]);
    let mut table = Table::new("Cycles a second beside an open transaction", header);
    let meter = Meter { duration: Duration::from_secs(10), ..meter };
    let url = stores.server.url();
    let mut connection = meter.runtime.block_on(PgConnection::connect(&url))?;
    for step in 0..=minutes * 2 {
        let rates = loads.map(|load| {
            // Dead rows slow the name that they are of, so the contended one stays the same.
            let names = if load == Load::Hot { Names::Given("hot") } else { Names::Fresh };
            let connect = || Tenure::connect(&url);
            Ok(meter
                .connect_and_run(load.clients(), connect, Shape { names, ..load.shape() })?
                .rate)
        });
        let size =
            stores.server.query("SELECT pg_total_relation_size('tenure_locks') / 1e6").parse()?;
        let figures = rates.into_iter().chain([Ok(size)]).collect::<Result<Vec<f64>>>()?;
        table.figures([(f64::from(step) / 2.0).to_string()], figures);
        if step == 0 {
            let begin =
                sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()");
            meter.runtime.block_on(begin.execute(&mut connection))?;
        }
    }
    table.print();
    Ok(())
}
