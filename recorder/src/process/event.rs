//! The steps in the life of a traced process.

use nix::unistd::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessEvent {
    /// The process was forked, or was already running when the recorder found it. A process that rtrace launches has no
    /// such event, because it runs rtrace's own code until its first `Executed`.
    Started { parent: Option<Pid> },
    /// The process has called `exec`. Without eBPF, a process that has not may be reported too.
    Executed,
    /// The process has exited, or is no longer traced.
    Ended,
}
