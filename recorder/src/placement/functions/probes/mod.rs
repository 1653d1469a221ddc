//! Decides which groups of probes a process needs, as it maps files, starts threads and sends notices.

mod moves;
mod reloads;
mod requests;

use super::{
    callers::Callers,
    code::{Code, Group},
    context::FunctionContext,
    files::CodeFiles,
    links::FunctionLinks,
    patches::{Patches, SharedPatches},
    watches::Watches,
};
use crate::{
    clock::now,
    helper::{Scope, close, close_later},
    options::Probes,
    patching::Mode,
    process::Mapping,
};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rtrace_binary::elf::FileId;
use rtrace_daemon::protocol::Setting;
use rtrace_spool::{Metadata, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{fs::File, rc::Rc};
use tracing::info;

pub struct FunctionProbes<'a> {
    context: FunctionContext<'a>,
    files: CodeFiles<'a>,
    links: FunctionLinks<'a>,
    watches: Watches<'a>,
    /// `None` without eBPF.
    callers: Option<Callers<'a>>,
    patches: SharedPatches,
    /// How often each process that has the preloaded library has had probes moved into it.
    moves: FxHashMap<Pid, u32>,
    /// The libraries that processes have unloaded, and whose links they keep in case they load them again.
    unloaded: Vec<(Pid, Rc<Code>)>,
    /// The inodes whose mappings in a process may have the breakpoints of an overwritten file.
    needs_repair: FxHashSet<(Pid, u64)>,
    /// The processes with probes on functions, which must see exceptions, `longjmp` and context switches.
    sees_unwinding: FxHashSet<Pid>,
    /// Some process has been in that set. Until then, mapping the C library or the unwinder needs no ptrace stop.
    any_sees_unwinding: bool,
    /// The processes that have probes on `pthread_join`.
    sees_joins: FxHashSet<Pid>,
}

impl<'a> FunctionProbes<'a> {
    pub fn new(context: FunctionContext<'a>) -> Self {
        if context.session.options.moves_probes() {
            context.set(Setting::MovesProbes);
        }
        let patches = Patches::new(context);
        Self {
            context,
            files: CodeFiles::new(context),
            links: FunctionLinks::new(context, patches.clone()),
            watches: Watches::new(context, patches.clone()),
            callers: context.settings.map(|settings| Callers::new(context.session, settings)),
            patches,
            moves: FxHashMap::default(),
            unloaded: vec![],
            needs_repair: FxHashSet::default(),
            sees_unwinding: FxHashSet::default(),
            any_sees_unwinding: false,
            sees_joins: FxHashSet::default(),
        }
    }

    /// Puts in the probes for a file that the process has mapped. Returns whether other processes that map the file
    /// need a ptrace stop too.
    pub fn place(&mut self, pid: Pid, file: File) -> Result<bool> {
        let must_stop = self.handle_reload(pid, &file)?;
        let code = self.files.get(file, false)?;
        code.map_or(Ok(false), |code| self.place_code(pid, &code)).map(|needs_stop| needs_stop || must_stop)
    }

    fn place_code(&mut self, pid: Pid, code: &Rc<Code>) -> Result<bool> {
        self.patches.borrow_mut().patcher.switches_in_handlers |= code.traits.switches_in_handlers;
        let (is_caller, has_probes) = (code.traits.calls_mpi || code.traits.is_binding, !code.probes.is_empty());
        let biases = if self.context.has_ebpf() && (is_caller || has_probes) {
            Mapping::biases(pid, &code.binary)
        } else {
            vec![]
        };
        for bias in biases {
            if let Some(callers) = self.callers.as_mut().filter(|_| is_caller) {
                callers.add(pid, code, bias);
            }
            if has_probes {
                self.watches.watch_library(pid, code, bias);
            }
        }
        if code.probes.has_switches {
            self.context.set(Setting::HasSwitches);
        }
        if code.has(Group::Functions) {
            self.probe_unwinding(pid)?;
        }
        if self.sees_unwinding.contains(&pid) {
            self.probe_unwinding_in(pid, code)?;
        }
        let mut scope = Scope::Process(pid);
        if code.copy.is_some() {
            self.links.add_copy_user(pid)?;
            scope = Scope::Everyone;
        }
        code.shareable_groups().try_for_each(|group| self.links.link(scope, code, group))?;
        for group in [Group::Runtime, Group::RuntimeCalls] {
            self.links.link(Scope::Process(pid), code, group)?;
        }
        let affects_unwinding = code.traits.unwinds_in_handlers || code.has(Group::Unwinding);
        Ok(is_caller || has_probes || self.any_sees_unwinding && affects_unwinding)
    }

    /// Scans a file without placing its probes.
    pub fn analyse(&mut self, file: File) -> Result<()> {
        self.files.get(file, false).map(drop)
    }

    /// Whether the process gets links in the file that a shared copy would save. A copy could not be patched.
    pub fn needs_own_links_in(&self, pid: Pid, file: FileId) -> bool {
        let has_links = |code: &Code| code.copy.is_none() && code.shareable_groups().next().is_some();
        !self.moves.contains_key(&pid) && self.files.known(file).is_some_and(has_links)
    }

    pub fn has_requested_probes(&self, pid: Pid) -> bool {
        self.links.sets_of(pid).iter().any(|set| set.code.is_requested(set.group))
    }

    /// The copy gets its links when it is first mapped.
    pub fn add_copy(&mut self, original: File, copy: File) -> Result<()> {
        self.files.add_copy(original, copy)
    }

    pub fn remove_copy(&mut self, copy: FileId) {
        if let Some(code) = self.files.remove_copy(copy) {
            close_later(self.links.remove(Scope::Everyone, |set| Rc::ptr_eq(&set.code, &code)));
        }
    }

    /// Removes the probes on a language's calls. Its start-up makes far more calls than most scripts do, and none of
    /// them is shown.
    pub fn begin_runtime_start_up(&mut self, pid: Pid) {
        close(self.links.remove(Scope::Process(pid), |set| set.group == Group::RuntimeCalls));
    }

    pub fn end_runtime_start_up(&mut self, pid: Pid) -> Result<()> {
        let runtimes = self.links.sets_of(pid).iter().filter(|set| set.group == Group::Runtime);
        let runtimes: Vec<_> = runtimes.map(|set| set.code.clone()).collect();
        let mode = if self.context.session.options.probes == Probes::Fast { Mode::All } else { Mode::Existing };
        self.with_mode(mode, |this| {
            runtimes.iter().try_for_each(|code| this.links.link(Scope::Process(pid), code, Group::RuntimeCalls))
        })
    }

    fn with_mode<T>(&mut self, mode: Mode, work: impl FnOnce(&mut Self) -> T) -> T {
        self.patches.borrow_mut().mode = mode;
        let outcome = work(self);
        self.patches.borrow_mut().reset_mode();
        outcome
    }

    /// For a process that has started a thread.
    pub fn probe_joins(&mut self, pid: Pid) -> Result<()> {
        if self.sees_joins.insert(pid) {
            for code in self.files.mapped_by(pid) {
                self.links.link(Scope::Process(pid), &code, Group::Joins)?;
            }
        }
        Ok(())
    }

    /// Replaces the process's return probes with probes on the functions' exits, now and in later files.
    pub fn forbid_return_probes(&mut self, pid: Pid) -> Result<()> {
        self.links.forbid_return_probes(Scope::Process(pid))
    }

    /// Removes these functions' probes from all processes.
    pub fn drop_functions(&mut self, functions: &[u32]) -> Result<()> {
        info!("dropping {} functions to stay within the budget", functions.len());
        for function in self.files.function_ids().filter(|id| functions.contains(id) && self.links.mark_dropped(*id)) {
            self.context.session.spool.write_metadata(&Metadata::Dropped { function, time: now() });
        }
        let has_one = |code: &Code| code.function_ids().any(|id| functions.contains(&id));
        self.links.relink(|_, set| set.group == Group::Functions && has_one(&set.code))
    }

    /// A tail call is going to return to `address`.
    pub fn watch_return(&mut self, pid: Pid, address: u64) {
        self.watches.watch_return(pid, address, &mut self.files);
    }

    pub fn unwatch_return(&mut self, pid: Pid, address: u64) -> Result<()> {
        self.watches.unwatch_return(pid, address, &mut self.files)
    }

    /// An OpenMP team or task is going to run the outlined function at `address`.
    pub fn probe_outlined(&mut self, pid: Pid, address: u64, role: Role) -> Result<()> {
        if !self.watches.watch_outlined(pid, address) {
            return Ok(());
        }
        let found = self.watches.locate(pid, address, &mut self.files);
        let found = found.filter(|(code, linked)| code.add_outlined(*linked, role, &mut self.files.registry));
        let (code, linked) = found.context("the code of an OpenMP region cannot be probed")?;
        self.watches.watch_library(pid, &code, address.wrapping_sub(linked));
        self.links.link(Scope::Process(pid), &code, Group::Outlined(linked))
    }

    /// Gives a forked child the probes that its parent has.
    pub fn inherit(&mut self, parent: Pid, child: Pid) -> Result<()> {
        self.watches.inherit(parent, child);
        self.callers.iter_mut().for_each(|callers| callers.inherit(parent, child));
        self.patches.borrow_mut().inherit(parent, child);
        self.moves.extend(self.moves.get(&parent).map(|&moves| (child, moves)));
        let unloaded = self.unloaded.iter().filter(|(owner, _)| *owner == parent);
        self.unloaded.extend(unloaded.map(|(_, code)| (child, code.clone())).collect::<Vec<_>>());
        if self.sees_unwinding.contains(&parent) {
            self.sees_unwinding.insert(child);
        }
        self.links.inherit(parent, child)
    }

    /// For a process that has ended or has called `exec`.
    pub fn forget(&mut self, pid: Pid) {
        self.sees_unwinding.remove(&pid);
        self.sees_joins.remove(&pid);
        self.callers.iter_mut().for_each(|callers| callers.forget(pid));
        self.patches.borrow_mut().forget(pid);
        self.moves.remove(&pid);
        self.unloaded.retain(|(owner, _)| *owner != pid);
        self.needs_repair.retain(|(owner, _)| *owner != pid);
        close_later(self.links.forget(pid).into_iter().chain(self.watches.forget(pid)).collect());
    }

    /// Makes the process report where exceptions, `longjmp` and context switches land.
    fn probe_unwinding(&mut self, pid: Pid) -> Result<()> {
        if !std::mem::replace(&mut self.any_sees_unwinding, true) {
            // Files that needed no ptrace stop so far, such as the C library, may need one from now on.
            self.context.set(Setting::WatchAllMappings);
        }
        if self.sees_unwinding.insert(pid) {
            self.files.mapped_by(pid).iter().try_for_each(|code| self.probe_unwinding_in(pid, code))?;
        }
        Ok(())
    }

    fn probe_unwinding_in(&mut self, pid: Pid, code: &Rc<Code>) -> Result<()> {
        if code.traits.unwinds_in_handlers {
            self.forbid_return_probes(pid)?;
        }
        self.links.link(Scope::Process(pid), code, Group::Unwinding)
    }
}
