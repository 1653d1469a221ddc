//! A file of the job, with the probe sites that have been found in it.

use super::{
    hooks::{self, Hook},
    traits::FileTraits,
};
use crate::{
    helper::Site,
    patching::Probe,
    sites::{FileProbes, PARALLEL_REGION, ProbedFunction, Registry, Sites, TASK_REGION},
};
use rtrace_binary::{
    Names,
    code::{ProbePoint, Targets, code_start},
    elf::{Binary, Image},
};
use rtrace_probes::layout::{Ends, Mark, Program};
use rtrace_spool::Role;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeSet,
    fs::File,
};

/// A group of a file's probes that is placed and removed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Functions,
    /// An index into `FileProbes::sets`.
    Set(usize),
    Runtime,
    /// The probes on a language's function calls, which are removed while its runtime starts up.
    RuntimeCalls,
    /// The outlined function of an OpenMP region or task, by its link-time address.
    Outlined(u64),
    Unwinding,
    Joins,
    /// The return addresses of tail calls, which `Watches` places.
    Returns,
    /// The hook that lets the job's unwinder pass through trampolines. It is never a uprobe.
    Unwinder,
}

impl Group {
    fn number(self) -> u32 {
        match self {
            Self::Functions => 0,
            Self::Runtime => 1,
            Self::RuntimeCalls => 2,
            Self::Outlined(_) => 3,
            Self::Unwinding => 4,
            Self::Joins => 5,
            Self::Returns => 6,
            Self::Unwinder => 7,
            Self::Set(nth) => 8 + nth as u32,
        }
    }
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
    outlined: RefCell<FxHashMap<u64, Sites>>,
    targets: OnceCell<Targets>,
    uprobes_only: OnceCell<Vec<u64>>,
    expected: OnceCell<Vec<u64>>,
}

impl Code {
    pub fn new(binary: Binary, module: u32, traits: FileTraits, probes: FileProbes, hooks: Vec<(Hook, u64)>) -> Self {
        let (outlined, targets, uprobes_only, expected) = Default::default();
        Self { binary, copy: None, module, traits, probes, hooks, outlined, targets, uprobes_only, expected }
    }

    /// Reads the whole file the first time.
    pub fn targets(&self) -> &Targets {
        self.targets.get_or_init(|| self.binary.with(Targets::of))
    }

    /// The addresses of the probes that must stay uprobes. The recorder learns of a runtime's start-up only from those.
    pub fn uprobes_only(&self) -> &[u64] {
        let stays = |probe: &Probe| !probe.can_be_patch() || probe.is_on_start_up();
        self.uprobes_only.get_or_init(|| {
            let probes = [Group::Runtime, Group::Joins].map(|group| self.probes_in(group, &self.full_plan(group)));
            probes.into_iter().flatten().filter(stays).map(|probe| probe.address).collect()
        })
    }

    /// The addresses of the probes on functions and annotations, sorted.
    pub fn expected(&self) -> &[u64] {
        self.expected.get_or_init(|| {
            let all = self.shareable_groups().flat_map(|group| self.full_plan(group).sites.cookies.into_keys());
            Vec::from_iter(all.collect::<BTreeSet<_>>())
        })
    }

    /// A generous count of the probes that may become patches.
    pub fn probe_count(&self) -> usize {
        let FileProbes { functions, sets, runtime, .. } = &self.probes;
        let sites = functions.iter().map(|function| 1 + function.method.exits.len());
        sites.chain(sets.iter().map(|set| set.sites.cookies.len())).sum::<usize>() + runtime.calls.len()
    }

    pub fn probes_in(&self, group: Group, plan: &Plan) -> Vec<Probe> {
        let probe =
            |address, cookie, program| Probe { address, cookie, program, group: group.number(), semaphore: None };
        let sites = plan.sites.cookies.iter().map(|(&address, &cookie)| Probe {
            semaphore: plan.sites.semaphores.get(&address).copied(),
            ..probe(address, zerocopy::transmute!(cookie), Program::SITE)
        });
        self.binary.with(|image| {
            let address = |site: &Site| image.code_address(site.file_offset);
            let runtime = plan.runtime.iter().filter_map(|it| Some(probe(address(it)?, it.cookie, Program::RUNTIME)));
            let finders = self.hooks.iter().filter(|&&(hook, _)| group == Group::Unwinder && hook == Hook::FindTable);
            let finders = finders.map(|&(_, address)| probe(code_start(image, address), 0, Program::UNWINDER));
            sites.chain(runtime).chain(finders).collect()
        })
    }

    /// Takes these probes out of a plan.
    pub fn remove_from(&self, plan: &mut Plan, probes: &FxHashSet<Probe>) {
        let addresses: FxHashSet<_> = probes.iter().map(|probe| probe.address).collect();
        plan.sites.cookies.retain(|address, _| !addresses.contains(address));
        let is_kept = |image: &Image<'_>, site: &Site| {
            image.code_address(site.file_offset).is_none_or(|address| !addresses.contains(&address))
        };
        self.binary.with(|image| plan.runtime.retain(|site| is_kept(image, site)));
    }

    /// The plan with all functions, and without return probes.
    pub fn full_plan(&self, group: Group) -> Plan {
        self.plan(group, false, &FxHashSet::default())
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
            Group::Outlined(address) => self.outlined.borrow().contains_key(&address),
            Group::Unwinding => self.hooks.iter().any(|&(hook, _)| !matches!(hook, Hook::Join | Hook::FindTable)),
            Group::Unwinder => self.hooks.iter().any(|&(hook, _)| hook == Hook::FindTable),
            Group::Returns => false,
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
    pub fn add_outlined(&self, address: u64, role: Role, registry: &mut Registry<'_>) -> bool {
        if !self.has(Group::Outlined(address)) {
            // The merge replaces the symbol with the file and the line, if they are known.
            let symbol = self.binary.with_symbols(|symbols| {
                symbols.functions().find(|symbol| symbol.address == address).map(|symbol| Names::of(symbol.name, false))
            });
            let symbol = symbol.map_or_else(|| format!("{}+{address:#x}", self.binary.name()), |names| names.symbol);
            let names = Names {
                shown: if role == Role::Task { TASK_REGION } else { PARALLEL_REGION }.into(),
                symbol,
                ..Names::default()
            };
            let (id, mut sites) = (registry.add_at(&names, role, self.module, address), Sites::default());
            registry.flush();
            self.binary.with(|image| sites.add_openmp_region(image, address, id, role));
            self.outlined.borrow_mut().insert(address, sites);
        }
        self.outlined.borrow().get(&address).is_some_and(|sites| !sites.cookies.is_empty())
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
            Group::Outlined(address) => self.outlined.borrow().get(&address).cloned().unwrap_or_default(),
            Group::Unwinding => self.binary.with(|image| hooks::unwind_sites(image, &self.hooks)),
            Group::Joins => self.binary.with(|image| hooks::join_sites(image, &self.hooks)),
            Group::Returns | Group::Unwinder => Sites::default(),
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
