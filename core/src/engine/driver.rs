//! Sending what the table has due, and telling it the answers.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{coop, yield_now};
use tokio::time::{Instant, sleep};

use super::{Engine, State, thread};
use crate::backend::{Action, Batch, Listener, REQUEST_LIMIT};
use crate::table::{Route, Table};
use crate::{DistributedLock, Error, observe};

/// The routes of each kind of driver. Its callers use the last.
pub(super) const DIRECT: &[Route] = &[Route::Direct];
pub(super) const UPKEEP: &[Route] = &[Route::Renewals, Route::Background];
pub(super) const LEFT_OVER: &[Route] = &[Route::Direct, Route::Background];

/// When a reopened backend is given its listener, and so connects, if nothing has needed it before. A
/// program that is done sooner saves the connection.
const LISTEN_DELAY: Duration = Duration::from_millis(50);

/// One task, with one timer, that serves some routes of a table through one backend.
pub(crate) struct Driver {
    pub(crate) runtime: Handle,
    pub(crate) backend: Arc<dyn DistributedLock>,
    pub(super) routes: &'static [Route],
    /// Makes the task look at the table.
    pub(super) alarm: Notify,
    /// Operations have been coming together, so the next is worth holding back for a batch.
    pub(super) is_crowded: AtomicBool,
    /// While the task runs: its waker, and one call that it polls. Further calls get tasks of their
    /// own, which for a lone caller would cost a quarter more time.
    slot: Mutex<Option<(Waker, Option<BoxFuture<'static, ()>>)>>,
}

impl Driver {
    pub(super) fn new(
        runtime: &Handle,
        routes: &'static [Route],
        backend: &Arc<dyn DistributedLock>,
    ) -> Self {
        let (runtime, backend) = (runtime.clone(), backend.clone());
        Self {
            runtime,
            backend,
            routes,
            alarm: Notify::new(),
            is_crowded: false.into(),
            slot: None.into(),
        }
    }

    pub(super) fn start(self: &Arc<Self>, engine: &Arc<Engine>) {
        let task = Task(self.clone(), engine.clone());
        if self.routes == LEFT_OVER && !thread::is_ending() {
            // A store inside the process then has its releases by the time their runtime has ended.
            self.send_due(engine, Route::Background);
        }
        if !self.is_done(&engine.state.lock()) {
            self.runtime.spawn(task.run());
        }
    }

    pub(super) fn is_done(&self, state: &State) -> bool {
        let State { table, has_handles, .. } = state;
        match self.routes {
            LEFT_OVER => table.unawaited.is_empty(),
            _ => table.is_empty() && (table.is_closed || !has_handles),
        }
    }

    /// The route for its callers' requests.
    pub(super) fn route(&self) -> Route {
        self.routes[self.routes.len() - 1]
    }

    pub(super) fn next_timeout(&self, table: &Table, now: Instant) -> Option<Instant> {
        self.routes.iter().filter_map(|route| table.schedule.next_timeout(*route, now)).min()
    }

    pub(super) fn send_due(self: &Arc<Self>, engine: &Arc<Engine>, route: Route) {
        let call = engine.update(|state, now| {
            if route == Route::Background {
                state.table.handle_timeouts(now);
            }
            self.next_call(engine, &mut state.table, route, now)
        });
        call.map(Call::start);
    }

    pub(super) fn next_call(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        table: &mut Table,
        route: Route,
        sent: Instant,
    ) -> Option<Call> {
        let operations = Some(table.poll_batch(route, sent)).filter(|batch| !batch.is_empty())?;
        self.is_crowded.store(table.schedule.queue(route).in_flight > 2, Ordering::Relaxed);
        let (driver, engine, batch) = (self.clone(), engine.clone(), Batch::new(operations));
        Some(Call { driver, engine, route, sent, batch })
    }

    /// Runs `step` so that what the backend spawns or connects is on this driver's runtime.
    pub(super) fn enter<T>(&self, step: impl FnOnce() -> T) -> T {
        let _entered = thread::has_runtime(self.runtime.id()).then(|| self.runtime.enter());
        step()
    }
}

/// A driver's task. It is dropped when its work is done, or with its runtime.
struct Task(Arc<Driver>, Arc<Engine>);

impl Task {
    async fn run(self) {
        let mut serving = pin!(self.serve());
        poll_fn(|cx| {
            let mut slot = self.0.slot.lock();
            let (_, call) = slot.get_or_insert_with(|| (cx.waker().clone(), None));
            call.take_if(|call| call.poll_unpin(cx).is_ready());
            drop(slot);
            serving.as_mut().poll(cx)
        })
        .await;
    }

    async fn serve(&self) {
        let Self(driver, engine) = self;
        let is_reopened = driver.routes == UPKEEP && engine.reopened.is_some();
        let mut listen_at = is_reopened.then(|| engine.clock.now() + LISTEN_DELAY);
        loop {
            if listen_at.take_if(|at| *at <= engine.clock.now()).is_some() {
                observe::contained(|| driver.backend.listen(Listener::of(engine)));
            }
            driver.routes.iter().for_each(|route| driver.send_due(engine, *route));
            let alarm = engine.update(|state, now| {
                let due = driver.next_timeout(&state.table, now);
                let own = state.drivers.iter().position(|(each, _)| Arc::ptr_eq(each, driver))?;
                // An alarm that is set stands, so that a run of short holds wakes the task only once.
                let standing = state.drivers[own].1.filter(|alarm| *alarm > now);
                state.drivers[own].1 = [standing, due, listen_at].into_iter().flatten().min();
                (!driver.is_done(state)).then_some(state.drivers[own].1)
            });
            let Some(alarm) = alarm else { return };
            engine.clock.before(alarm, driver.alarm.notified()).await;
            // Tasks that are ready to run get to add their operations to the next batch.
            match driver.is_crowded.load(Ordering::Relaxed) {
                true => yield_now().await,
                false => coop::consume_budget().await,
            }
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let slot = self.0.slot.lock().take();
        drop(slot);
        self.1.update(|state, _| state.drivers.retain(|(each, _)| !Arc::ptr_eq(each, &self.0)));
    }
}

/// A batch on its way to the backend and back. However that ends, each operation gets one answer.
pub(super) struct Call {
    driver: Arc<Driver>,
    engine: Arc<Engine>,
    route: Route,
    sent: Instant,
    batch: Batch,
}

impl Call {
    /// Calls the backend at once, on this thread. A task takes over if the answers are not there yet.
    /// Returns whether they were.
    pub(super) fn start(self) -> bool {
        let driver = self.driver.clone();
        // With tokio's budget, a batch could be cut in two, and a later one go first.
        let mut call =
            Box::pin(coop::unconstrained(AssertUnwindSafe(self.run()).catch_unwind().map(drop)));
        let mut slot = driver.slot.try_lock();
        let free = slot.as_mut().and_then(|slot| slot.as_mut()).filter(|(_, call)| call.is_none());
        let mut cx = Context::from_waker(free.as_ref().map_or(Waker::noop(), |(waker, _)| waker));
        let has_ended = driver.enter(|| call.poll_unpin(&mut cx)).is_ready();
        match free {
            _ if has_ended => driver.is_crowded.store(false, Ordering::Relaxed),
            Some((_, free)) => *free = Some(call),
            None => _ = driver.runtime.spawn(call),
        }
        has_ended
    }

    async fn run(self) {
        let mut call = self.driver.backend.run_batch(&self.batch);
        let reporting = poll_fn(|cx| (call.poll_unpin(cx), self.report()).0);
        tokio::select! {
            biased;
            _ = reporting => {}
            () = async { sleep(REQUEST_LIMIT).await } => {}
        }
    }

    /// Gives the table the answers that have come.
    fn report(&self) {
        let (answers, mut failures) = (self.batch.take_answers(), Vec::new());
        if answers.len() == 0 {
            return;
        }
        self.engine.update(|State { table, .. }, now| {
            for (index, answer) in answers {
                let operation = &self.batch.operations()[index];
                table.schedule.queue(self.route).note_answered();
                table.handle_answer(operation, self.sent, &answer, now);
                failures.extend(answer.err().map(|error| (operation, error)));
            }
        });
        for (operation, error) in failures {
            match operation.action {
                Action::Extend => observe::failed("renew", &operation.claim.name, &error),
                Action::Release | Action::HoldOn => {
                    observe::failed("release", &operation.claim.name, &error)
                }
                _ => {}
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.batch.answer_rest(Error::no_answer);
        self.report();
    }
}
