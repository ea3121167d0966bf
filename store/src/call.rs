//! What can be asked of one lock, and the rule for each.

use tenure_core::backend::{Force, Operation, Outcome};
use tenure_core::{Error, ErrorKind, LockInfo, Result};
use tenure_rules::{Environment, Lock, Time};

use crate::contents::Queue;

pub(crate) enum Call {
    Act(Operation),
    Force(Force),
    Inspect,
    /// Another client may have written the record, or it has expired.
    Refresh,
}

pub(crate) enum Response {
    Outcome(Outcome),
    Info(Option<LockInfo>),
}

impl Call {
    /// `others` are the queues of the other clients.
    pub(crate) fn run(
        &self,
        lock: &mut Lock,
        env: &mut Environment,
        others: &[Queue],
    ) -> Result<Response> {
        Ok(match *self {
            Self::Act(ref it) => {
                let unknown =
                    || Error::new(ErrorKind::Unsupported, format!("{:?} has no rule", it.action));
                Response::Outcome(lock.apply(&it.claim, it.action, env).ok_or_else(unknown)?)
            }
            Self::Force(force) => {
                let was_held = lock.revoke_holders(env);
                if force == Force::Delete {
                    lock.remove_revoked(env);
                }
                Response::Outcome(was_held.into())
            }
            Self::Inspect => Response::Info(info(lock, others.iter(), env.now)),
            Self::Refresh => {
                lock.pass_on(env);
                Response::Info(None)
            }
        })
    }
}

impl Response {
    pub(crate) fn outcome(self) -> Outcome {
        if let Self::Outcome(outcome) = self { outcome } else { false.into() }
    }

    pub(crate) fn info(self) -> Option<LockInfo> {
        if let Self::Info(info) = self { info } else { None }
    }
}

pub(crate) fn info<'a>(
    lock: &Lock,
    others: impl Iterator<Item = &'a Queue>,
    now: Time,
) -> Option<LockInfo> {
    let mut info = lock.info(now);
    info.waiters += others.map(|it| it.count as usize).sum::<usize>();
    (!lock.is_idle() || info.waiters > 0).then_some(info)
}
