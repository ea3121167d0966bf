//! Waiting for the lock.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::kill_process;
use tenure::{ErrorKind, Guard, Locks};
use tokio::time::timeout;

use super::{Run, progress};
use crate::args::Job;
use crate::exit::{self, Failure};
use crate::{server, text};

/// What connecting is given, however short the timeout. A new server takes a second of it.
const LEAST_TIME_TO_CONNECT: Duration = Duration::from_secs(2);

pub(super) enum Turn {
    Granted(Locks, Guard),
    Busy,
    Interrupted(ExitStatus),
}

impl Run<'_> {
    /// Leaves the `Locks` in `connection` whatever happens, so that the caller can leave the queue.
    ///
    /// Signals go to the warden, which still treats them as the command would at its start. So one
    /// that is fatal ends the wait, and one that was inherited as ignored, as by `nohup`, does not.
    pub(super) async fn wait(
        &mut self,
        url: &str,
        connection: &mut Option<Locks>,
    ) -> Result<Turn, Failure> {
        let mut turn = pin!(take_turn(url, self.job, connection));
        loop {
            tokio::select! {
                biased;
                caught = self.signals.next() => {
                    if let (Some(signal), Some(warden)) = (caught.signal(), self.family.head()) {
                        let _ = kill_process(warden, signal);
                    }
                }
                _ = self.line.receive() => {
                    let status = self.family.dismiss_head();
                    return status.map(Turn::Interrupted).ok_or(Failure::silent(exit::SYSTEM));
                }
                turn = &mut turn => return turn,
            }
        }
    }
}

async fn take_turn(url: &str, job: &Job, connection: &mut Option<Locks>) -> Result<Turn, Failure> {
    let started = Instant::now();
    let locks = connection.insert(connect(url, job.patience()).await?);

    let mut request = locks.lock(&job.name).lease(job.lease);
    if let Some(patience) = job.patience() {
        request = request.timeout(patience.saturating_sub(started.elapsed()));
    }
    if job.shared {
        request = request.shared();
    }
    if let Some(permits) = job.permits {
        request = request.permits(permits);
    }
    if let Some(least) = job.min_hold {
        request = request.min_hold(least);
    }
    if let Some(most) = job.max_hold {
        request = request.max_hold(most);
    }
    if let Some(label) = &job.label {
        request = request.label(label);
    }

    let is_watched = io::stderr().is_terminal();
    let answer = tokio::select! {
        answer = request.into_future() => answer,
        never = progress::show(locks, &job.name, started), if is_watched => match never {},
    };
    match answer {
        Ok(guard) => Ok(Turn::Granted(locks.clone(), guard)),
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            // Under cron a skipped run is routine, and any output is mailed.
            if is_watched {
                let holder = progress::holder(locks, &job.name).await;
                text::complain(format_args!("lock {:?} is busy{holder}", job.name));
            }
            Ok(Turn::Busy)
        }
        Err(error) => Err(error.into()),
    }
}

async fn connect(url: &str, patience: Option<Duration>) -> Result<Locks, Failure> {
    let connecting = server::connect(url);
    match patience {
        None | Some(Duration::ZERO) => connecting.await,
        Some(patience) => timeout(patience.max(LEAST_TIME_TO_CONNECT), connecting)
            .await
            .map_err(|_| Failure::new(exit::UNAVAILABLE, "the server did not answer in time"))?,
    }
}
