//! Proof of the suite: it rejects broken backends, and for the right reason.

mod flaws;
mod row;
mod sql;
mod store;
mod systematic;
mod unseen;

use std::cell::Cell;

use tenure_conformance::{BoxError, Case, Failure, Fixture, Outcome, Runner};
use tenure_core::DistributedLock;
use tenure_core::backend::{Capabilities, Capability};

use self::flaws::Flaw;
use self::row::{Mutant, Mutation};
use self::sql::{Database, Mistake};
use self::store::Store;

/// Fixed, since the sequence that a failure shrinks to depends on where it starts.
const SEED: u64 = 1;

/// What is wrong with the backend under test.
#[derive(Clone, Copy, Debug, derive_more::From, Eq, PartialEq)]
enum Fault {
    None,
    #[from]
    Flaw(Flaw),
    #[from]
    Mutant(Mutant),
    /// This one is of the SQL backend, not of [`Store`].
    #[from(Mistake)]
    Sql(Option<Mistake>),
}

fn step(mutation: Mutation, method: &'static str, step: &'static str) -> Mutant {
    Mutant { method, step, mutation }
}

/// For each fault, a test that the case fails with that promise and those words.
macro_rules! rejects {
    ($($test:ident: $fault:ident $(($($argument:expr),*))? breaks $promise:ident in $case:literal with $words:literal;)*) => {
        $(#[test]
        fn $test() {
            let failure = crate::Subject::new($fault $(($($argument),*))?).failure($case);
            assert_eq!(failure.promise, tenure_conformance::Promise::$promise, "{failure}");
            assert!(failure.what.contains($words), "{failure}");
        })*
    };
}
use rejects;

/// A backend to run cases on.
#[derive(Clone, Copy, Debug)]
struct Subject {
    fault: Fault,
    /// It declares nothing beyond exclusive locks, so the suite has only three methods to look with.
    is_basic: bool,
    seed: u64,
}

thread_local! {
    /// On a paused clock, a fixture starts on the thread that runs its case.
    static SUBJECT: Cell<Option<Subject>> = const { Cell::new(None) };
}

impl Subject {
    fn new(fault: impl Into<Fault>) -> Self {
        Self { fault: fault.into(), is_basic: false, seed: SEED }
    }

    fn basic(self) -> Self {
        Self { is_basic: true, ..self }
    }

    fn failures(self, cases: impl Iterator<Item = Case>) -> impl Iterator<Item = (Case, Failure)> {
        let runner = Runner::new::<Connector>().with_seed(self.seed);
        cases.filter_map(move |case| {
            SUBJECT.set(Some(self));
            match runner.run(case) {
                Outcome::Passed | Outcome::NotRun(_) => None,
                Outcome::Failed(failure) => Some((case, failure)),
                Outcome::NoFixture(why) => panic!("{why}"),
            }
        })
    }

    /// The first of the cases whose names start with `case`.
    fn failure(self, case: &str) -> Failure {
        let mut failures = self.failures(Case::all().filter(|each| each.name().starts_with(case)));
        failures.next().unwrap_or_else(|| panic!("{case} passed on {self:?}")).1
    }

    fn passes(self) {
        if let Some((case, failure)) = self.failures(Case::all()).next() {
            panic!("{}\n{failure}", case.name());
        }
    }
}

enum Connector {
    Store(Store),
    Sql(Database),
}

impl Fixture for Connector {
    type Backend = Box<dyn DistributedLock>;

    async fn start() -> Result<Self, BoxError> {
        use Capability::*;
        let Subject { fault, is_basic, seed } = SUBJECT.get().ok_or("no subject")?;
        let more = [Fair, Shared, Permits, MinHold, HandOver, Inspect, List, ForceRelease, Restore];
        let capabilities = Capabilities::from_iter(more.into_iter().filter(|_| !is_basic));
        Ok(match fault {
            Fault::Sql(mistake) => Self::Sql(Database::new(mistake)),
            _ => Self::Store(Store::new(fault, capabilities.with(TokioClock), seed)),
        })
    }

    async fn client(&self) -> Result<Self::Backend, BoxError> {
        Ok(match self {
            Self::Store(store) => Box::new(store.clone()),
            Self::Sql(database) => Box::new(database.connect()),
        })
    }

    async fn stranded_client(&self) -> Result<Option<Self::Backend>, BoxError> {
        Ok(Some(match self {
            Self::Store(store) => Box::new(store.unreachable()),
            Self::Sql(database) => Box::new(database.unreachable()),
        }))
    }
}

#[test]
fn the_model_shrinks_a_failure_to_the_two_calls_that_show_it() {
    let mutant = step(Mutation::Drop, "extend", "the token is the holder's");
    let failure = Subject::new(mutant).failure("model::random_calls_match_a_model");
    let calls: Vec<_> = failure.history.lines().skip(1).collect();
    assert!(failure.what.starts_with("at step 2, extend gave true"), "{failure}");
    assert!(matches!(calls[..], [first, _] if first.contains("try_acquire")), "{failure}");
    assert_eq!(failure.seed, Some(SEED));
}

#[test]
fn a_report_names_the_promise_and_shows_the_calls() {
    let mutant = step(Mutation::Drop, "release", "only the token's entry is removed");
    let report = Subject::new(mutant).failure("tokens::a_former_holder_cannot_release").to_string();
    assert!(report.starts_with("Broken promise. Token-safe"), "{report}");
    assert!(report.contains(r#"B  try_acquire("lock", token 2, 600s) -> Some(2)"#), "{report}");
    assert!(report.contains(r#"A  release("lock", token 1, 150ms) -> false"#), "{report}");
}
