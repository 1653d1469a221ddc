//! A thread's state, as `/proc` gives it.

use nix::unistd::Pid;
use procfs::process::{Process, Stat};

pub fn has_ended(tid: Pid) -> bool {
    matches!(state(tid), None | Some('Z' | 'X'))
}

/// The letter that `ps` shows.
pub fn state(tid: Pid) -> Option<char> {
    stat(tid).map(|stat| stat.state)
}

/// Reads `/proc/TID/task/TID/stat`, because `/proc/TID/stat` sums over all threads of the process.
pub fn stat(tid: Pid) -> Option<Stat> {
    Process::new(tid.as_raw()).and_then(|task| task.task_from_tid(tid.as_raw())?.stat()).ok()
}
