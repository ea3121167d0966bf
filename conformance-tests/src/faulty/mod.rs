//! A bad network in front of any backend.

mod plan;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tenure_core::backend::{
    Action, Batch, Capabilities, Claim, Force, Listener, Operation, Outcome, Page, Place, Token,
    Turn, async_trait,
};
use tenure_core::{DistributedLock, Error, LockInfo, Result};
use tokio::runtime::{self, Handle};
use tokio::time::sleep;

pub use self::plan::{Call, Fault, Stall};
use self::plan::{Dice, Mishap, Plan};
use crate::fixture::Backend;
use crate::history::{Recorder, Request};
use crate::stalls::LIBRARY_RUNTIME;

/// Wraps a backend, and loses, delays and repeats the calls to it. Clones share the faults.
///
/// It does nothing that a [`Locks`](tenure_core::Locks) would not do itself on a bad network. So
/// `force_release` is never repeated, and neither is an acquire that was refused, whose reply is
/// also never lost: a refused token is not used again. Notices are not calls, and pass untouched
/// unless it is [`deaf`](Self::deaf). A batch is taken apart into calls.
///
/// ```
/// use tenure_backend_memory::MemoryBackend;
/// use tenure_conformance::{Call, Fault, Faulty};
/// use tenure_core::Locks;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> tenure_core::Result<()> {
/// let backend = Faulty::new(MemoryBackend::new());
/// let locks = Locks::new(backend.clone());
///
/// backend.inject(Call::Release, Fault::LoseReply);
/// locks.lock("job").await?.release().await?;
/// assert_eq!(backend.calls(Call::Release), 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Faulty {
    backend: Backend,
    plan: Arc<Mutex<Plan>>,
    /// The tokens that were told to wait. Kept only beside a recorder.
    waiters: Arc<Mutex<HashSet<Token>>>,
    recorder: Option<Recorder>,
    is_reopened: bool,
}

impl Faulty {
    /// Wraps `backend`, with no faults yet.
    pub fn new(backend: impl DistributedLock) -> Self {
        let backend = Arc::new(backend);
        Self {
            backend,
            plan: Arc::default(),
            waiters: Arc::default(),
            recorder: None,
            is_reopened: false,
        }
    }

    /// Keeps every notice from a `Locks` that is made on this from now on.
    #[must_use]
    pub fn deaf(self) -> Self {
        self.plan.lock().is_deaf = true;
        self
    }

    /// Has `fault` strike the next call of this kind that has no fault planned yet.
    pub fn inject(&self, call: Call, fault: Fault) {
        self.plan.lock().next.push((call, Mishap::Fault(fault)));
    }

    /// Has a random fault strike each call with this `chance`, from 0 to 1.
    pub fn inject_at_random(&self, seed: u64, chance: f64, longest_delay: Duration) {
        self.plan.lock().dice = Some(Dice::new(seed, chance, longest_delay, false));
    }

    /// Like [`inject_at_random`](Self::inject_at_random), and in its place, but with delays only.
    pub fn delay_at_random(&self, seed: u64, chance: f64, longest_delay: Duration) {
        self.plan.lock().dice = Some(Dice::new(seed, chance, longest_delay, true));
    }

    /// Holds back the next call of this kind before it reaches the backend.
    pub fn stall_request(&self, call: Call) -> Stall {
        let (stall, gate) = Stall::new();
        self.plan.lock().next.push((call, Mishap::StallRequest(gate)));
        stall
    }

    /// Holds back the answer to the next call of this kind, also if it is an error.
    pub fn stall_reply(&self, call: Call) -> Stall {
        let (stall, gate) = Stall::new();
        self.plan.lock().next.push((call, Mishap::StallReply(gate)));
        stall
    }

    /// Delays every call by half of `time` each way.
    pub fn set_round_trip(&self, time: Duration) {
        self.plan.lock().round_trip = time;
    }

    /// While `false`, every new call fails without reaching the backend.
    pub fn set_available(&self, available: bool) {
        self.plan.lock().is_down = !available;
    }

    /// How many calls of this kind have been started, failed ones included.
    pub fn calls(&self, call: Call) -> usize {
        self.plan.lock().started.get(&call).copied().unwrap_or_default()
    }

    /// How many calls have neither been answered nor dropped.
    pub fn in_flight(&self) -> usize {
        self.plan.lock().in_flight
    }

    pub(crate) fn recorded_by(self, recorder: Recorder) -> Self {
        Self { recorder: Some(recorder), ..self }
    }

    /// Gives the backend these operations as one batch, with no faults, and returns their answers in order.
    pub(crate) async fn run_whole(&self, operations: &[Operation]) -> Vec<Result<Outcome>> {
        let run = async {
            let batch = Batch::new(operations.to_vec());
            self.backend.run_batch(&batch).await;
            let mut answers =
                vec![Err(Error::unavailable("a batch left it unanswered")); operations.len()];
            batch
                .take_answers()
                .iter()
                .for_each(|(index, answer)| answers[*index] = answer.clone());
            Arc::new(answers)
        };
        let run = run.shared();
        let answer = async |(index, operation): (usize, &Operation)| {
            let request = Request::Act(&operation.claim, operation.action);
            self.deliver(&request, run.clone().map(|answers| answers[index].clone())).await
        };
        join_all(operations.iter().enumerate().map(answer)).await
    }

    pub(crate) fn waiters_so_far(&self) -> usize {
        self.waiters.lock().len()
    }

    /// Makes a call through whatever is planned for it. `refuses` tells an answer that ends a token.
    async fn relay<T: Debug, F: Future<Output = Result<T>>>(
        &self,
        call: Call,
        request: Request<'_>,
        refuses: fn(&T) -> bool,
        send: impl Fn() -> F,
    ) -> Result<T> {
        let _in_flight = InFlight::new(&self.plan, call);
        let (mut mishap, one_way) = {
            let mut plan = self.plan.lock();
            if plan.is_down {
                return Err(self.fail(&request, "the store is down").without_effect());
            }
            (plan.mishap_for(call), plan.round_trip / 2)
        };
        pause(one_way).await;
        match mishap.take() {
            Some(Mishap::Fault(Fault::LoseRequest)) => {
                return Err(self.fail(&request, "the request is lost"));
            }
            Some(Mishap::Fault(Fault::DelayRequest(time))) => {
                self.delay(&request, "the request is delayed", sleep(time)).await;
            }
            Some(Mishap::StallRequest(gate)) => {
                self.delay(&request, "the request is held back", gate.pass()).await;
            }
            later => mishap = later,
        }

        let mut answer = self.deliver(&request, send()).await;
        let may_repeat = answer.as_ref().is_ok_and(|answer| !refuses(answer));
        match mishap {
            Some(Mishap::Fault(Fault::LoseReply)) if may_repeat => {
                return Err(self.fail(&request, "the reply is lost"));
            }
            Some(Mishap::Fault(Fault::Repeat)) if may_repeat && call != Call::Force => {
                let again = self.deliver(&request, send()).await;
                // A second release hears "not yours", which only its sender could make sense of.
                if call != Call::Release {
                    answer = again;
                }
            }
            Some(Mishap::Fault(Fault::DelayReply(time))) => {
                self.delay(&request, "the reply is delayed", sleep(time)).await;
            }
            Some(Mishap::StallReply(gate)) => {
                self.delay(&request, "the reply is held back", gate.pass()).await;
            }
            _ => {}
        }
        pause(one_way).await;
        answer
    }

    async fn deliver<T: Debug>(
        &self,
        request: &Request<'_>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match &self.recorder {
            Some(recorder) => recorder.record(request, call).await,
            None => call.await,
        }
    }

    async fn delay(&self, request: &Request<'_>, what: &str, delay: impl Future<Output = ()>) {
        self.note(request, what);
        delay.await;
    }

    fn fail(&self, request: &Request<'_>, what: &str) -> Error {
        self.note(request, what);
        Error::unavailable(format!("injected fault: {what}"))
    }

    fn note(&self, request: &Request<'_>, what: &str) {
        if let Some(recorder) = &self.recorder {
            recorder.note(request, what);
        }
    }
}

#[async_trait]
impl DistributedLock for Faulty {
    async fn try_acquire(&self, claim: &Claim) -> Result<Option<i64>> {
        let request = Request::Act(claim, Action::TryAcquire);
        self.relay(Call::Acquire, request, Option::is_none, || self.backend.try_acquire(claim))
            .await
    }

    async fn extend(&self, claim: &Claim) -> Result<bool> {
        let request = Request::Act(claim, Action::Extend);
        self.relay(Call::Extend, request, never, || self.backend.extend(claim)).await
    }

    async fn release(&self, claim: &Claim) -> Result<bool> {
        let request = Request::Act(claim, Action::Release);
        self.relay(Call::Release, request, never, || self.backend.release(claim)).await
    }

    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    async fn enqueue(&self, claim: &Claim, place: Place) -> Result<Turn> {
        let (request, send) =
            (Request::Act(claim, Action::Enqueue(place)), || self.backend.enqueue(claim, place));
        let turn = self.relay(Call::Acquire, request, |turn| *turn == Turn::Busy, send).await?;
        if self.recorder.is_some() && !matches!(turn, Turn::Granted(_)) {
            self.waiters.lock().insert(claim.token);
        }
        Ok(turn)
    }

    fn listen(&self, listener: Listener) {
        if self.is_reopened && self.recorder.is_some() {
            LIBRARY_RUNTIME.get_or_init(Handle::current);
        }
        if !self.plan.lock().is_deaf {
            self.backend.listen(listener);
        }
    }

    async fn hold_on(&self, claim: &Claim) -> Result<bool> {
        let request = Request::Act(claim, Action::HoldOn);
        self.relay(Call::Release, request, never, || self.backend.hold_on(claim)).await
    }

    async fn swap_token(&self, claim: &Claim, old: Token) -> Result<bool> {
        let send = || self.backend.swap_token(claim, old);
        self.relay(
            Call::Acquire,
            Request::Act(claim, Action::SwapToken(old)),
            |swapped| !swapped,
            send,
        )
        .await
    }

    async fn restore(&self, claim: &Claim, fence: i64) -> Result<bool> {
        let send = || self.backend.restore(claim, fence);
        self.relay(
            Call::Acquire,
            Request::Act(claim, Action::Restore(fence)),
            |restored| !restored,
            send,
        )
        .await
    }

    async fn inspect(&self, name: &str) -> Result<Option<LockInfo>> {
        let request = Request::Name("inspect", name);
        self.relay(Call::Look, request, never, || self.backend.inspect(name)).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page> {
        let request = Request::Name("list", prefix);
        self.relay(Call::Look, request, never, || self.backend.list(prefix, cursor)).await
    }

    async fn force_release(&self, name: &str, force: Force) -> Result<bool> {
        let method = match force {
            Force::Revoke => "force_release",
            Force::Delete => "force_release now",
        };
        let send = || self.backend.force_release(name, force);
        self.relay(Call::Force, Request::Name(method, name), never, send).await
    }

    fn reopen(&self) -> Option<Backend> {
        Some(Arc::new(Self { backend: self.backend.reopen()?, is_reopened: true, ..self.clone() }))
    }

    fn home_runtime(&self) -> Option<runtime::Id> {
        self.backend.home_runtime()
    }
}

impl Debug for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faulty").finish_non_exhaustive()
    }
}

struct InFlight<'a>(&'a Mutex<Plan>);

impl<'a> InFlight<'a> {
    fn new(plan: &'a Mutex<Plan>, call: Call) -> Self {
        let mut counts = plan.lock();
        *counts.started.entry(call).or_default() += 1;
        counts.in_flight += 1;
        Self(plan)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.lock().in_flight -= 1;
    }
}

fn never<T>(_: &T) -> bool {
    false
}

/// Unlike `sleep`, this does not wait for the timer's next tick when the time is zero.
pub(crate) async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
