//! Sets up tokio for the threads that wait on several descriptors.

#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    runtime::{Builder, Runtime},
};

/// A runtime that starts no thread. It must not exist across a `fork`, which would share its epoll instance.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_io().enable_time().build()
}

/// Lets the current runtime wait until the descriptor is readable.
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, and the recorder never replaces it through `get_mut`.
    unsafe { register(descriptor) }
}

/// Like `watch`, for a descriptor that someone else owns.
pub fn watch_borrowed(descriptor: BorrowedFd<'_>) -> io::Result<AsyncFd<BorrowedFd<'_>>> {
    // SAFETY: the borrow keeps the descriptor open, and the recorder never replaces or leaks the `AsyncFd`.
    unsafe { register(descriptor) }
}

/// # Safety
///
/// The descriptor must stay open, and stay the same, until the result is dropped.
unsafe fn register<T: AsRawFd>(descriptor: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: the caller guarantees what tokio requires.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}
