//! Running cases on one fixture.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;
use std::{env, fmt};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tenure_core::backend::{Capabilities, Capability};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::case::Hook;
use crate::fixture::{Setup, Store};
use crate::scene::{LONG, Scene, unique_prefix};
use crate::verdict::Stop;
use crate::{BoxError, Case, Fixture, Promise};

/// By how much leases are stretched in each run of a case.
const SLOWDOWNS: [u32; 4] = [1, 2, 4, 8];

/// After this, a case counts as hung. No lease of [`LONG`] has ended by then.
const CASE_LIMIT: Duration = Duration::from_secs(LONG.as_secs() / 2);

type Start = dyn Fn() -> Setup<'static, Arc<dyn Store>> + Send + Sync;

/// Runs cases on one fixture, from any number of threads. It blocks, so call it outside a runtime.
///
/// The fixture is started by the first case, and stopped when this is dropped.
///
/// ```
/// # use tenure_backend_memory::MemoryBackend;
/// # use tenure_conformance::{BoxError, Fixture};
/// # struct Memory(MemoryBackend);
/// # impl Fixture for Memory {
/// #     type Backend = MemoryBackend;
/// #     async fn start() -> Result<Self, BoxError> { Ok(Self(MemoryBackend::new())) }
/// #     async fn client(&self) -> Result<MemoryBackend, BoxError> { Ok(self.0.clone()) }
/// # }
/// use tenure_conformance::{Case, Outcome, Promise, Runner};
///
/// let runner = Runner::new::<Memory>();
/// for case in Case::all().filter(|case| case.promise() == Promise::Fenced) {
///     assert!(matches!(runner.run(case), Outcome::Passed));
/// }
/// ```
pub struct Runner {
    /// What comes before a case's name in the name of its test.
    pub(crate) prefix: String,
    seed: u64,
    start: Box<Start>,
    started: OnceLock<Result<Started, String>>,
}

struct Started {
    /// `None` only while it is dropped.
    store: Option<Arc<dyn Store>>,
    capabilities: Capabilities,
    /// One for all cases, so that a fixture's clients may share a pool.
    runtime: Runtime,
}

/// How a case went.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The promise was kept.
    Passed,
    /// The backend or the fixture lacks something that the case needs, for this reason.
    NotRun(String),
    /// The promise was broken.
    Failed(Failure),
    /// The fixture did not start, for this reason.
    NoFixture(String),
}

/// A broken promise, and the evidence. `Display` gives the whole report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The promise.
    pub promise: Promise,
    /// What the case saw.
    pub what: String,
    /// The calls that led to it, with the times at which they were sent and answered.
    pub history: String,
    /// The seed, if the case is random.
    pub seed: Option<u64>,
}

impl Runner {
    /// A runner for the fixture `F`.
    pub fn new<F: Fixture>() -> Self {
        let start = || {
            Box::pin(async { Ok(Arc::new(F::start().await?) as Arc<dyn Store>) }) as Setup<'_, _>
        };
        Self {
            prefix: String::new(),
            seed: seed(),
            start: Box::new(start),
            started: OnceLock::new(),
        }
    }

    /// Gives the random cases this seed, in place of [`seed`].
    #[must_use]
    pub fn with_seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Runs one case.
    pub fn run(&self, case: Case) -> Outcome {
        let started = match self.started() {
            Ok(started) => started,
            Err(why) => return Outcome::NoFixture(why.clone()),
        };
        if let Some(why) = started.undeclared(case) {
            return Outcome::NotRun(why);
        }
        if !started.capabilities.has(Capability::TokioClock) {
            return started.runtime.block_on(self.judge(
                case,
                started.store(),
                started.capabilities,
            ));
        }
        // A paused clock belongs to one runtime, so the store must too.
        let on_own_store =
            async { Ok(self.judge(case, &(self.start)().await?, started.capabilities).await) };
        let runtime = Builder::new_current_thread().enable_all().start_paused(true).build();
        let outcome = runtime.map_err(BoxError::from).and_then(|own| own.block_on(on_own_store));
        outcome.unwrap_or_else(|error| Outcome::NoFixture(error.to_string()))
    }

    /// Whether the case would be [`Outcome::NotRun`].
    pub(crate) fn would_skip(&self, case: Case) -> bool {
        let Ok(started) = self.started() else { return false };
        let (store, name) = (started.store(), unique_prefix());
        let lacks_hook = async {
            match case.hook {
                Some(Hook::StrandedClient) => matches!(store.stranded_client().await, Ok(None)),
                Some(Hook::ForeignHold) => matches!(store.foreign_hold(&name).await, Ok(None)),
                None => false,
            }
        };
        started.undeclared(case).is_some() || started.runtime.block_on(lacks_hook)
    }

    async fn judge(
        &self,
        case: Case,
        store: &Arc<dyn Store>,
        capabilities: Capabilities,
    ) -> Outcome {
        let mut slowdowns = SLOWDOWNS.into_iter().peekable();
        loop {
            let slowdown = slowdowns.next().unwrap_or(1);
            let scene = Scene::new(store.clone(), capabilities, slowdown, self.seed);
            let what = match play(case, &scene).await {
                Ok(()) => return Outcome::Passed,
                Err(Stop::NotRun(why)) => return Outcome::NotRun(why),
                Err(Stop::Broken(what)) => what,
                Err(Stop::Suspect(what)) if !scene.has_excuse() => {
                    format!(
                        "{what}\nA delay could explain that, but no call was slow and the machine did not stall."
                    )
                }
                Err(Stop::Suspect(what)) if slowdowns.peek().is_some() => {
                    let what = what.replace(&scene.prefix, "");
                    eprintln!("note: {}{} runs again, slower: {what}", self.prefix, case.name());
                    continue;
                }
                Err(Stop::Suspect(what)) => format!(
                    "{what}\nA delay could explain that, but the case failed {} times in a row, at \
                 last with leases of {:?}. If the store is that slow, raise `Fixture::slow_call`.",
                    SLOWDOWNS.len(),
                    scene.short,
                ),
            };
            return Outcome::Failed(Failure {
                promise: case.promise,
                what: what.replace(&scene.prefix, ""),
                history: scene.history.to_string().replace(&scene.prefix, ""),
                seed: scene.seed_if_used(),
            });
        }
    }

    fn started(&self) -> &Result<Started, String> {
        self.started.get_or_init(|| {
            let started = catch_unwind(AssertUnwindSafe(|| Started::new(&self.start)));
            started.map_err(panic_message)?.map_err(|error| error.to_string())
        })
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}

impl Started {
    fn new(start: &Start) -> Result<Self, BoxError> {
        let runtime = Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
        let (store, capabilities) = runtime.block_on(async {
            let store = start().await?;
            let capabilities = store.client().await?.capabilities();
            Ok::<_, BoxError>((store, capabilities))
        })?;
        Ok(Self { store: Some(store), capabilities, runtime })
    }

    fn store(&self) -> &Arc<dyn Store> {
        self.store.as_ref().expect("the store is there until the drop")
    }

    fn undeclared(&self, case: Case) -> Option<String> {
        let missing = case.capabilities.iter().find(|needed| !self.capabilities.has(**needed))?;
        Some(format!("the backend does not declare Capability::{missing:?}"))
    }
}

impl Drop for Started {
    /// A fixture may need its runtime to stop.
    fn drop(&mut self) {
        let _context = self.runtime.enter();
        self.store = None;
    }
}

async fn play(case: Case, scene: &Scene) -> Result<(), Stop> {
    let body = timeout(CASE_LIMIT, AssertUnwindSafe((case.body)(scene)).catch_unwind());
    let watcher = scene.stalls.watch(!scene.capabilities.has(Capability::TokioClock));
    // Unlike `select!`, this polls only the one that was woken, and some cases count their polls.
    let parts = [body.boxed_local(), watcher.boxed_local()];
    match FuturesUnordered::from_iter(parts).next().await {
        Some(Ok(Ok(verdict))) => verdict,
        Some(Ok(Err(panic))) => Err(Stop::Broken(panic_message(panic))),
        Some(Err(_)) | None => Err(Stop::Broken(format!("the case hung for {CASE_LIMIT:?}"))),
    }
}

fn panic_message(panic: Box<dyn std::any::Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("without a message"))
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Broken promise. {}\nWhat happened: {}", self.promise, self.what)?;
        if let Some(seed) = self.seed {
            writeln!(f, "To make the same random choices again: TENURE_SEED={seed}")?;
        }
        write!(f, "\n{}", self.history)
    }
}

/// The seed of the random cases: `TENURE_SEED`, or else one that is drawn for this process.
///
/// # Panics
///
/// If `TENURE_SEED` is not a number.
pub fn seed() -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| match env::var("TENURE_SEED") {
        Ok(seed) => seed.parse().expect("TENURE_SEED must be a whole number"),
        Err(_) => rand::random(),
    });
    *SEED
}
