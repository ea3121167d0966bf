//! Four workers share one schedule, and their clocks are apart. One runs the job and three skip it,
//! even though it ends or fails before the others wake up.
//!
//! ```sh
//! cargo run --example cron
//! cargo run --example cron --features redis-rs -- redis://127.0.0.1/
//! cargo run --example cron --features postgres -- postgres://localhost/scratch
//! cargo run --example cron --features sqlite -- sqlite:///tmp/locks.db
//! ```
//!
//! Run it on any of those twice within a minute, and the second time all four skip.

use std::time::Duration;

use futures_util::future::join_all;
use tenure::Locks;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How late each worker's clock is.
const LATE_BY_MILLIS: [u64; 4] = [0, 100, 200, 300];

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = tenure::connect(url).await?;

    let report = four_workers(&locks, "report", async || Ok(())).await;
    let backup = four_workers(&locks, "backup", async || Err("the disk is full".into())).await;
    for (name, outcomes) in [("report", report), ("backup", backup)] {
        for (worker, outcome) in outcomes.iter().enumerate() {
            match outcome {
                Ok(Some(())) => println!("{name}: worker {worker} ran it"),
                Ok(None) => println!("{name}: worker {worker} skipped it"),
                Err(error) => println!("{name}: worker {worker} failed: {error}"),
            }
        }
    }
    Ok(())
}

/// What each worker does when its schedule fires. `None` means that another worker has the job.
async fn run_once(
    locks: &Locks,
    name: &str,
    job: impl AsyncFn() -> Result<()>,
) -> Result<Option<()>> {
    locks
        .try_lock(name)
        // Longer than the clocks are apart, and shorter than the schedule's period.
        .min_hold(Duration::from_secs(60))
        // A job that hangs is stopped, so that it cannot block tomorrow's run.
        .max_hold(Duration::from_secs(60 * 60))
        .run(|_lease| job())
        .await
}

pub(crate) async fn four_workers(
    locks: &Locks,
    name: &str,
    job: impl AsyncFn() -> Result<()>,
) -> Vec<Result<Option<()>>> {
    let worker = async |late_by| {
        tokio::time::sleep(Duration::from_millis(late_by)).await;
        run_once(locks, name, &job).await
    };
    join_all(LATE_BY_MILLIS.map(worker)).await
}
