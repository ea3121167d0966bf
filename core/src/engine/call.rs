//! One batch on its way to the backend and back. However that ends, each operation gets one answer.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::coop;
use tokio::time::{Instant, sleep};

use super::{Driver, Engine, State};
use crate::backend::{Action, Batch, REQUEST_LIMIT};
use crate::table::{Route, Table};
use crate::{Error, observe};

pub(super) struct Call {
    driver: Arc<Driver>,
    engine: Arc<Engine>,
    route: Route,
    sent: Instant,
    batch: Batch,
}

/// The one call that a driver's task polls itself. Further calls get tasks of their own, which would
/// cost a lone caller a sixth more time.
pub(super) struct OwnCall {
    /// The task's.
    waker: Waker,
    call: Option<BoxFuture<'static, ()>>,
}

impl OwnCall {
    pub(super) fn new(cx: &Context<'_>) -> Self {
        Self { waker: cx.waker().clone(), call: None }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        self.call.take_if(|call| call.poll_unpin(cx).is_ready());
    }
}

impl Call {
    /// What `route` has to send, if anything. It must be started once the table is unlocked.
    pub(super) fn next(
        driver: &Arc<Driver>,
        engine: &Arc<Engine>,
        table: &mut Table,
        route: Route,
        sent: Instant,
    ) -> Option<Self> {
        let operations = Some(table.poll_batch(route, sent)).filter(|batch| !batch.is_empty())?;
        driver.is_crowded.store(table.schedule.queue(route).in_flight > 2, Ordering::Relaxed);
        let (driver, engine, batch) = (driver.clone(), engine.clone(), Batch::new(operations));
        Some(Self { driver, engine, route, sent, batch })
    }

    /// Calls the backend at once, on this thread, and returns whether that has answered everything. If
    /// not, a task goes on with it.
    pub(super) fn start(self) -> bool {
        let driver = self.driver.clone();
        // With tokio's budget, a batch could be cut in two, and a later one go first.
        let call = coop::unconstrained(AssertUnwindSafe(self.run()).catch_unwind().map(drop));
        let (mut call, mut own) = (Box::pin(call), driver.own_call.try_lock());
        let vacant = own.as_mut().and_then(|own| own.as_mut()).filter(|own| own.call.is_none());
        let mut cx = Context::from_waker(vacant.as_ref().map_or(Waker::noop(), |own| &own.waker));
        let is_answered = driver.enter(|| call.poll_unpin(&mut cx)).is_ready();
        match vacant {
            _ if is_answered => driver.is_crowded.store(false, Ordering::Relaxed),
            Some(own) => own.call = Some(call),
            None => _ = driver.runtime.spawn(call),
        }
        is_answered
    }

    async fn run(self) {
        let mut call = self.driver.backend.run_batch(&self.batch);
        let reporting = poll_fn(|cx| {
            let poll = call.poll_unpin(cx);
            self.report();
            poll
        });
        tokio::select! {
            biased;
            () = reporting => {}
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
            let name = &operation.claim.name;
            match operation.action {
                Action::Extend => observe::failed("renew", name, &error),
                Action::Release | Action::HoldOn => observe::failed("release", name, &error),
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
