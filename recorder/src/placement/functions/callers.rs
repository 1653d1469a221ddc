//! Keeps the probes informed of where each process has mapped MPI's Fortran bindings, so that they can unwind to the
//! real call site.

use super::code::Code;
use crate::{
    context::SessionContext,
    helper::ProbeSettings,
    mpi::{announce_caller, binding_frames},
};
use nix::unistd::Pid;
use rtrace_probes::layout::Binding;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A key of the probes' map of binding frames has the module's id in the bits above the address.
const MODULE_SHIFT: u32 = 40;

pub struct Callers<'a> {
    session: SessionContext<'a>,
    settings: &'a ProbeSettings,
    /// The modules whose binding frames the probes have been given.
    described: FxHashSet<u32>,
    bindings: FxHashMap<Pid, Vec<Binding>>,
}

impl<'a> Callers<'a> {
    pub fn new(session: SessionContext<'a>, settings: &'a ProbeSettings) -> Self {
        Self { session, settings, described: FxHashSet::default(), bindings: FxHashMap::default() }
    }

    /// The process has mapped a file that calls MPI or is a binding, with this load bias.
    pub fn add(&mut self, pid: Pid, code: &Code, bias: u64) {
        let Range { start, end } = announce_caller(self.session, pid, &code.binary, code.module, bias);
        if !code.traits.is_binding {
            return;
        }
        let (settings, first_key) = (self.settings, u64::from(code.module) << MODULE_SHIFT);
        if self.described.insert(code.module) {
            let frames = code.binary.with(binding_frames);
            settings.set_binding_frames(frames.into_iter().map(|(address, frame)| (first_key + address, frame)));
        }
        let bindings = self.bindings.entry(pid).or_default();
        bindings.retain(|known| known.start != start);
        bindings.push(Binding { start, end, to_key: first_key.wrapping_sub(bias) });
        settings.set_bindings(pid, bindings);
    }

    pub fn inherit(&mut self, parent: Pid, child: Pid) {
        if let Some(bindings) = self.bindings.get(&parent).cloned() {
            self.settings.set_bindings(child, &bindings);
            self.bindings.insert(child, bindings);
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        if self.bindings.remove(&pid).is_some() {
            self.settings.set_bindings(pid, &[]);
        }
    }
}
