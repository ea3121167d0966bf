//! One run of one case: its names, its clients and its sense of time.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tenure_core::backend::{Capabilities, Capability, Claim, HEARTBEAT, Token};
use tenure_core::{Locks, Mode};
use tokio::time::{Instant, sleep, timeout};

use crate::case::Hook;
use crate::client::Client;
use crate::contract::Rules;
use crate::faulty::pause;
use crate::fixture::Store;
use crate::history::{History, Recorder};
use crate::stalls::Stalls;
use crate::verdict::{Stop, Verdict, presume};
use crate::{BoxError, Faulty};

/// A lease that outlasts any case, and the default of every client.
pub(crate) const LONG: Duration = Duration::from_secs(600);

/// How long a case waits for something that must happen. It is far below [`LONG`], so a lock that
/// comes free in that time was given back and did not expire.
const PATIENCE: Duration = Duration::from_secs(30);

/// What "at once" allows on top of the measured delays: a poll's pause, and well under a heartbeat.
const AT_ONCE: Duration = Duration::from_millis(300);

pub(crate) struct Scene {
    store: Arc<dyn Store>,
    pub(crate) capabilities: Capabilities,
    pub(crate) history: Arc<History>,
    /// Starts every name of this run, and no other.
    pub(crate) prefix: String,
    /// The name for a case that needs only one.
    pub(crate) lock: String,
    /// A lease that is short enough to wait out, and long enough for a few calls.
    pub(crate) short: Duration,
    slowdown: u32,
    seed: u64,
    used_seed: Cell<bool>,
    clients: Cell<u8>,
    pub(crate) stalls: Stalls,
    has_failed_to_connect: Cell<bool>,
}

/// When a lease ends, as far as its client can know.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) struct Window {
    pub(crate) earliest: Instant,
    pub(crate) latest: Instant,
}

/// Names and clients.
impl Scene {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        capabilities: Capabilities,
        slowdown: u32,
        seed: u64,
    ) -> Self {
        let prefix = unique_prefix();
        let slow_call = Duration::from_millis(store.slow_call().as_millis().max(10) as u64);
        Self {
            store,
            capabilities,
            history: Arc::new(History::new()),
            lock: format!("{prefix}lock"),
            prefix,
            short: slow_call * 12 * slowdown,
            slowdown,
            seed,
            used_seed: Cell::default(),
            clients: Cell::default(),
            stalls: Stalls::default(),
            has_failed_to_connect: Cell::default(),
        }
    }

    pub(crate) fn name(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    /// An exclusive claim on [`lock`](Self::lock), with a new token.
    pub(crate) fn claim(&self, lease: Duration) -> Claim {
        claim(&self.lock, lease)
    }

    pub(crate) fn claim_as(&self, mode: Mode, lease: Duration) -> Claim {
        let mut claim = self.claim(lease);
        claim.mode = mode;
        claim
    }

    /// One of each kind that the backend declares, and two counts of permits.
    pub(crate) fn modes(&self) -> Vec<Mode> {
        let shared = self.capabilities.has(Capability::Shared).then_some(Mode::Shared);
        let permits =
            self.capabilities.has(Capability::Permits).then_some([2, 3].map(Mode::Permits));
        [Mode::Exclusive].into_iter().chain(shared).chain(permits.into_iter().flatten()).collect()
    }

    pub(crate) fn seed(&self) -> u64 {
        self.used_seed.set(true);
        self.seed
    }

    pub(crate) fn seed_if_used(&self) -> Option<u64> {
        self.used_seed.get().then_some(self.seed)
    }

    pub(crate) async fn clients<const N: usize>(&self) -> Verdict<[Client<'_>; N]> {
        let mut clients = Vec::new();
        for _ in 0..N {
            clients.push(self.enlist(self.connect().await?)?);
        }
        Ok(clients.try_into().ok().expect("there are N clients"))
    }

    /// A client that gets no notices.
    pub(crate) async fn deaf_client(&self) -> Verdict<Client<'_>> {
        self.enlist(self.connect().await?.deaf())
    }

    pub(crate) async fn stranded_client(&self) -> Verdict<Client<'_>> {
        let backend = self.provided(Hook::StrandedClient, self.store.stranded_client().await)?;
        self.enlist(Faulty::new(backend))
    }

    pub(crate) async fn foreign_hold(&self, name: &str) -> Verdict<Box<dyn Any>> {
        self.provided(Hook::ForeignHold, self.store.foreign_hold(name).await)
    }

    async fn connect(&self) -> Verdict<Faulty> {
        self.store.client().await.map(Faulty::new).map_err(|error| self.fixture_failed(error))
    }

    fn provided<T>(&self, hook: Hook, result: Result<Option<T>, BoxError>) -> Verdict<T> {
        let provided = result.map_err(|error| self.fixture_failed(error))?;
        provided.ok_or_else(|| Stop::NotRun(hook.missing()))
    }

    fn fixture_failed(&self, error: BoxError) -> Stop {
        self.has_failed_to_connect.set(true);
        Stop::Suspect(format!("the fixture failed: {error}"))
    }

    fn enlist(&self, backend: Faulty) -> Verdict<Client<'_>> {
        let client = char::from(b'A' + self.clients.replace(self.clients.get() + 1));
        let backend = backend.recorded_by(Recorder { history: self.history.clone(), client });
        let locks = Locks::builder(backend.clone()).lease(LONG).build()?;
        Ok(Client { scene: self, backend, locks })
    }
}

/// Time.
impl Scene {
    /// Runs a request that starts a lease. The store began to count between its send and its answer.
    pub(crate) async fn timed<T>(
        &self,
        lease: Duration,
        request: impl IntoFuture<Output = tenure_core::Result<T>>,
    ) -> Verdict<(T, Window)> {
        let sent = Instant::now();
        let answer = request.await?;
        // A store with a clock of its own is allowed the drift that holders allow for.
        let shares_our_clock = self.capabilities.has(Capability::TokioClock);
        let drift = if shares_our_clock { Duration::ZERO } else { lease / 50 };
        let margin = drift + Duration::from_millis(1);
        let (earliest, latest) = (sent + lease - margin, Instant::now() + lease + margin);
        Ok((answer, Window { earliest, latest }))
    }

    /// Waits for something that must happen. `what` completes "waited in vain until".
    pub(crate) async fn within_patience<F: IntoFuture>(
        &self,
        what: &str,
        future: F,
    ) -> Verdict<F::Output> {
        let patience = PATIENCE + self.short * 4;
        timeout(patience, future).await.map_err(|_| {
            let what = format!("waited {patience:?} in vain until {what}");
            // A delay this long can cost a waiter its place, and then the case waits for the wrong one.
            let longest_delay = self.history.slowest_call().max(self.stalls.longest());
            if longest_delay > HEARTBEAT { Stop::Suspect(what) } else { Stop::Broken(what) }
        })
    }

    /// Asks again and again until `condition` holds.
    pub(crate) async fn until(
        &self,
        what: &str,
        mut condition: impl AsyncFnMut() -> Verdict<bool>,
    ) -> Verdict {
        let asking = async {
            let mut interval = Duration::from_millis(1);
            while !condition().await? {
                sleep(interval).await;
                interval = (interval * 2).min(self.short / 4);
            }
            Ok(())
        };
        self.within_patience(what, asking).await?
    }

    /// Requires that only a few calls' time has passed since `moment`, going by the slowest call and
    /// the longest stall of this run.
    pub(crate) fn at_once(&self, moment: Instant, what: &str) -> Verdict {
        let allowed = AT_ONCE + self.history.slowest_call() * 4 + self.stalls.longest() * 2;
        let took = moment.elapsed();
        presume!(took <= allowed, "{what} after {took:.1?}, where {allowed:.1?} would do");
        Ok(())
    }

    /// Whether this run met something that can explain a [`Stop::Suspect`]: a delay as long as a slow call, or
    /// a quorum's slowest members, whose delays do not show.
    pub(crate) fn has_excuse(&self) -> bool {
        let longest_delay = self.history.longest_wait().max(self.stalls.longest());
        longest_delay >= (self.short / 12).min(HEARTBEAT / 10)
            || self.has_failed_to_connect.get()
            || self.may_lag()
    }
}

/// Backends that answer before all their work is done.
impl Scene {
    /// A quorum answers for a majority, and for a moment the rest may still refuse a free lock or
    /// report a past state.
    pub(crate) fn may_lag(&self) -> bool {
        self.capabilities.has(Capability::Quorum)
    }

    pub(crate) fn rules(&self) -> Rules {
        if self.may_lag() { Rules::Quorum } else { Rules::Atomic }
    }

    pub(crate) fn broken_unless_lagging(&self, what: String) -> Stop {
        if self.may_lag() { Stop::Suspect(what) } else { Stop::Broken(what) }
    }

    /// The pause before each try at an answer that may lag.
    pub(crate) fn tries(&self) -> impl Iterator<Item: Future<Output = ()>> + use<> {
        let times = [0, 5, 15, 45].map(|millis| Duration::from_millis(millis) * self.slowdown);
        times.into_iter().map(pause).take(if self.may_lag() { usize::MAX } else { 1 })
    }

    /// Pauses, but only when the case is running again.
    pub(crate) async fn let_stragglers_land(&self) {
        pause((self.short - self.short / self.slowdown) / 6).await;
    }
}

/// An exclusive claim with a new token.
pub(crate) fn claim(name: &str, lease: Duration) -> Claim {
    Claim::new(name, Token::random(), lease)
}

pub(crate) fn unique_prefix() -> String {
    format!("conformance:{:.16}:", Token::random().to_string())
}
