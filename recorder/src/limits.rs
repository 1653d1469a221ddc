//! Keeps rtrace working under the resource limits that it inherits with the job, and changes none of them.

#![allow(unsafe_code)]

use nix::sys::{
    resource::{RLIM_INFINITY, Resource, getrlimit},
    signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};
use procfs::process::Process;

/// glibc reserves this much address space for each thread that allocates, however little that is.
const ARENA_BYTES: u64 = 64 << 20;

fn limit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

/// `ulimit -f`, which applies to files in memory too.
pub(crate) fn file_bytes() -> Option<u64> {
    limit(Resource::RLIMIT_FSIZE)
}

/// What this process has left of `ulimit -v`.
pub(crate) fn free_address_space() -> Option<u64> {
    let used = || Process::myself().and_then(|own| own.stat()).map_or(0, |stat| stat.vsize);
    limit(Resource::RLIMIT_AS).map(|limit| limit.saturating_sub(used()))
}

/// Call it before any thread is started.
pub fn adapt() {
    catch_file_size_signal();
    if let Some(bytes) = limit(Resource::RLIMIT_AS) {
        // The arenas get an eighth of it at most.
        let arenas = (bytes / 8 / ARENA_BYTES).clamp(1, 1024) as i32;
        // SAFETY: it takes no pointer.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) };
    }
}

/// A write beyond `ulimit -f` then fails with EFBIG, and does not end rtrace. Unlike an ignored signal, a handler is not
/// inherited by the programs that rtrace starts.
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
