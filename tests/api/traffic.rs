//! How the calls to the backend grow with the size of a request.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tenure::memory::MemoryBackend;

use crate::fixtures::spied_on;

/// The calls until `lock_all` has `count` names. Each busy one is freed when it is waited for.
async fn calls_of_lock_all(count: usize, one_busy_in: usize) -> usize {
    let backend = MemoryBackend::new();
    let names: Vec<_> = (0..count).map(|name| format!("{name:05}")).collect();
    let busy = names.iter().step_by(one_busy_in).map(|name| (name.clone(), backend.hold(name)));
    let busy = Mutex::new(busy.collect::<HashMap<_, _>>());
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let locks = spied_on(&backend, move |method, claim| {
        counted.fetch_add(1, Relaxed);
        if method == "enqueue" {
            busy.lock().unwrap().remove(&*claim.name);
        }
    });
    let scope = locks.scope(async |scope| {
        assert_eq!(scope.lock_all(&names).await?.len(), count);
        Ok::<_, tenure::Error>(calls.load(Relaxed))
    });
    scope.await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_lock_all_grow_in_step_with_its_names_however_many_are_busy() {
    for one_busy_in in [10, 1, 2, 50] {
        let few = calls_of_lock_all(100, one_busy_in).await;
        let many = calls_of_lock_all(1000, one_busy_in).await;
        assert!(many <= 15 * few, "with one in {one_busy_in} busy: {few} calls, then {many}");
    }
}
