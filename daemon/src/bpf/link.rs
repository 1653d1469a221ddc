//! A link: a set of uprobes that run one program, and the processes that it applies to.

use nix::unistd::Pid;
use std::os::fd::OwnedFd;

/// Dropping a link removes its probes, and then waits some tens of milliseconds for those that are still running.
pub struct Link(#[expect(dead_code, reason = "kept only to be closed")] pub(super) Vec<OwnedFd>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process that maps the file.
    Everyone,
    Process(Pid),
}
