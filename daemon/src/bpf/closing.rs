//! Closes many links at once. Each close waits for an RCU grace period, and concurrent closes share one.

use super::link::Link;
use std::{
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

const MAX_THREADS: usize = 256;

/// Each thread that closes links in the background has a clone of this.
static IN_BACKGROUND: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// Returns when all the links' probes are gone.
pub fn close(mut links: Vec<Link>) {
    let share = links.len().div_ceil(MAX_THREADS);
    thread::scope(|scope| {
        while !links.is_empty() {
            let some = links.split_off(links.len().saturating_sub(share));
            // If no thread can be started, the closure is dropped, which closes the links on this thread.
            _ = thread::Builder::new().spawn_scoped(scope, move || drop(some));
        }
    });
}

/// Returns the thread that closes the links. If none can be started, they are closed before this function returns.
pub fn close_in_background(links: Vec<Link>) -> Option<thread::JoinHandle<()>> {
    let (has_links, running) = (!links.is_empty(), IN_BACKGROUND.clone());
    let work = move || {
        close(links);
        drop(running);
    };
    has_links.then(|| thread::Builder::new().spawn(work).ok())?
}

/// Call this before the process exits. That kills its other threads, and for a thread that has been killed the kernel
/// fails to remove a breakpoint, and leaks the uprobe.
pub fn await_background_closes() {
    while Arc::strong_count(&IN_BACKGROUND) > 1 {
        thread::sleep(Duration::from_millis(1));
    }
}
