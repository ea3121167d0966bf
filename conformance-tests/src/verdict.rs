//! How a case ends early.

use std::fmt::Debug;

use tenure_core::{Error, ErrorKind};
use tokio::time::Instant;

pub(crate) type Verdict<T = ()> = Result<T, Stop>;

#[derive(Debug)]
pub(crate) enum Stop {
    /// No delay can explain what happened.
    Broken(String),
    /// A slow store or a stalled machine could explain it, so the case runs again if there was one.
    Suspect(String),
    NotRun(String),
}

impl Stop {
    /// What is a broken promise until `moment`, and may be a lease's or a place's end after it.
    pub(crate) fn broken_before(moment: Instant, what: String) -> Self {
        if Instant::now() < moment { Self::Broken(what) } else { Self::Suspect(what) }
    }

    pub(crate) fn map(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Broken(what) => Self::Broken(reword(what)),
            Self::Suspect(what) => Self::Suspect(reword(what)),
            not_run @ Self::NotRun(_) => not_run,
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        let what = format!("a call failed with {error:?}");
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::Lost => Self::Suspect(what),
            _ => Self::Broken(what),
        }
    }
}

/// Requires `result` to be an error of this kind.
pub(crate) fn fails_with(
    kind: ErrorKind,
    what: &str,
    result: tenure_core::Result<impl Debug>,
) -> Verdict {
    let complaint = format!("{what} gave {result:?}, not {kind:?}");
    match result.map_err(|error| error.kind()) {
        Err(actual) if actual == kind => Ok(()),
        Err(ErrorKind::Unavailable) => Err(Stop::Suspect(complaint)),
        _ => Err(Stop::Broken(complaint)),
    }
}

/// Ends the case as broken unless the condition holds. With `before: moment`, a failure that is
/// seen after that moment is only suspect. With `unless_lagging: scene`, so is one on a quorum.
macro_rules! ensure {
    (unless_lagging: $scene:expr, $condition:expr, $($what:tt)+) => {
        if !$condition {
            return Err($scene.broken_unless_lagging(format!($($what)+)));
        }
    };
    (before: $moment:expr, $condition:expr, $($what:tt)+) => {
        if !$condition {
            return Err($crate::verdict::Stop::broken_before($moment, format!($($what)+)));
        }
    };
    ($condition:expr, $($what:tt)+) => {
        if !$condition {
            return Err($crate::verdict::Stop::Broken(format!($($what)+)));
        }
    };
}

/// Like [`ensure`], for a condition that holds only if the store and the machine keep up.
macro_rules! presume {
    ($condition:expr, $($what:tt)+) => {
        if !$condition {
            return Err($crate::verdict::Stop::Suspect(format!($($what)+)));
        }
    };
}

pub(crate) use {ensure, presume};
