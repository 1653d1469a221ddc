//! The links that put one file's probes on MPI calls into one process, or into all.

use crate::{
    helper::{Link, Programs, Scope},
    sites::{CallSites, ReachableCalls},
};
use anyhow::{Context, Result};
use rtrace_probes::layout::Hazard;
use std::{fs::File, sync::Arc};

pub struct FileLinks {
    target: Arc<CallSites>,
    /// The private copy that gets the probes instead of the original file.
    copy: Option<File>,
    scope: Scope,
    /// Calls in which these hazards can arise have probes on their exits. The other calls have a return probe.
    hazards: Hazard::Type,
    /// The sorted indices of the functions that have probes.
    chosen: Vec<usize>,
    entries: Vec<Link>,
    ends: Vec<Link>,
    has_wait: bool,
}

impl FileLinks {
    pub fn new(
        programs: &Programs,
        target: Arc<CallSites>,
        copy: Option<File>,
        scope: Scope,
        (reach, hazards): (&ReachableCalls, Hazard::Type),
    ) -> Result<Self> {
        let mut links =
            Self { target, copy, scope, hazards, chosen: vec![], entries: vec![], ends: vec![], has_wait: false };
        links.widen(programs, reach).map(|()| links)
    }

    /// Adds probes on the functions that have become reachable.
    pub fn widen(&mut self, programs: &Programs, reach: &ReachableCalls) -> Result<()> {
        let mut more = self.target.reachable(reach);
        more.retain(|nth| self.chosen.binary_search(nth).is_err());
        if !more.is_empty() {
            // Exits first: a call whose entry is recorded must have its exit recorded too.
            self.ends.extend(self.attach_ends(programs, &more)?);
            self.entries.extend(self.checked(programs.enter.attach(
                self.file(),
                &self.target.entries_safe_from(&more, 0),
                self.scope,
            ))?);
            self.chosen.extend(more);
            self.chosen.sort_unstable();
        }
        if let Some(wait) = self.target.wait.filter(|_| reach.has_waits && !self.has_wait) {
            self.has_wait = true;
            self.entries.extend(self.checked(programs.enter.attach(self.file(), &[wait], self.scope))?);
        }
        Ok(())
    }

    pub fn target(&self) -> &Arc<CallSites> {
        &self.target
    }

    /// Replaces return probes with exit probes in the calls that are exposed to `hazards`. The old links go to
    /// `retired` even after an error, because a return probe can harm the job.
    pub fn make_unwindable(
        &mut self,
        programs: &Programs,
        hazards: Hazard::Type,
        retired: &mut Vec<Link>,
    ) -> Result<()> {
        if hazards != self.hazards {
            self.hazards = hazards;
            retired.append(&mut self.ends);
            // Without exit probes, the entry probes must go too.
            self.ends = self.attach_ends(programs, &self.chosen).inspect_err(|_| retired.append(&mut self.entries))?;
        }
        Ok(())
    }

    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.entries.into_iter().chain(self.ends)
    }

    fn file(&self) -> &File {
        self.copy.as_ref().unwrap_or(&self.target.file)
    }

    fn attach_ends(&self, programs: &Programs, chosen: &[usize]) -> Result<Vec<Link>> {
        let returns = self.target.entries_safe_from(chosen, self.hazards);
        let exits = if self.hazards == 0 { vec![] } else { self.target.exits_exposed_to(chosen, self.hazards)? };
        let mut links = vec![];
        if !exits.is_empty() {
            links.extend(self.checked(programs.leave.attach(self.file(), &exits, self.scope))?);
        }
        if !returns.is_empty() {
            links.extend(self.checked(programs.leave.attach_on_return(self.file(), &returns, self.scope))?);
        }
        Ok(links)
    }

    fn checked(&self, link: Result<Link>) -> Result<Option<Link>> {
        link.map(Some).with_context(|| format!("there are no probes in {}", self.target.path.display()))
    }
}
