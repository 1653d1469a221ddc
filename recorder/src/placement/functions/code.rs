//! A file of the job, with the probe sites that have been found in it.

use super::{
    hooks::{self, Hook},
    traits::FileTraits,
};
use crate::{
    helper::Site,
    sites::{FileProbes, PARALLEL_REGION, ProbedFunction, Registry, Sites},
};
use rtrace_binary::{Names, arch::ProbePoint, elf::Binary};
use rtrace_probes::layout::{Ends, Mark};
use rtrace_spool::Role;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::RefCell, fs::File};

/// A group of a file's probes that is placed and removed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Functions,
    /// An index into `FileProbes::sets`.
    Set(usize),
    Runtime,
    /// The probes on a language's function calls, which are removed while its runtime starts up.
    RuntimeCalls,
    /// The outlined function of an OpenMP region, by its link-time address.
    Team(u64),
    Unwinding,
    Joins,
}

/// The sites of a group, by the kind of link that they need.
#[derive(Default)]
pub struct Plan {
    pub sites: Sites,
    /// The sites that get return probes.
    pub returns: Sites,
    /// The sites for the BPF program for runtimes.
    pub runtime: Vec<Site>,
}

pub struct Code {
    pub binary: Binary,
    /// The shared copy that gets the probes instead of the original file.
    pub copy: Option<File>,
    pub module: u32,
    pub traits: FileTraits,
    pub probes: FileProbes,
    hooks: Vec<(Hook, u64)>,
    /// The outlined functions found so far, by link-time address.
    teams: RefCell<FxHashMap<u64, Sites>>,
}

impl Code {
    pub fn new(binary: Binary, module: u32, traits: FileTraits, probes: FileProbes, hooks: Vec<(Hook, u64)>) -> Self {
        Self { binary, copy: None, module, traits, probes, hooks, teams: RefCell::default() }
    }

    pub fn copied_to(self, copy: File) -> Self {
        Self { copy: Some(copy), ..self }
    }

    pub fn file(&self) -> &File {
        self.copy.as_ref().unwrap_or(&self.binary.file)
    }

    pub fn has(&self, group: Group) -> bool {
        match group {
            Group::Functions => !self.probes.functions.is_empty(),
            Group::Set(nth) => nth < self.probes.sets.len(),
            Group::Runtime => !self.probes.runtime.sites.is_empty(),
            Group::RuntimeCalls => !self.probes.runtime.calls.is_empty(),
            Group::Team(address) => self.teams.borrow().contains_key(&address),
            Group::Unwinding => self.hooks.iter().any(|&(hook, _)| hook != Hook::Join),
            Group::Joins => self.hooks.iter().any(|&(hook, _)| hook == Hook::Join),
        }
    }

    /// The groups whose links a shared copy can have for all processes, in the order in which to link them. The newest
    /// link runs first, and a function must begin before an annotation on its first instruction.
    pub fn shareable_groups(&self) -> impl Iterator<Item = Group> {
        (0..self.probes.sets.len()).map(Group::Set).chain([Group::Functions]).filter(|&group| self.has(group))
    }

    /// Whether the user expects the group's events, and so must be warned if its probes go in late.
    pub fn is_requested(&self, group: Group) -> bool {
        match group {
            Group::Set(nth) => self.probes.sets[nth].is_requested,
            _ => matches!(group, Group::Functions | Group::Runtime),
        }
    }

    pub fn function_ids(&self) -> impl Iterator<Item = u32> {
        self.probes.functions.iter().map(|function| function.id)
    }

    /// Finds the sites of the outlined function at `address`. Returns whether it can be probed.
    pub fn add_team(&self, address: u64, registry: &mut Registry<'_>) -> bool {
        if !self.has(Group::Team(address)) {
            // The merge replaces the symbol with the file and the line, if they are known.
            let symbol = self.binary.with_symbols(|symbols| {
                symbols.functions().find(|symbol| symbol.address == address).map(|symbol| Names::of(symbol.name, false))
            });
            let symbol = symbol.map_or_else(|| format!("{}+{address:#x}", self.binary.name()), |names| names.symbol);
            let names = Names { shown: PARALLEL_REGION.into(), symbol, ..Names::default() };
            let (id, mut sites) = (registry.add_at(&names, Role::Parallel, self.module, address), Sites::default());
            registry.flush();
            self.binary.with(|image| sites.add_until_return_address(image, address, id));
            self.teams.borrow_mut().insert(address, sites);
        }
        self.teams.borrow().get(&address).is_some_and(|sites| !sites.cookies.is_empty())
    }

    /// `dropped` has the functions that `--budget` has stopped tracing.
    pub fn plan(&self, group: Group, allows_returns: bool, dropped: &FxHashSet<u32>) -> Plan {
        let FileProbes { functions, sets, runtime, .. } = &self.probes;
        let sites = match group {
            Group::Functions => {
                let kept: Vec<_> = functions.iter().filter(|function| !dropped.contains(&function.id)).collect();
                return Plan::of(&kept, allows_returns);
            }
            Group::Runtime => return Plan { runtime: runtime.sites.clone(), ..Plan::default() },
            Group::RuntimeCalls => return Plan { runtime: runtime.calls.clone(), ..Plan::default() },
            Group::Set(nth) => sets[nth].sites.clone(),
            Group::Team(address) => self.teams.borrow().get(&address).cloned().unwrap_or_default(),
            Group::Unwinding => self.binary.with(|image| hooks::unwind_sites(image, &self.hooks)),
            Group::Joins => self.binary.with(|image| hooks::join_sites(image, &self.hooks)),
        };
        Plan { sites, ..Plan::default() }
    }
}

impl Plan {
    pub fn of(functions: &[&ProbedFunction], allows_returns: bool) -> Self {
        let (mut plan, all) = (Self::default(), functions.iter().map(|function| function.address).collect());
        for ProbedFunction { id, method, .. } in functions {
            if let Some(entrance) = method.by_return.filter(|_| allows_returns) {
                plan.sites.begin_function(*id, entrance, method);
                plan.returns.end(ProbePoint { is_stepped: false, ..entrance.point }, Ends::RETURNED);
            } else {
                plan.sites.begin_function(*id, method.entrance, method).flags |=
                    if method.steps_out() { Mark::STEPS_OUT } else { 0 };
                plan.sites.end_function(method, &all);
            }
        }
        plan
    }
}
