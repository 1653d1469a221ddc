//! The links that put one file's probes into one process, or into all.

use super::catalogue::Target;
use crate::keeper::{Link, Programs, Scope};
use anyhow::{Context, Result};
use rtrace_probes::layout::Hazard;
use std::{fs::File, sync::Arc};

pub struct Links {
    target: Arc<Target>,
    /// The private copy that has the probes in place of the target's own file.
    copy: Option<File>,
    scope: Scope,
    /// Calls in which these can arise have probes on their exits, and the others a return probe.
    hazards: Hazard::Type,
    entries: Option<Link>,
    ends: Vec<Link>,
}

impl Links {
    pub fn new(
        programs: &Programs,
        target: Arc<Target>,
        copy: Option<File>,
        scope: Scope,
        hazards: Hazard::Type,
    ) -> Result<Self> {
        let mut links = Self { target, copy, scope, hazards, entries: None, ends: vec![] };
        // Ends first: a call that is seen to start must be seen to end.
        links.ends = links.attach_ends(programs)?;
        links.entries =
            links.checked(programs.enter.attach(links.file(), &links.target.entries_safe_from(0), scope))?;
        Ok(links)
    }

    pub fn target(&self) -> Arc<Target> {
        self.target.clone()
    }

    pub fn are_for(&self, target: &Arc<Target>) -> bool {
        Arc::ptr_eq(&self.target, target)
    }

    /// The old links go to `retired` even if there are no new ones, since they are what can harm the job.
    pub fn make_unwindable(
        &mut self,
        programs: &Programs,
        hazards: Hazard::Type,
        retired: &mut Vec<Link>,
    ) -> Result<()> {
        if hazards != self.hazards {
            self.hazards = hazards;
            retired.append(&mut self.ends);
            // Calls whose ends cannot be seen are better not seen at all.
            self.ends = self.attach_ends(programs).inspect_err(|_| retired.extend(self.entries.take()))?;
        }
        Ok(())
    }

    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.entries.into_iter().chain(self.ends)
    }

    fn file(&self) -> &File {
        self.copy.as_ref().unwrap_or(&self.target.file)
    }

    fn attach_ends(&self, programs: &Programs) -> Result<Vec<Link>> {
        let returns = self.target.entries_safe_from(self.hazards);
        let exits = if self.hazards == 0 { vec![] } else { self.target.exits_exposed_to(self.hazards)? };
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
