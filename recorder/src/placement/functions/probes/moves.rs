//! Replaces uprobes with patches while the job runs. All its threads are stopped meanwhile, and each is either before
//! or after a probe, so no event is lost or doubled.

use super::{
    super::code::{Code, Group, Plan},
    FunctionProbes,
};
use crate::{
    helper::{Scope, close_later},
    patching::Mode,
    process::{Mapping, has_own_seccomp_filter},
};
use anyhow::Result;
use nix::unistd::Pid;
use std::rc::Rc;
use tracing::debug;

/// A move replaces all of a file's links. So after this many moves in a process, or in a file with more uprobes than
/// this, all of the file's probes move at once.
const MAX_SINGLE_MOVES: u32 = 4;
const MAX_RELINKED_PROBES: usize = 256;
/// Without `uprobe_multi`, removing each probe takes milliseconds, for which the job would be stopped. This many are
/// enough for an OpenMP runtime, and they move all at once.
const MAX_SINGLE_PROBES: usize = 128;

impl FunctionProbes<'_> {
    /// The process is going to load the preloaded library. A return probe could not be replaced during a call.
    pub fn expect_library(&mut self, pid: Pid) -> Result<()> {
        self.moves.insert(pid, 0);
        self.forbid_return_probes(pid)
    }

    /// The library is about to be loaded into a running process, which has no probes yet.
    pub fn expect_late_library(&mut self, pid: Pid) -> Result<()> {
        self.patches.borrow_mut().patcher.plan_to_restore(pid);
        self.expect_library(pid)
    }

    /// The late library has not come, so the process keeps its uprobes.
    pub fn give_up_library(&mut self, pid: Pid) {
        self.moves.remove(&pid);
    }

    pub fn has_library(&self, pid: Pid) -> bool {
        self.moves.contains_key(&pid)
    }

    /// Takes the patches out of the processes that had the library loaded while they ran.
    pub fn restore_code(&mut self) {
        for (pid, error) in self.patches.borrow_mut().patcher.restore_all() {
            let warning = format!("process {pid} keeps its patches, which record nothing: {error:#}");
            self.context.session.spool.warn(warning);
        }
    }

    /// The process's uprobes are hit often, and the latest hit was at `address`.
    pub fn move_hot_probe(&mut self, pid: Pid, address: u64) -> Result<()> {
        if !self.can_move(pid) {
            self.watches.set_reports_hot(pid, None, false);
            return Ok(());
        }
        let Some((code, linked)) = self.watches.locate(pid, address, &mut self.files) else { return Ok(()) };
        let uprobes = self.uprobes_in(pid, &code);
        let is_settled =
            self.links.sets_of(pid).iter().any(|set| {
                Rc::ptr_eq(&set.code, &code) && set.is_settled && set.addresses.binary_search(&linked).is_ok()
            });
        if uprobes.contains(&linked) && !is_settled && !code.uprobes_only().contains(&linked) {
            let are_slow = self.context.programs.is_some_and(|programs| programs.are_single);
            let is_single = self.moves[&pid] < MAX_SINGLE_MOVES && uprobes.len() <= MAX_RELINKED_PROBES && !are_slow;
            let mode = if is_single { Mode::Around(linked) } else { Mode::All };
            if !self.move_probes(pid, &code, mode, false)? {
                return Ok(());
            }
        }
        let stays = code.copy.is_some() || self.uprobes_in(pid, &code).contains(&linked);
        self.watches.set_reports_hot(pid, Some(address), !stays);
        Ok(())
    }

    pub(super) fn can_move(&self, pid: Pid) -> bool {
        let patcher = &self.patches.borrow().patcher;
        self.moves.contains_key(&pid) && patcher.has_area(pid, None) && !has_own_seccomp_filter(pid)
    }

    fn uprobes_in(&self, pid: Pid, code: &Rc<Code>) -> Vec<u64> {
        let sets = self.links.sets_of(pid).iter().filter(|set| Rc::ptr_eq(&set.code, code));
        sets.flat_map(|set| set.addresses.iter().copied()).chain(self.watches.uprobes_in(pid, code.module)).collect()
    }

    /// Returns false if the process cannot be stopped just now. `is_loading` leaves a runtime's calls as they are,
    /// since their probes are removed during its start-up.
    pub(super) fn move_probes(&mut self, pid: Pid, code: &Rc<Code>, mode: Mode, is_loading: bool) -> Result<bool> {
        let is_too_slow = self.context.programs.is_some_and(|programs| programs.are_single)
            && self.uprobes_in(pid, code).len() > MAX_SINGLE_PROBES;
        let &[bias] = &Mapping::biases(pid, &code.binary)[..] else { return Ok(true) };
        if is_too_slow || !self.patches.borrow().allows(code) {
            return Ok(true);
        }
        // The other threads need not wait for this.
        code.targets();
        if let Err(error) = self.patches.borrow_mut().patcher.suspend(pid, is_loading) {
            debug!("the probes of process {pid} cannot move now: {error:#}");
            return Ok(false);
        }
        *self.moves.entry(pid).or_default() += 1;
        let outcome = self.replace_links(pid, code, bias, mode, is_loading);
        self.patches.borrow_mut().patcher.resume();
        outcome.map(|()| true)
    }

    fn replace_links(&mut self, pid: Pid, code: &Rc<Code>, bias: u64, mode: Mode, is_loading: bool) -> Result<()> {
        if !self.patches.borrow().patcher.has_patches(pid) {
            self.patch_unwinders(pid)?;
        }
        let is_moved = |its: &Rc<Code>, group| Rc::ptr_eq(its, code) && !(is_loading && group == Group::RuntimeCalls);
        let (returns, mut links) = self.watches.take_returns(pid, code.module);
        let mut addresses: Vec<_> = returns.cookies.keys().copied().collect();
        for set in self.links.sets_of_mut(pid).iter_mut().filter(|set| is_moved(&set.code, set.group)) {
            links.append(&mut set.links);
            addresses.append(&mut set.addresses);
            set.is_settled = mode == Mode::All;
        }
        close_later(links);
        self.patches.borrow().patcher.await_no_breakpoints(pid, addresses.iter().map(|it| it.wrapping_add(bias)));
        self.with_mode(mode, |this| {
            let relinked =
                this.links.relink(|scope, set| scope == Scope::Process(pid) && is_moved(&set.code, set.group));
            relinked.and(this.watches.link_returns(pid, code, returns))
        })
    }

    /// Lets exceptions and backtraces that start in a signal handler pass through trampolines.
    pub(super) fn patch_unwinders(&mut self, pid: Pid) -> Result<()> {
        for code in self.files.mapped_by(pid).iter().filter(|code| code.has(Group::Unwinder)) {
            let patches = &mut *self.patches.borrow_mut();
            let before = std::mem::replace(&mut patches.mode, Mode::All);
            let outcome = patches.take(pid, code, Group::Unwinder, &mut Plan::default(), &[]);
            patches.mode = before;
            outcome?;
        }
        Ok(())
    }
}
