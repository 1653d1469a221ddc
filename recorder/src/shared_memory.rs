//! Creates and maps the memory that the recorder shares with the job or with the kernel.

#![allow(unsafe_code)]

use crate::{arch::READ_SHARED, limits};
use rtrace_probes::layout::THREAD_BUFFER_STATE_BYTES;
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap},
};
use std::{
    fs::File,
    io,
    mem::MaybeUninit,
    sync::atomic::{AtomicU32, AtomicU64},
};
use zerocopy::{FromBytes, IntoBytes};

/// A ring must have room for a few batches of records.
pub const MIN_RING_BYTES: u32 = 16 << 10;
/// A ring takes at most 1/`SHARES` of the address space that the recorder has left.
const SHARES: u64 = 32;

/// The largest size of a thread's ring, up to `wanted`, that `ulimit -f` and `ulimit -v` allow.
pub fn ring_bytes_within_limits(wanted: u32) -> u32 {
    let in_file = limits::file_bytes().map(|bytes| bytes.saturating_sub(THREAD_BUFFER_STATE_BYTES.into()));
    // Each ring is mapped twice.
    let in_memory = limits::free_address_space().map(|bytes| bytes / SHARES / 2);
    let most = in_file.into_iter().chain(in_memory).fold(wanted.into(), u64::min);
    1 << most.max(MIN_RING_BYTES.into()).max(rustix::param::page_size() as u64).ilog2()
}

/// Creates a memfd whose length is sealed.
pub fn file(name: &str, bytes: usize) -> io::Result<File> {
    if limits::file_bytes().is_some_and(|most| most < bytes as u64) {
        let text = format!("rtrace needs {bytes} bytes of shared memory, more than a file may have; raise `ulimit -f`");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, text));
    }
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(bytes as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

pub struct SharedMemory {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the mapping is plain memory, which the recorder writes only through atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Maps the first `head` bytes of a memfd, and the `ring` bytes after them twice in a row, so that data that wraps
    /// around the ring's end is contiguous.
    pub fn map(file: &File, head: usize, ring: usize) -> io::Result<Self> {
        let (bytes, access) = (head + 2 * ring, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the first mapping is new, and the second replaces the part of it that lies past the file's end.
        unsafe {
            let shared =
                Self { start: mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0)?.cast(), bytes };
            if ring > 0 {
                mmap(
                    shared.start.add(head + ring).cast(),
                    ring,
                    access,
                    MapFlags::SHARED | MapFlags::FIXED,
                    file,
                    head as u64,
                )?;
            }
            Ok(shared)
        }
    }

    fn at<T>(&self, offset: usize, bytes: usize) -> *mut T {
        assert!(offset + bytes <= self.bytes && offset.is_multiple_of(align_of::<T>()));
        self.start.wrapping_add(offset).cast()
    }

    pub fn u64_at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `at` has checked the bounds and the alignment.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8)) }
    }

    pub fn u32_at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: `at` has checked the bounds and the alignment.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4)) }
    }

    /// Creates a robust mutex at `offset`, and locks it until this thread ends. The kernel then marks the mutex.
    pub fn lock_for_life(&self, offset: usize) {
        let mutex = self.at::<libc::pthread_mutex_t>(offset, size_of::<libc::pthread_mutex_t>());
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes and the mutex are initialised before use, and nothing else locks the mutex. It is
        // never unlocked, so the C library never follows the pointers in it, which the job could overwrite.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mutex, attributes.as_ptr());
            libc::pthread_mutex_lock(mutex);
        }
    }

    /// Copies word by word, so the caller must check that the job has not changed the value meanwhile.
    pub fn copy<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        for (word, at) in value.as_mut_bytes().chunks_exact_mut(8).zip((offset..).step_by(8)) {
            word.copy_from_slice(&self.u64_at(at).load(READ_SHARED).to_ne_bytes());
        }
        value
    }

    /// Frees whole pages, in all processes that have mapped them. They read as zeros afterwards.
    pub fn discard(&mut self, offset: usize, bytes: usize) {
        // SAFETY: `at` has checked the bounds, and no reference into the mapping is left.
        _ = unsafe { madvise(self.at::<u8>(offset, bytes).cast(), bytes, Advice::LinuxRemove) };
    }

    /// Only for a part of a ring that its thread has published. The thread does not write there until the tail moves.
    pub fn bytes(&self, offset: usize, bytes: usize) -> &[u8] {
        // SAFETY: `at` has checked the bounds. A job that writes there anyway corrupts only its own records.
        unsafe { std::slice::from_raw_parts(self.at(offset, bytes), bytes) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`, so none is left.
        _ = unsafe { munmap(self.start.cast(), self.bytes) };
    }
}
