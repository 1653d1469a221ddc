//! A file of the job, and all that can be probed in it besides MPI's calls.

use super::{
    hooks::{self, Hook},
    register::Register,
    sites::{Plan, Probed, Sites},
};
use crate::{
    runtimes::{self, Probes},
    select::{Chooser, Names, Origin},
};
use anyhow::Result;
use rtrace_binary::{
    arch::Unfit,
    elf::{Binary, Image},
};
use rtrace_spool::Role;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::RefCell, collections::BTreeMap, fs::File};

const LISTED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Functions,
    Annotations,
    OpenMp,
    Runtime,
    /// Those of a runtime's probes that would only slow down its start-up.
    RuntimeCalls,
    /// What the threads of an OpenMP team run, by its address.
    Team(u64),
    Escapes,
    Joins,
}

#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub calls_mpi: bool,
    pub is_binding: bool,
    /// Its signal handlers may unwind or switch the stack of whatever they interrupt.
    pub hijacks_signals: bool,
}

impl Traits {
    fn of(image: &Image<'_>, origin: Origin) -> Self {
        let (mut traits, mut handles, mut leaves) = (Self::default(), false, false);
        let own = (!image.is_shared_library()).then(|| image.functions().map(|symbol| symbol.name));
        for name in image.imports().chain(own.into_iter().flatten()) {
            traits.calls_mpi |= ["MPI_", "PMPI_", "mpi_", "pmpi_"].iter().any(|start| name.starts_with(start));
            handles |= name.ends_with("sigaction") || name.ends_with("signal") && !name.contains("cond");
            leaves |= name.starts_with("_Unwind_") || name.ends_with("context");
            leaves |= matches!(name, "__cxa_throw" | "pthread_exit" | "backtrace");
            traits.hijacks_signals |= name == "pthread_setcanceltype";
        }
        traits.is_binding = image.definitions().any(|symbol| symbol.is_function && symbol.name.starts_with("pmpi_"));
        // A runtime's handlers end the process, or call nothing of the program's.
        traits.hijacks_signals = (traits.hijacks_signals || handles && leaves) && origin < Origin::Runtime;
        traits
    }
}

pub struct Code {
    pub binary: Binary,
    /// It has the probes, in place of the file itself.
    pub copy: Option<File>,
    pub module: u32,
    pub traits: Traits,
    functions: Vec<Probed>,
    annotations: Sites,
    open_mp: Sites,
    runtime: Probes,
    hooks: Vec<(Hook, u64)>,
    teams: RefCell<FxHashMap<u64, Sites>>,
}

impl Code {
    /// `None` for a file that has nothing of interest, unless it `is_wanted` anyway.
    pub fn study(
        mut binary: Binary,
        is_wanted: bool,
        chooser: &mut Chooser<'_>,
        register: &mut Register<'_>,
    ) -> Result<Option<Self>> {
        let mut choices = vec![];
        if chooser.is_interested(&mut binary) {
            binary.add_debug_file(&chooser.selection.debug_files);
            choices = chooser.choose(&binary, false);
        }
        let traits = binary.with(|image| Traits::of(image, Origin::of(&binary.path)));
        let (mut hooks, mut found) = (vec![], None);
        binary.with_symbols(|symbols| {
            for symbol in symbols.functions() {
                hooks.extend(Hook::of(symbol.name).map(|hook| (hook, symbol.address)));
                found = found.or_else(|| runtimes::recognise(symbol.name, chooser.selection));
            }
        });
        let found = found.filter(|runtime| !chooser.excludes_name(runtime.name(), &binary.path));
        let runtime = found.and_then(|runtime| {
            let refuse = |why| {
                register.journal.warn(format!("{} in {} is not traced: {why:#}", runtime.name(), binary.path.display()))
            };
            runtime.probes(&binary).map_err(refuse).ok()
        });
        let annotations = hooks::annotations(&binary, chooser, register);
        let is_plain = choices.is_empty() && hooks.is_empty() && annotations.cookies.is_empty() && runtime.is_none();
        if is_plain && !(is_wanted || traits.calls_mpi || traits.is_binding || traits.hijacks_signals) {
            return Ok(None);
        }

        let (module, mut functions, mut skipped) =
            (register.add_module(&binary)?, vec![], BTreeMap::<_, Vec<_>>::new());
        for choice in choices {
            match choice.method {
                Ok(method) => {
                    let id = register.add_at(&choice.names, Role::Function, module, choice.address);
                    functions.push(Probed { id, address: choice.address, method });
                }
                Err(why) => skipped.entry(why).or_default().push(choice.names.shown),
            }
        }
        skipped.into_iter().for_each(|(why, names)| register.journal.warn(refusal(&binary, why, &names)));
        let open_mp = hooks::open_mp(&binary, &hooks, chooser, register);
        register.state();
        Ok(Some(Self {
            binary,
            copy: None,
            module,
            traits,
            functions,
            annotations,
            open_mp,
            runtime: runtime.unwrap_or_default(),
            hooks,
            teams: RefCell::default(),
        }))
    }

    pub fn copied_to(self, copy: File) -> Self {
        Self { copy: Some(copy), ..self }
    }

    pub fn file(&self) -> &File {
        self.copy.as_ref().unwrap_or(&self.binary.file)
    }

    pub fn has(&self, purpose: Purpose) -> bool {
        let has_hook = |is_it: fn(&Hook) -> bool| self.hooks.iter().any(|(hook, _)| is_it(hook));
        match purpose {
            Purpose::Functions => !self.functions.is_empty(),
            Purpose::Annotations => !self.annotations.cookies.is_empty(),
            Purpose::OpenMp => !self.open_mp.cookies.is_empty(),
            Purpose::Runtime => !self.runtime.sites.is_empty(),
            Purpose::RuntimeCalls => !self.runtime.calls.is_empty(),
            Purpose::Team(address) => self.teams.borrow().contains_key(&address),
            Purpose::Escapes => has_hook(|hook| matches!(hook, Hook::Unwind(_) | Hook::SetContext | Hook::SwapContext)),
            Purpose::Joins => has_hook(|hook| *hook == Hook::Join),
        }
    }

    pub fn has_switch(&self) -> bool {
        self.runtime.has_switches || hooks::has_switch(&self.annotations)
    }

    pub fn function_ids(&self) -> impl Iterator<Item = u32> {
        self.functions.iter().map(|function| function.id)
    }

    /// Returns whether the function at `address` can be probed.
    pub fn add_team(&self, address: u64, register: &mut Register<'_>) -> bool {
        if !self.has(Purpose::Team(address)) {
            // The merge puts the file and line in place of the symbol, if there are any.
            let symbol = self.binary.with_symbols(|symbols| {
                symbols.functions().find(|symbol| symbol.address == address).map(|symbol| Names::of(symbol.name, false))
            });
            let symbol = symbol.map_or_else(|| format!("{}+{address:#x}", self.binary.name()), |names| names.symbol);
            let names = Names { shown: hooks::PARALLEL.into(), symbol, ..Names::default() };
            let (id, mut sites) = (register.add_at(&names, Role::Parallel, self.module, address), Sites::default());
            register.state();
            self.binary.with(|image| hooks::until_return_address(image, address, id, &mut sites));
            self.teams.borrow_mut().insert(address, sites);
        }
        self.teams.borrow().get(&address).is_some_and(|sites| !sites.cookies.is_empty())
    }

    pub fn plan(&self, purpose: Purpose, allows_returns: bool, dropped: &FxHashSet<u32>) -> Plan {
        let sites = match purpose {
            Purpose::Functions => {
                let kept: Vec<_> = self.functions.iter().filter(|function| !dropped.contains(&function.id)).collect();
                return Plan::of(&kept, allows_returns);
            }
            Purpose::Runtime => return Plan { runtime: self.runtime.sites.clone(), ..Plan::default() },
            Purpose::RuntimeCalls => return Plan { runtime: self.runtime.calls.clone(), ..Plan::default() },
            Purpose::Annotations => self.annotations.clone(),
            Purpose::OpenMp => self.open_mp.clone(),
            Purpose::Team(address) => self.teams.borrow().get(&address).cloned().unwrap_or_default(),
            Purpose::Escapes => self.binary.with(|image| hooks::escapes(image, &self.hooks)),
            Purpose::Joins => self.binary.with(|image| hooks::joins(image, &self.hooks)),
        };
        Plan { sites, ..Plan::default() }
    }
}

fn refusal(binary: &Binary, why: Unfit, names: &[String]) -> String {
    let more = match names.len().saturating_sub(LISTED) {
        0 => String::new(),
        more => format!(" and {more} more, which `rtrace list` shows"),
    };
    format!("skipped in {}, since {why}: {}{more}", binary.name(), names[..names.len().min(LISTED)].join(", "))
}
