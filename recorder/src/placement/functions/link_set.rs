//! The links that put one group of a file's probes into one process, or into all.

use super::code::{Code, Group, Plan};
use crate::helper::{Link, Programs, Scope};
use anyhow::{Context, Result};
use std::rc::Rc;

pub struct LinkSet {
    pub code: Rc<Code>,
    pub group: Group,
    pub has_return_probes: bool,
    pub links: Vec<Link>,
    /// The link-time addresses of the uprobes in `links`, sorted.
    pub addresses: Vec<u64>,
    /// All its probes that can be patches are.
    pub is_settled: bool,
    /// Counts replacements of the links, modulo 4. While both the old and the new links are in, the probes use it to
    /// record each hit once.
    generation: u8,
}

impl LinkSet {
    pub fn new(code: Rc<Code>, group: Group) -> Self {
        Self {
            code,
            group,
            has_return_probes: false,
            links: vec![],
            addresses: vec![],
            is_settled: false,
            generation: 0,
        }
    }

    /// Creates the links for `plan`. The previous links go to `retired` even after an error, because they must not
    /// stay.
    pub fn link(&mut self, programs: &Programs, scope: Scope, plan: &Plan, retired: &mut Vec<Link>) -> Result<()> {
        // A move has closed the old links already. Counting it could make a thread's next hit look like a duplicate.
        self.generation = (self.generation + u8::from(!self.links.is_empty())) % 4;
        retired.append(&mut self.links);
        self.has_return_probes = !plan.returns.cookies.is_empty();
        self.addresses = self.code.probes_in(self.group, plan).iter().map(|probe| probe.address).collect();
        self.addresses.sort_unstable();
        let binary = &self.code.binary;
        let [returns, sites] =
            binary.with(|image| [&plan.returns, &plan.sites].map(|all| all.for_link(image, self.generation)));
        let failure = || format!("there are no probes in {}", binary.path.display());
        // Exits first: a call whose entry is recorded must have its exit recorded too.
        if !returns.is_empty() {
            self.links.push(programs.site.attach_on_return(self.code.file(), &returns, scope).with_context(failure)?);
        }
        if !sites.is_empty() {
            self.links.push(programs.site.attach(self.code.file(), &sites, scope).with_context(failure)?);
        }
        if !plan.runtime.is_empty() {
            self.links.push(programs.runtime.attach(self.code.file(), &plan.runtime, scope).with_context(failure)?);
        }
        Ok(())
    }
}
