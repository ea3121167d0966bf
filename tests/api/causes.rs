//! An error names its cause by itself, and only once when it is printed with its sources.

use std::error::Error as StdError;
use std::iter::successors;
use std::{fmt, io};

use tenure::memory::MemoryBackend;
use tenure::{Error, Locks, Quorum};
use tenure_testbed::Port;

use crate::fixtures::mock;

/// As anyhow's `{:#}` prints it.
fn with_sources(error: &Error) -> String {
    let chain = successors(Some(error as &dyn StdError), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[track_caller]
fn assert_says_once(error: &Error, cause: &str) {
    assert!(error.to_string().contains(cause), "{error:?} should say {cause:?}");
    let printed = with_sources(error);
    assert_eq!(printed.matches(cause).count(), 1, "{printed}");
}

#[tokio::test(start_paused = true)]
async fn the_cause_of_a_failed_request_shows_once() {
    let (backend, locks) = mock();
    let guard = locks.lock("a").await.unwrap();
    backend.set_available(false);
    assert_says_once(&locks.try_lock("b").await.unwrap_err(), "is set unavailable");
    assert_says_once(&locks.inspect("a").await.unwrap_err(), "is set unavailable");
    assert_says_once(&guard.release().await.unwrap_err(), "is set unavailable");
}

#[tokio::test(start_paused = true)]
async fn the_cause_of_a_quorums_failure_shows_once() {
    let members: [_; 3] = std::array::from_fn(|_| MemoryBackend::new());
    members.iter().for_each(|member| member.set_available(false));
    let error = Locks::new(Quorum::new(members).unwrap()).try_lock("a").await.unwrap_err();
    assert_says_once(&error, "members failed");
    assert_says_once(&error, "is set unavailable");
}

#[tokio::test]
async fn a_refused_connection_shows_once() {
    let vacant: [_; 3] = std::array::from_fn(|_| Port::reserve());
    for client in ["redis-rs", "fred"] {
        let urls = vacant.each_ref().map(|port| format!("{}?client={client}", port.url()));
        assert_says_once(&tenure::connect(&urls[0]).await.unwrap_err(), "Connection refused");
        assert_says_once(&tenure::connect_quorum(urls).await.unwrap_err(), "Connection refused");
    }
}

#[test]
fn a_cause_that_has_a_cause_of_its_own_shows_each_once() {
    #[derive(Debug)]
    struct QueryFailed(io::Error);

    impl fmt::Display for QueryFailed {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("the query failed")
        }
    }

    impl StdError for QueryFailed {
        fn source(&self) -> Option<&(dyn StdError + 'static)> {
            Some(&self.0)
        }
    }

    let error = Error::unavailable(QueryFailed(io::Error::other("the disk is full")));
    let error = error.context("the store");
    assert_says_once(&error, "the query failed");
    assert_eq!(with_sources(&error), "the store: the query failed: the disk is full");
}
