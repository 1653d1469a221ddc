//! All links on MPI calls, and the job-wide state that decides which calls have probes and which may have return
//! probes.

use super::file_links::FileLinks;
use crate::{
    helper::{Scope, close, close_later},
    placement::context::PlacementContext,
    sites::{CallSites, ReachableCalls},
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_binary::elf::{FileId, Image};
use rtrace_probes::layout::Hazard;
use rustc_hash::FxHashMap;
use std::{fs::File, mem::replace, sync::Arc};
use tracing::debug;

pub struct CallLinks<'a> {
    context: PlacementContext<'a>,
    /// The links in each private copy, which apply to every process that maps the copy.
    copies: FxHashMap<FileId, FileLinks>,
    /// The links that apply to one process.
    own: FxHashMap<Pid, Vec<FileLinks>>,
    reach: ReachableCalls,
    /// The kinds of callback that the job has passed to MPI.
    hazards: Hazard::Type,
    /// Some caller of MPI can catch exceptions. Until then a throw ends the process with or without return probes.
    catches: bool,
    /// Some process has a seccomp filter that would see the system call of a return probe.
    has_seccomp_filter: bool,
    must_warn_of_threads: bool,
}

impl<'a> CallLinks<'a> {
    pub fn new(context: PlacementContext<'a>) -> Self {
        Self {
            context,
            copies: FxHashMap::default(),
            own: FxHashMap::default(),
            reach: ReachableCalls::new(context.programs.are_single),
            hazards: 0,
            catches: false,
            has_seccomp_filter: false,
            must_warn_of_threads: !context.programs.filters_by_process,
        }
    }

    /// Gives the process links of its own in the file. Returns false if it has them already.
    pub fn link_process(&mut self, pid: Pid, sites: &Arc<CallSites>) -> Result<bool> {
        if self.own.get(&pid).is_some_and(|all| all.iter().any(|links| Arc::ptr_eq(links.target(), sites))) {
            return Ok(false);
        }
        if replace(&mut self.must_warn_of_threads, false) {
            self.context.session.spool.warn(format!(
                "this kernel applies a probe for one process to its first thread only, so other threads' calls into {} \
                 are missing; use Linux 6.10 or later",
                sites.path.display()
            ));
        }
        debug!("process {pid} gets links of its own on the MPI calls in {}", sites.path.display());
        let links = self.link(sites, None, Scope::Process(pid))?;
        self.own.entry(pid).or_default().push(links);
        Ok(true)
    }

    pub fn link_copy(&mut self, id: FileId, copy: File, sites: &Arc<CallSites>) -> Result<()> {
        let links = self.link(sites, Some(copy), Scope::Everyone)?;
        self.copies.insert(id, links);
        Ok(())
    }

    pub fn remove_copy(&mut self, id: FileId) {
        close_later(self.copies.remove(&id).into_iter().flat_map(FileLinks::into_links).collect());
    }

    pub fn inherit(&mut self, parent: Pid, child: Pid) -> Result<()> {
        let all: Vec<_> = self.own.get(&parent).into_iter().flatten().map(|links| links.target().clone()).collect();
        all.iter().try_for_each(|sites| self.link_process(child, sites).map(drop))
    }

    pub fn forget(&mut self, pid: Pid) {
        close_later(self.own.remove(&pid).into_iter().flatten().flat_map(FileLinks::into_links).collect());
    }

    /// Adds probes on the MPI calls that a file of the job can make.
    pub fn add_reachable_calls(&mut self, image: &Image<'_>, bytes: &[u8]) -> Result<()> {
        if self.reach.add(image, bytes) { self.widen() } else { Ok(()) }
    }

    pub fn probe_internal_waits(&mut self) -> Result<()> {
        self.reach.has_waits = true;
        self.widen()
    }

    /// Returns all of the job's hazards. Like the two methods below, it takes effect in `remove_unsafe_return_probes`.
    pub fn add_hazards(&mut self, hazards: Hazard::Type) -> Hazard::Type {
        self.hazards |= hazards;
        self.hazards
    }

    /// Returns whether this is the first code that can catch an exception.
    pub fn note_catching_code(&mut self) -> bool {
        !replace(&mut self.catches, true)
    }

    pub fn note_seccomp_filter(&mut self) {
        self.has_seccomp_filter = true;
    }

    /// Changes all links together, because the kernel arms a return probe if any link on the instruction asks for one.
    pub fn remove_unsafe_return_probes(&mut self) -> Result<()> {
        let (programs, hazards, mut retired) = (self.context.programs, self.active_hazards(), vec![]);
        let all = self.copies.values_mut().chain(self.own.values_mut().flatten());
        // A failure in one file must not leave return probes in the others.
        let outcomes: Vec<_> = all.map(|links| links.make_unwindable(programs, hazards, &mut retired)).collect();
        close(retired);
        outcomes.into_iter().collect()
    }

    fn widen(&mut self) -> Result<()> {
        let mut all = self.copies.values_mut().chain(self.own.values_mut().flatten());
        all.try_for_each(|links| links.widen(self.context.programs, &self.reach))
    }

    fn link(&self, sites: &Arc<CallSites>, copy: Option<File>, scope: Scope) -> Result<FileLinks> {
        FileLinks::new(self.context.programs, sites.clone(), copy, scope, (&self.reach, self.active_hazards()))
    }

    /// A call that is exposed to one of these hazards must not have a return probe.
    fn active_hazards(&self) -> Hazard::Type {
        match (self.has_seccomp_filter, self.catches) {
            // Every call is exposed to some hazard, so none gets a return probe.
            (true, _) => Hazard::Type::MAX,
            (false, true) => self.hazards,
            (false, false) => 0,
        }
    }
}
