//! The links that put one file's probes for one purpose into one process, or into all.

use super::{
    EVERYONE,
    code::{Code, Purpose},
    sites::Plan,
};
use crate::helper::{Link, Programs, Scope};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use std::rc::Rc;

pub struct Layer {
    pub code: Rc<Code>,
    pub purpose: Purpose,
    pub has_returns: bool,
    pub links: Vec<Link>,
    edition: u8,
}

impl Layer {
    pub fn new(code: Rc<Code>, purpose: Purpose) -> Self {
        Self { code, purpose, has_returns: false, links: vec![], edition: 0 }
    }

    /// The earlier links go to `retired`, even if there are no new ones: they are what must not stay.
    pub fn attach(&mut self, programs: &Programs, pid: Pid, plan: &Plan, retired: &mut Vec<Link>) -> Result<()> {
        retired.append(&mut self.links);
        self.edition = (self.edition + 1) % 4;
        self.has_returns = !plan.returns.cookies.is_empty();
        let (binary, scope) = (&self.code.binary, if pid == EVERYONE { Scope::Everyone } else { Scope::Process(pid) });
        let [returns, sites] =
            binary.with(|image| [&plan.returns, &plan.sites].map(|all| all.for_link(image, self.edition)));
        let failure = || format!("there are no probes in {}", binary.path.display());
        // Ends first: a call that is seen to start must be seen to end.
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
