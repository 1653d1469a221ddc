//! Asks the helper to create and close BPF links, each of which attaches a program to a set of probe sites.

use super::connection::{HELPER_LOST, Helper};
use anyhow::{Result, bail};
use nix::unistd::Pid;
use rtrace_daemon::protocol::{self, Reply, Request, Site};
use std::{fs::File, os::fd::AsFd};

/// The processes that a link applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Every process that maps the file.
    Everyone,
    Process(Pid),
}

/// A BPF program that the helper has loaded.
pub struct Program(Helper, protocol::Program);

pub struct Programs {
    /// For the entry of an MPI call.
    pub enter: Program,
    /// For the exit of an MPI call.
    pub leave: Program,
    /// For functions, annotations and OpenMP.
    pub site: Program,
    /// For language and task runtimes.
    pub runtime: Program,
    /// False on the first kernels with `uprobe_multi`, where a link for one process covers only its first thread.
    pub filters_by_process: bool,
    /// The kernel has no `uprobe_multi`, so each probe is a perf event, which is slow to remove.
    pub are_single: bool,
}

impl Programs {
    pub fn new(helper: &Helper, opened: &protocol::Opened) -> Self {
        let all =
            [protocol::Program::Enter, protocol::Program::Leave, protocol::Program::Site, protocol::Program::Runtime];
        let [enter, leave, site, runtime] = all.map(|program| Program(helper.clone(), program));
        Self {
            enter,
            leave,
            site,
            runtime,
            filters_by_process: opened.filters_by_process,
            are_single: opened.has_single_probes,
        }
    }
}

impl Program {
    pub fn attach(&self, file: &File, sites: &[Site], scope: Scope) -> Result<Link> {
        self.link(file, sites, scope, false)
    }

    /// Places return probes. At each site, the function must not yet have moved its return address.
    pub fn attach_on_return(&self, file: &File, sites: &[Site], scope: Scope) -> Result<Link> {
        self.link(file, sites, scope, true)
    }

    fn link(&self, file: &File, sites: &[Site], scope: Scope, on_return: bool) -> Result<Link> {
        let pid = if let Scope::Process(pid) = scope { Some(pid.as_raw()) } else { None };
        let request = Request::Link { program: self.1, on_return, pid, sites: sites.into() };
        let (Reply::Linked(id), _) = self.0.exchange(&request, &[file.as_fd()])? else { bail!(HELPER_LOST) };
        Ok(Link(self.0.clone(), id))
    }
}

/// Keeps a set of probes in place until it is closed, its process calls `exec`, or the recording ends. It has no id if
/// the process had already ended.
#[must_use]
pub struct Link(Helper, Option<u64>);

/// Closes the links, and returns when their probes have been removed.
pub fn close(links: Vec<Link>) {
    if let Some(Link(helper, _)) = links.first() {
        _ = helper.call(&Request::Close { links: links.iter().filter_map(|link| link.1).collect(), wait: true });
    }
}

/// Closes the links without waiting.
pub fn close_later(links: Vec<Link>) {
    if let Some(Link(helper, _)) = links.first() {
        helper.send(&Request::Close { links: links.iter().filter_map(|link| link.1).collect(), wait: false });
    }
}
