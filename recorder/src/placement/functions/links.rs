//! The link sets of all processes, which are replaced when return probes become unsafe or functions are dropped.

use super::{
    code::{Code, Group},
    context::FunctionContext,
    link_set::LinkSet,
    linker::Linker,
    patches::SharedPatches,
};
use crate::helper::{Link, Scope, close};
use anyhow::Result;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

pub struct FunctionLinks<'a> {
    /// `Scope::Everyone` owns the links in shared copies.
    owners: FxHashMap<Scope, Owner>,
    linker: Linker<'a>,
}

#[derive(Default)]
struct Owner {
    sets: Vec<LinkSet>,
    /// A signal handler may unwind or switch the stack at any instruction, so no function is safe with a return probe.
    forbids_return_probes: bool,
    /// The process has mapped a shared copy, so the links for everyone apply to it too.
    uses_copy: bool,
}

impl<'a> FunctionLinks<'a> {
    pub fn new(context: FunctionContext<'a>, patches: SharedPatches) -> Self {
        Self { owners: FxHashMap::default(), linker: Linker { context, patches, dropped: FxHashSet::default() } }
    }

    /// Does nothing if the file has no such group, or the scope has its links already.
    pub fn link(&mut self, scope: Scope, code: &Rc<Code>, group: Group) -> Result<()> {
        if !code.has(group) {
            return Ok(());
        }
        let owner = self.owners.entry(scope).or_default();
        if owner.sets.iter().any(|set| Rc::ptr_eq(&set.code, code) && set.group == group) {
            return Ok(());
        }
        let mut set = LinkSet::new(code.clone(), group);
        let outcome = self.linker.link(&mut set, scope, !owner.forbids_return_probes, &mut vec![]);
        owner.sets.push(set);
        outcome
    }

    /// The link sets that the process has to itself.
    pub fn sets_of(&self, pid: Pid) -> &[LinkSet] {
        self.owners.get(&Scope::Process(pid)).map_or(&[], |owner| &owner.sets)
    }

    pub fn sets_of_mut(&mut self, pid: Pid) -> &mut [LinkSet] {
        self.owners.get_mut(&Scope::Process(pid)).map_or(&mut [], |owner| &mut owner.sets)
    }

    /// Returns the links of the removed sets, for the caller to close.
    pub fn remove(&mut self, scope: Scope, is_removed: impl Fn(&LinkSet) -> bool) -> Vec<Link> {
        let Some(owner) = self.owners.get_mut(&scope) else { return vec![] };
        owner.sets.extract_if(.., |set| is_removed(set)).flat_map(|set| set.links).collect()
    }

    /// Returns the process's links, for the caller to close.
    pub fn forget(&mut self, pid: Pid) -> Vec<Link> {
        let sets = self.owners.remove(&Scope::Process(pid)).into_iter().flat_map(|owner| owner.sets);
        sets.flat_map(|set| set.links).collect()
    }

    /// Gives a forked child its parent's links, except those that the child asks for when it needs them.
    pub fn inherit(&mut self, parent: Pid, child: Pid) -> Result<()> {
        let Some(&Owner { ref sets, forbids_return_probes, uses_copy }) = self.owners.get(&Scope::Process(parent))
        else {
            return Ok(());
        };
        let inherited = sets.iter().filter(|set| !matches!(set.group, Group::Joins | Group::Outlined(_)));
        let inherited: Vec<_> = inherited.map(|set| (set.code.clone(), set.group)).collect();
        self.owners.insert(Scope::Process(child), Owner { sets: vec![], forbids_return_probes, uses_copy });
        inherited.iter().try_for_each(|(code, group)| self.link(Scope::Process(child), code, *group))
    }

    /// The process has mapped a shared copy. If the process forbids return probes, no copy may have any.
    pub fn add_copy_user(&mut self, pid: Pid) -> Result<()> {
        let owner = self.owners.entry(Scope::Process(pid)).or_default();
        owner.uses_copy = true;
        if owner.forbids_return_probes { self.forbid_return_probes(Scope::Everyone) } else { Ok(()) }
    }

    /// Replaces return probes with probes on the functions' exits, in all links that apply to the scope.
    pub fn forbid_return_probes(&mut self, scope: Scope) -> Result<()> {
        let owner = self.owners.entry(scope).or_default();
        owner.forbids_return_probes = true;
        let uses_copy = owner.uses_copy;
        self.owners.entry(Scope::Everyone).or_default().forbids_return_probes |= uses_copy;
        self.relink(|owner, set| (owner == scope || owner == Scope::Everyone && uses_copy) && set.has_return_probes)
    }

    /// Leaves the function out of all later links. Returns false if it was dropped before.
    pub fn mark_dropped(&mut self, function: u32) -> bool {
        self.linker.dropped.insert(function)
    }

    /// Replaces the links of the stale sets. The old links are closed when this returns, even after an error.
    pub fn relink(&mut self, is_stale: impl Fn(Scope, &LinkSet) -> bool) -> Result<()> {
        let (mut retired, mut outcome) = (vec![], Ok(()));
        for (&scope, owner) in &mut self.owners {
            for set in owner.sets.iter_mut().filter(|set| is_stale(scope, set)) {
                outcome = outcome.and(self.linker.link(set, scope, !owner.forbids_return_probes, &mut retired));
            }
        }
        close(retired);
        outcome
    }
}
