//! Joining a thread without passing on its panic.

use anyhow::{Result, anyhow};
use std::thread::ScopedJoinHandle;

/// Waits for a thread, and turns a panic in it into an error.
pub fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread of rtrace has crashed"))?
}
