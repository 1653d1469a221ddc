//! Memory that is shared with the job.

#![allow(unsafe_code)]

use crate::limits;
use rtrace_probes::layout::THREAD_BUFFER_STATE_BYTES;
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    mm::{MapFlags, ProtFlags, mmap, munmap},
};
use std::{
    fs::File,
    io,
    mem::MaybeUninit,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Acquire},
};
use zerocopy::{FromBytes, IntoBytes};

/// A ring must hold a few batches.
pub const MIN_RING_BYTES: u32 = 16 << 10;
/// Of the address space that the recorder has left, a ring takes no more than one part in this many.
const SHARES: u64 = 32;

/// The largest size of a thread's ring, up to `wanted`, that `ulimit -f` and `ulimit -v` allow.
pub fn ring_bytes_within_limits(wanted: u32) -> u32 {
    let in_file = limits::file_bytes().map(|bytes| bytes.saturating_sub(THREAD_BUFFER_STATE_BYTES.into()));
    // It is mapped twice.
    let in_memory = limits::free_address_space().map(|bytes| bytes / SHARES / 2);
    let most = in_file.into_iter().chain(in_memory).fold(wanted.into(), u64::min);
    1 << most.max(MIN_RING_BYTES.into()).ilog2()
}

/// A file in memory, whose length nobody can change.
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

pub struct Shared {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it is plain memory, which is written through atomics only.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Shared {
    /// Maps `head` bytes of such a file, and the `ring` bytes after them twice in a row.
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

    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: it is within the mapping, and aligned.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8)) }
    }

    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: it is within the mapping, and aligned.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4)) }
    }

    /// Locks a new robust mutex there for the rest of this thread's life. The kernel marks it when the thread ends.
    pub fn lock_for_life(&self, offset: usize) {
        let mutex = self.at::<libc::pthread_mutex_t>(offset, size_of::<libc::pthread_mutex_t>());
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: both are initialised before they are used, and nothing else locks the mutex. It is never unlocked,
        // so the C library never follows the pointers in it, which the job could overwrite.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mutex, attributes.as_ptr());
            libc::pthread_mutex_lock(mutex);
        }
    }

    /// Word by word, so the caller must find out whether the job has changed it meanwhile.
    pub fn copy<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        for (word, at) in value.as_mut_bytes().chunks_exact_mut(8).zip((offset..).step_by(8)) {
            word.copy_from_slice(&self.word(at).load(Acquire).to_ne_bytes());
        }
        value
    }

    /// For a part of a ring that its thread has published, and leaves alone until it is given back.
    pub fn bytes(&self, offset: usize, bytes: usize) -> &[u8] {
        // SAFETY: it is within the mapping. A job that writes there anyway spoils its own records, and no more.
        unsafe { std::slice::from_raw_parts(self.at(offset, bytes), bytes) }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: all references into it have ended.
        _ = unsafe { munmap(self.start.cast(), self.bytes) };
    }
}
