//! Decides which of a process's probes are patches, and takes those out of the plans for its uprobes.

use super::{
    code::{Code, Group, Plan},
    context::FunctionContext,
};
use crate::patching::{Mode, PatchedFile, Patcher, Probe};
use anyhow::Result;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::RefCell, rc::Rc};

/// The links and the watches both place probes.
pub type SharedPatches = Rc<RefCell<Patches>>;

pub struct Patches {
    pub patcher: Patcher,
    /// Applies to the probes that are placed from now on.
    pub mode: Mode,
    /// The modules whose code has not run yet in the process whose request is being handled.
    pub unused: FxHashSet<u32>,
    has_ebpf: bool,
    /// The modules that may have patches in each process. Others need not be read for `Mode::Existing`.
    patched: FxHashMap<Pid, FxHashSet<u32>>,
}

impl Patches {
    pub fn new(context: FunctionContext<'_>) -> SharedPatches {
        let (has_ebpf, (unused, patched)) = (context.has_ebpf(), Default::default());
        let patcher = Patcher::new(context.settings.map(|settings| settings.helper().clone()));
        let mut patches = Self { patcher, mode: Mode::All, unused, has_ebpf, patched };
        patches.reset_mode();
        Rc::new(RefCell::new(patches))
    }

    pub fn reset_mode(&mut self) {
        self.mode = if self.has_ebpf { Mode::Existing } else { Mode::All };
        self.unused.clear();
    }

    /// The uprobes on MPI's functions may come at any time, and would not know of patches.
    pub fn allows(&self, code: &Code) -> bool {
        let has_mpi_uprobes = self.has_ebpf && code.traits.defines_mpi && !code.binary.name().starts_with("libmpi");
        !code.traits.forbids_patches && code.copy.is_none() && !has_mpi_uprobes
    }

    pub fn has_patched(&self, pid: Pid, module: u32) -> bool {
        self.patched.get(&pid).is_some_and(|modules| modules.contains(&module))
    }

    /// Patches in what it can of `plan`, and leaves the rest there, also after an error. Removes the hooks of the
    /// `removed` probes.
    pub fn take(&mut self, pid: Pid, code: &Code, group: Group, plan: &mut Plan, removed: &[Probe]) -> Result<()> {
        let has_nothing_to_do = self.mode == Mode::Existing && self.has_ebpf && !self.has_patched(pid, code.module);
        if has_nothing_to_do || !self.allows(code) || !self.patcher.has_area(pid, None) {
            return Ok(());
        }
        let reserved = if self.has_ebpf { code.uprobes_only() } else { &[] };
        let file = PatchedFile { binary: &code.binary, targets: code.targets(), reserved, expected: code.expected() };
        let mode = if self.unused.contains(&code.module) { Mode::Unused } else { self.mode };
        let mut taken = FxHashSet::default();
        let outcome = self.patcher.change(pid, &file, [&code.probes_in(group, plan), removed], mode, &mut taken);
        if !taken.is_empty() {
            self.patched.entry(pid).or_default().insert(code.module);
            code.remove_from(plan, &taken);
        }
        outcome
    }

    /// The process has unloaded the module, and its patches with it.
    pub fn unload(&mut self, pid: Pid, module: u32) {
        self.patched.entry(pid).and_modify(|modules| _ = modules.remove(&module));
    }

    pub fn inherit(&mut self, parent: Pid, child: Pid) {
        self.patcher.inherit(parent, child);
        self.patched.extend(self.patched.get(&parent).cloned().map(|modules| (child, modules)));
    }

    pub fn forget(&mut self, pid: Pid) {
        self.patcher.forget(pid);
        self.patched.remove(&pid);
    }
}
