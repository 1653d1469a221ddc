//! Puts probes on all but MPI's calls: chosen functions, annotations, OpenMP, joins and runtimes.
//!
//! Each process has links of its own for these, unless it has mapped a private copy, whose links are for all.

mod callers;
mod code;
mod hooks;
mod layers;
mod mappings;
mod register;
mod sites;
mod watches;

pub use callers::binding_frames;
pub use hooks::own_annotation;
pub use mappings::Mapping;

use crate::{
    helper::{Control, Link, Programs, close, close_later},
    journal::{Journal, now},
    namer::{News, Newsdesk},
    select::{Chooser, Selection},
};
use anyhow::Result;
use code::{Code, Purpose};
use layers::Layer;
use nix::unistd::Pid;
use register::Register;
use rtrace_binary::elf::{Binary, FileId, path_of};
use rtrace_daemon::protocol::Setting;
use rtrace_probes::layout::Binding;
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{fs::File, rc::Rc};
use watches::Watches;

/// Owns the links in private copies.
const EVERYONE: Pid = Pid::from_raw(0);
/// The newest link runs first, and a function must begin before an annotation on its first instruction.
const ALWAYS: [Purpose; 3] = [Purpose::Annotations, Purpose::OpenMp, Purpose::Functions];

#[derive(Default)]
struct Process {
    layers: Vec<Layer>,
    /// Something may unwind or switch its stack at any instruction, so no function is safe with a return probe.
    fears_returns: bool,
    /// It has probes that need to know of exceptions, `longjmp` and switches of contexts.
    needs_escapes: bool,
    has_joins: bool,
    has_copy: bool,
    watches: Watches,
    bindings: Vec<Binding>,
}

pub struct Functions<'a> {
    pub chooser: Chooser<'a>,
    programs: &'a Programs,
    register: Register<'a>,
    /// `None` for a file that has nothing of interest.
    files: FxHashMap<FileId, Option<Rc<Code>>>,
    processes: FxHashMap<Pid, Process>,
    /// The modules whose frames the probes know.
    bindings: FxHashSet<u32>,
    dropped: FxHashSet<u32>,
    /// Some process needs escapes. Until then the C library and its like are not looked at twice.
    needs_escapes: bool,
}

impl<'a> Functions<'a> {
    pub fn new(selection: &'a Selection, programs: &'a Programs, journal: &'a Journal, namer: Newsdesk) -> Self {
        let (files, processes, bindings, dropped) = Default::default();
        let (chooser, register) = (Chooser::new(selection), Register::new(journal, namer));
        Self { chooser, programs, register, files, processes, bindings, dropped, needs_escapes: false }
    }

    /// Sees to a file that the process has mapped. Returns whether other processes that map it need that too.
    pub fn cover(&mut self, pid: Pid, file: File, control: &mut Control) -> Result<bool> {
        let Some(code) = self.learn(file, false)? else { return Ok(false) };
        let (is_caller, has_probes) = (
            code.traits.calls_mpi || code.traits.is_binding,
            code.has(Purpose::Runtime) || ALWAYS.iter().any(|&one| code.has(one)),
        );
        let biases = if is_caller || has_probes { Mapping::biases(pid, &code.binary) } else { vec![] };
        if is_caller {
            self.note_caller(pid, &code, &biases, control);
        }
        biases.iter().filter(|_| has_probes).for_each(|&start| self.watch_library(pid, &code, start, control));
        if code.has_switch() {
            control.set(Setting::HasSwitches);
        }
        if code.has(Purpose::Functions) {
            self.follow_escapes(pid, control)?;
        }
        if self.processes.get(&pid).is_some_and(|process| process.needs_escapes) {
            self.heed(pid, &code)?;
        }
        let owner = if code.copy.is_some() { EVERYONE } else { pid };
        self.process(pid).has_copy |= code.copy.is_some();
        if code.copy.is_some() && self.process(pid).fears_returns {
            self.fear_returns(EVERYONE)?;
        }
        ALWAYS.into_iter().try_for_each(|purpose| self.attach(owner, &code, purpose))?;
        [Purpose::Runtime, Purpose::RuntimeCalls]
            .into_iter()
            .try_for_each(|purpose| self.attach(pid, &code, purpose))?;
        let is_heeded = self.needs_escapes && (code.traits.hijacks_signals || code.has(Purpose::Escapes));
        Ok(is_heeded || is_caller || has_probes)
    }

    pub fn has_own_probes_in(&self, file: &File) -> bool {
        let code = file.metadata().ok().and_then(|file| self.files.get(&FileId::from(&file))?.as_ref());
        code.is_some_and(|code| code.copy.is_none() && ALWAYS.iter().any(|&purpose| code.has(purpose)))
    }

    /// The copy gets its links when it is first mapped.
    pub fn share(&mut self, original: File, copy: File) -> Result<()> {
        let id = FileId::from(&copy.metadata()?);
        let code = Code::study(Binary::open(original)?, true, &mut self.chooser, &mut self.register)?;
        self.files.insert(id, code.map(|code| Rc::new(code.copied_to(copy))));
        Ok(())
    }

    pub fn unshare(&mut self, copy: FileId) {
        let Some(code) = self.files.remove(&copy).flatten() else { return };
        let layers = self.process(EVERYONE).layers.extract_if(.., |layer| Rc::ptr_eq(&layer.code, &code));
        close_later(layers.flat_map(|layer| layer.links).collect());
    }

    pub fn has_probes(&self, pid: Pid) -> bool {
        let is_users =
            |layer: &Layer| matches!(layer.purpose, Purpose::Functions | Purpose::Annotations | Purpose::Runtime);
        self.processes.get(&pid).is_some_and(|process| process.layers.iter().any(is_users))
    }

    /// From now on the process reports where exceptions and their like land.
    pub fn follow_escapes(&mut self, pid: Pid, control: &mut Control) -> Result<()> {
        if !std::mem::replace(&mut self.needs_escapes, true) {
            control.set(Setting::UnclearFiles);
        }
        if !std::mem::replace(&mut self.process(pid).needs_escapes, true) {
            self.mapped_code(pid).iter().try_for_each(|code| self.heed(pid, code))?;
        }
        Ok(())
    }

    /// A runtime's start-up makes far more calls than most scripts do, and none of them is shown.
    pub fn follow_start_up(&mut self, pid: Pid, is_over: bool) -> Result<()> {
        let layers = &mut self.process(pid).layers;
        if !is_over {
            close(
                layers
                    .extract_if(.., |layer| layer.purpose == Purpose::RuntimeCalls)
                    .flat_map(|layer| layer.links)
                    .collect(),
            );
            return Ok(());
        }
        let runtimes: Vec<_> =
            layers.iter().filter(|layer| layer.purpose == Purpose::Runtime).map(|layer| layer.code.clone()).collect();
        runtimes.iter().try_for_each(|code| self.attach(pid, code, Purpose::RuntimeCalls))
    }

    /// The process has started a thread.
    pub fn follow_joins(&mut self, pid: Pid) -> Result<()> {
        if !std::mem::replace(&mut self.process(pid).has_joins, true) {
            self.mapped_code(pid).iter().try_for_each(|code| self.attach(pid, code, Purpose::Joins))?;
        }
        Ok(())
    }

    /// Puts probes on the exits of the functions that have return probes, and takes those out.
    pub fn fear_returns(&mut self, pid: Pid) -> Result<()> {
        self.process(pid).fears_returns = true;
        let has_copy = self.process(pid).has_copy;
        self.process(EVERYONE).fears_returns |= has_copy;
        self.renew(|owner, layer| (owner == pid || owner == EVERYONE && has_copy) && layer.has_returns)
    }

    /// Takes these functions' probes out of all processes.
    pub fn drop_functions(&mut self, functions: &[u32]) -> Result<()> {
        let has_one = |code: &Code| code.function_ids().any(|id| functions.contains(&id));
        let known = self.files.values().flatten().flat_map(|code| code.function_ids());
        for function in known.filter(|id| functions.contains(id) && self.dropped.insert(*id)) {
            self.register.journal.state(&Metadata::Dropped { function, time: now() });
        }
        self.renew(|_, layer| layer.purpose == Purpose::Functions && has_one(&layer.code))
    }

    /// Gives a forked child what its parent has.
    pub fn inherit(&mut self, parent: Pid, child: Pid, control: &mut Control) -> Result<()> {
        let Some(parent) = self.processes.get(&parent) else { return Ok(()) };
        let layers: Vec<_> = parent.layers.iter().map(|layer| (layer.code.clone(), layer.purpose)).collect();
        let (bindings, &Process { fears_returns, needs_escapes, has_copy, .. }) = (parent.bindings.clone(), parent);
        let libraries = parent.watches.libraries.clone();
        libraries.keys().for_each(|&start| control.set_watch(child, start, Some(false)));
        control.set_bindings(child, &bindings);
        self.processes
            .insert(child, Process { fears_returns, needs_escapes, has_copy, bindings, ..Process::default() });
        self.process(child).watches.libraries = libraries;
        // The child asks for the others when it needs them.
        let mut lasting = layers.iter().filter(|(_, purpose)| !matches!(purpose, Purpose::Joins | Purpose::Team(_)));
        lasting.try_for_each(|(code, purpose)| self.attach(child, code, *purpose))
    }

    /// For a process that has ended, or has replaced its program.
    pub fn forget(&mut self, pid: Pid, control: &mut Control) {
        if let Some(process) = self.processes.remove(&pid) {
            process
                .watches
                .addresses
                .iter()
                .chain(process.watches.libraries.keys())
                .for_each(|&address| control.set_watch(pid, address, None));
            control.set_bindings(pid, &[]);
            close_later(process.into_links().collect());
        }
    }

    /// Reports the patterns that selected nothing.
    pub fn finish(self) {
        self.chooser.complaints().into_iter().for_each(|text| self.register.journal.warn(text));
    }

    pub fn study(&mut self, file: File) -> Result<()> {
        self.learn(file, false).map(drop)
    }

    pub fn tell_namer(&self, news: News) {
        self.register.namer.tell(news);
    }

    fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    fn heed(&mut self, pid: Pid, code: &Rc<Code>) -> Result<()> {
        if code.traits.hijacks_signals {
            self.fear_returns(pid)?;
        }
        self.attach(pid, code, Purpose::Escapes)
    }

    fn attach(&mut self, pid: Pid, code: &Rc<Code>, purpose: Purpose) -> Result<()> {
        let is_there = |layer: &Layer| Rc::ptr_eq(&layer.code, code) && layer.purpose == purpose;
        if !code.has(purpose) || self.process(pid).layers.iter().any(is_there) {
            return Ok(());
        }
        let plan = code.plan(purpose, !self.process(pid).fears_returns, &self.dropped);
        let mut layer = Layer::new(code.clone(), purpose);
        let outcome = layer.attach(self.programs, pid, &plan, &mut vec![]);
        self.process(pid).layers.push(layer);
        outcome
    }

    /// Replaces some layers' links. The old ones are out when it returns.
    fn renew(&mut self, is_stale: impl Fn(Pid, &Layer) -> bool) -> Result<()> {
        let (mut retired, mut outcome) = (vec![], Ok(()));
        for (&pid, process) in &mut self.processes {
            for layer in process.layers.iter_mut().filter(|layer| is_stale(pid, layer)) {
                let plan = layer.code.plan(layer.purpose, !process.fears_returns, &self.dropped);
                outcome = outcome.and(layer.attach(self.programs, pid, &plan, &mut retired));
            }
        }
        close(retired);
        outcome
    }

    fn mapped_code(&mut self, pid: Pid) -> Vec<Rc<Code>> {
        let files = Mapping::all(pid).into_iter().filter_map(|mapping| mapping.open(pid));
        files.filter_map(|file| self.learn(file, false).ok()?).collect()
    }

    /// Looks at each file once, and once more if one of no interest `is_wanted` after all.
    fn learn(&mut self, file: File, is_wanted: bool) -> Result<Option<Rc<Code>>> {
        let id = FileId::from(&file.metadata()?);
        if let Some(known) = self.files.get(&id).filter(|known| known.is_some() || !is_wanted) {
            return Ok(known.clone());
        }
        self.files.insert(id, None);
        self.chooser.note_file(&path_of(&file)?);
        let Ok(binary) = Binary::open(file) else { return Ok(None) };
        let code = Code::study(binary, is_wanted, &mut self.chooser, &mut self.register)?.map(Rc::new);
        self.files.insert(id, code.clone());
        Ok(code)
    }
}

impl Process {
    fn into_links(self) -> impl Iterator<Item = Link> {
        self.layers.into_iter().flat_map(|layer| layer.links).chain(self.watches.into_links())
    }
}
