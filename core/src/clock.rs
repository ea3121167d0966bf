//! The clock that leases are counted on.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::{Capabilities, Capability};

/// Tells the time. Instants from different clocks must not be mixed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// Can be paused by a test, and stands still while the machine is suspended.
    Tokio,
    /// Goes on through both, as a remote store's clock does.
    Real,
}

impl Clock {
    /// The one that a backend with these capabilities counts on.
    pub(crate) fn of(capabilities: Capabilities) -> Self {
        if capabilities.has(Capability::TokioClock) { Self::Tokio } else { Self::Real }
    }

    pub(crate) fn now(self) -> Instant {
        match self {
            Self::Tokio => Instant::now(),
            Self::Real => real_now().into(),
        }
    }

    pub(crate) fn until(self, moment: Instant) -> Duration {
        moment.saturating_duration_since(self.now())
    }

    /// Sleeps until `moment`, or for ever.
    pub(crate) async fn sleep_until(self, moment: Option<Instant>) {
        let Some(moment) = moment else { return std::future::pending().await };
        // Timers miss time spent suspended, so the real clock is read again every second.
        let longest_nap = match self {
            Self::Tokio => Duration::MAX,
            Self::Real => Duration::from_secs(1),
        };
        while let left = self.until(moment)
            && !left.is_zero()
        {
            tokio::time::sleep(left.min(longest_nap)).await;
        }
    }

    /// The output of `future`, unless `limit` comes first.
    pub(crate) async fn before<F: Future>(
        self,
        limit: Option<Instant>,
        future: F,
    ) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep_until(limit) => None,
        }
    }
}

#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
fn real_now() -> std::time::Instant {
    use rustix::time::{ClockId, clock_gettime};
    use std::sync::LazyLock;

    #[cfg(not(target_vendor = "apple"))]
    const COUNTS_SUSPENSION: ClockId = ClockId::Boottime;
    #[cfg(target_vendor = "apple")]
    const COUNTS_SUSPENSION: ClockId = ClockId::Monotonic;

    fn since_boot() -> Duration {
        Duration::try_from(clock_gettime(COUNTS_SUSPENSION)).unwrap_or_default()
    }

    static ORIGIN: LazyLock<(std::time::Instant, Duration)> =
        LazyLock::new(|| (std::time::Instant::now(), since_boot()));
    let (origin, booted) = *ORIGIN;
    origin + since_boot().saturating_sub(booted)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn real_now() -> std::time::Instant {
    std::time::Instant::now()
}
