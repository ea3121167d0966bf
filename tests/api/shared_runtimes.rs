//! One `Locks` on three runtimes, of which two end.

use std::thread;

use tenure::memory::MemoryBackend;
use tenure::{Guard, Locks};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::fixtures::{Bare, ENDINGS, LEASE, SECOND, mock, outlive_two_runtimes};

#[test]
fn a_guard_is_renewed_in_paused_time_whichever_other_runtimes_end() {
    let paused = || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    for ending in ENDINGS {
        let runtimes = [paused(), paused(), paused()];
        let (survivor, guard) = outlive_two_runtimes(&mock().1, runtimes, ending, LEASE);
        survivor.block_on(async {
            sleep(2 * LEASE).await;
            assert!(guard.is_held(), "it lapsed after the runtimes {ending:?} had ended");
            guard.release().await.unwrap();
        });
    }
}

#[test]
fn a_guard_on_a_backend_that_cannot_reopen_is_renewed_whichever_other_runtimes_end() {
    let lease = 3 * SECOND;
    let running = || Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let survivors: [(Runtime, Guard); _] = ENDINGS.map(|ending| {
        let locks = Locks::new(Bare(MemoryBackend::new()));
        outlive_two_runtimes(&locks, [running(), running(), running()], ending, lease)
    });
    thread::sleep(lease);
    for (ending, (survivor, guard)) in ENDINGS.into_iter().zip(survivors) {
        assert!(guard.is_held(), "it lapsed after the runtimes {ending:?} had ended");
        survivor.block_on(guard.release()).unwrap();
    }
}
