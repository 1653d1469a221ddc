//! Closes many links at once. Each close waits for an RCU grace period, and concurrent closes share one.

use super::link::Link;
use std::thread;

const MAX_THREADS: usize = 256;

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
    (!links.is_empty()).then(|| thread::Builder::new().spawn(|| close(links)).ok())?
}
