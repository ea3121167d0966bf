//! One call's way through the store, in named steps. A mutant changes one step of one method.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tenure_conformance::Promise;
use tenure_core::{Error, Result};
use tokio::time::sleep;

use crate::store::{Lock, Store};

/// How far apart the halves of a split call are.
pub(crate) const GAP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Mutation {
    /// The condition always holds.
    Drop,
    /// The effect does not happen.
    Forget,
    /// From this step on, the call is a second transaction.
    Split,
    /// The call reads the lock in one transaction, and writes all of it back in another.
    WriteBack,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Mutant {
    pub(crate) method: &'static str,
    pub(crate) step: &'static str,
    pub(crate) mutation: Mutation,
}

thread_local! {
    /// Every mutant of the steps that this thread has run, and the promise that each breaks.
    pub(crate) static MUTANTS: RefCell<BTreeMap<Mutant, Promise>> = RefCell::default();
}

/// A copy of a lock. It is read and written back with no await between, unless the call is split.
pub(crate) struct Row<'a> {
    pub(crate) store: &'a Store,
    pub(crate) lock: Lock,
    method: &'static str,
    name: &'a str,
    steps: usize,
}

impl<'a> Row<'a> {
    pub(crate) async fn begin(
        store: &'a Store,
        method: &'static str,
        name: &'a str,
    ) -> Result<Self> {
        if store.is_down {
            return Err(Error::unavailable("connection refused"));
        }
        sleep(store.latency()).await;
        Ok(Self::read(store, method, name))
    }

    pub(crate) fn read(store: &'a Store, method: &'static str, name: &'a str) -> Self {
        let mut row = Self { store, lock: store.read(name), method, name, steps: 0 };
        row.expire();
        row
    }

    pub(crate) async fn answer<T>(self, answer: T) -> Result<T> {
        if self.method != "inspect" && self.is("answer", Mutation::WriteBack, Promise::Atomic) {
            sleep(GAP).await;
        }
        self.store.write(self.name, self.lock);
        sleep(Duration::from_millis(1)).await;
        Ok(answer)
    }

    /// A step that only reads.
    pub(crate) async fn step(&mut self, step: &'static str) {
        self.steps += 1;
        if self.steps > 1 && self.is(step, Mutation::Split, Promise::Atomic) {
            self.split(GAP).await;
        }
    }

    pub(crate) async fn split(&mut self, gap: Duration) {
        self.store.write(self.name, self.lock.clone());
        sleep(gap).await;
        self.lock = self.store.read(self.name);
        self.expire();
    }

    /// A step that writes.
    pub(crate) async fn apply(
        &mut self,
        step: &'static str,
        promise: Promise,
        effect: impl FnOnce(&mut Lock),
    ) {
        self.step(step).await;
        if self.does(step, promise) {
            effect(&mut self.lock);
        }
    }

    /// A part of what a step writes.
    pub(crate) fn does(&self, step: &'static str, promise: Promise) -> bool {
        !self.is(step, Mutation::Forget, promise)
    }

    /// A part of what a step checks.
    pub(crate) fn requires(&self, step: &'static str, promise: Promise, condition: bool) -> bool {
        self.is(step, Mutation::Drop, promise) || condition
    }

    fn is(&self, step: &'static str, mutation: Mutation, promise: Promise) -> bool {
        let mutant = Mutant { method: self.method, step, mutation };
        MUTANTS.with_borrow_mut(|mutants| mutants.insert(mutant, promise));
        self.store.fault == crate::Fault::Mutant(mutant)
    }
}
