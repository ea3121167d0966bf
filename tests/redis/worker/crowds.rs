//! Jobs with many locks, which are named by number.

use std::future::pending;
use std::process;

use futures_util::future::try_join_all;
use stats_alloc::INSTRUMENTED_SYSTEM;
use tenure::ErrorKind::Unavailable;
use tenure::{Guard, Locks};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::interval;

use super::jobs::connect;
use crate::fixtures::{HOUR, MILLISECOND};
use crate::harness::cycle;

/// A job that holds many guards asks for this lock once it has them all.
pub(crate) const LAST_NAME: &str = "the last name";

/// Exits straight after `close`, while its tasks take and release locks as fast as they can.
#[tokio::main(worker_threads = 2)]
pub(super) async fn close_and_exit(url: &str, tasks: u32) {
    let locks = connect(url).await;
    let (granted, mut grants) = mpsc::unbounded_channel();
    for task in 0..tasks {
        let (locks, granted) = (locks.clone(), granted.clone());
        // A few share a name, so that some are waiting.
        let name = (task % (tasks - 5)).to_string();
        tokio::spawn(async move {
            while let Ok(guard) = locks.lock(&name).lease(HOUR).await {
                granted.send(()).unwrap();
                if task.is_multiple_of(2) {
                    let _ = guard.release().await;
                }
            }
        });
    }
    for _ in 0..4 * tasks {
        grants.recv().await;
    }
    locks.close().await.unwrap();
    process::exit(0);
}

async fn hold(locks: Locks, count: u32) -> Vec<Guard> {
    let take = |name: u32| locks.lock(name.to_string()).lease(HOUR).into_future();
    let guards = try_join_all((0..count).map(take)).await.unwrap();
    locks.inspect(LAST_NAME).await.unwrap();
    guards
}

pub(super) fn in_tasks(url: &str, count: u32, mut runtime: Builder) {
    runtime.enable_all().build().unwrap().block_on(async {
        for guard in hold(connect(url).await, count).await {
            tokio::spawn(async move {
                let _guard = guard;
                pending::<()>().await;
            });
        }
        println!("held");
    });
}

pub(super) fn after_runtime(url: &str, count: u32) {
    let _guards = Runtime::new().unwrap().block_on(async { hold(connect(url).await, count).await });
    println!("held");
}

pub(super) fn blocking(url: &str, count: u32) {
    let locks = tenure::blocking::connect(url).unwrap();
    let take = |name: u32| locks.lock(name.to_string()).lease(HOUR).acquire().unwrap();
    let _guards: Vec<_> = (0..count).map(take).collect();
    locks.inspect(LAST_NAME).unwrap();
    println!("held");
}

/// From `SIGUSR1` on, makes 500 timed calls a second that must all fail, and prints the size of its
/// heap each second. Then it waits for the server, and closes.
#[tokio::main(flavor = "current_thread")]
pub(super) async fn call_in_vain(url: &str, seconds: u32) {
    let locks = connect(url).await;
    cycle(&locks).await;
    let mut go = signal(SignalKind::user_defined1()).unwrap();
    println!("connected");
    go.recv().await;

    let (mut calls, mut pace) = (JoinSet::new(), interval(2 * MILLISECOND));
    for name in 1..=500 * seconds {
        pace.tick().await;
        let call = locks.lock(name.to_string()).timeout(100 * MILLISECOND);
        calls.spawn(async { assert_eq!(call.await.unwrap_err().kind(), Unavailable) });
        while calls.try_join_next().is_some() {}
        if name.is_multiple_of(500) {
            let heap = INSTRUMENTED_SYSTEM.stats();
            println!("{}", heap.bytes_allocated.saturating_sub(heap.bytes_deallocated));
        }
    }
    calls.join_all().await;
    println!("all have failed");
    cycle(&locks).await;
    locks.close().await.unwrap();
}
