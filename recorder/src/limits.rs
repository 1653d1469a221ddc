//! Keeps rtrace working under the resource limits that it shares with the job, without changing them.

#![allow(unsafe_code)]

use nix::sys::{
    resource::{RLIM_INFINITY, Resource, getrlimit},
    signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};
use procfs::process::Process;
use std::{fs::File, io, os::fd::AsRawFd};

/// glibc reserves this much address space for each thread that allocates, however little it allocates.
const ARENA_BYTES: u64 = 64 << 20;

fn limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

/// `ulimit -f`, which applies to memfds too.
pub(crate) fn file_bytes() -> Option<u64> {
    limit(Resource::RLIMIT_FSIZE)
}

/// Keeps a descriptor that the recording can do without only while it leaves the others room under `ulimit -n`. The
/// kernel gives out the lowest free number, so the number says how many are in use.
pub(crate) fn spare_descriptor(file: File) -> io::Result<File> {
    let has_room = limit(Resource::RLIMIT_NOFILE).is_none_or(|most| 4 * (file.as_raw_fd() as u64) < 3 * most);
    has_room.then_some(file).ok_or_else(|| io::Error::other("too many files are open; raise `ulimit -n`"))
}

/// Keeps a descriptor that only saves time while most of `ulimit -n` is unused.
pub(crate) fn cached_descriptor(file: File) -> Option<File> {
    limit(Resource::RLIMIT_NOFILE).is_none_or(|most| 8 * (file.as_raw_fd() as u64) < most).then_some(file)
}

/// What this process has left of `ulimit -v`.
pub(crate) fn free_address_space() -> Option<u64> {
    let used = || Process::myself().and_then(|own| own.stat()).map_or(0, |stat| stat.vsize);
    limit(Resource::RLIMIT_AS).map(|limit| limit.saturating_sub(used()))
}

/// Prepares the process for `ulimit -f` and `ulimit -v`. Call it before any thread is started.
pub fn adapt() {
    catch_file_size_signal();
    if let Some(bytes) = limit(Resource::RLIMIT_AS) {
        // Limit malloc's arenas to an eighth of the address space.
        let arenas = (bytes / 8 / ARENA_BYTES).clamp(1, 1024) as i32;
        // SAFETY: `mallopt` takes no pointer.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}

/// Makes a write beyond `ulimit -f` fail with EFBIG instead of killing rtrace. This installs a handler, because the
/// programs that rtrace starts would inherit an ignored signal.
fn catch_file_size_signal() {
    extern "C" fn do_nothing(_: i32) {}
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler does nothing, and an ignored signal runs no code.
    unsafe {
        if let Ok(before) = sigaction(Signal::SIGXFSZ, &action)
            && matches!(before.handler(), SigHandler::SigIgn)
        {
            _ = sigaction(Signal::SIGXFSZ, &before);
        }
    }
}
