//! Closing a link waits for a grace period, and closes that run side by side share one.

use super::Link;
use std::thread;

const MAX_THREADS: usize = 256;

pub fn close(mut links: Vec<Link>) {
    let share = links.len().div_ceil(MAX_THREADS);
    thread::scope(|scope| {
        while !links.is_empty() {
            let some = links.split_off(links.len().saturating_sub(share));
            // If there is no thread to be had, the links are closed here.
            _ = thread::Builder::new().spawn_scoped(scope, move || drop(some));
        }
    });
}

pub fn close_later(links: Vec<Link>) -> Option<thread::JoinHandle<()>> {
    // As above.
    (!links.is_empty()).then(|| thread::Builder::new().spawn(|| close(links)).ok())?
}
