//! One spool's metadata about the program's own code: function names, source lines and call sites.

use rtrace_spool::{Function, Metadata, Metric, Role, Source};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Functions {
    functions: FxHashMap<u32, Function>,
    unnamed: Function,
    pub sources: FxHashMap<u32, Source>,
    /// The time at which `--budget` removed a function's probes.
    pub dropped: FxHashMap<u32, u64>,
    /// Return addresses that have no probe.
    pub unwatched: FxHashSet<u64>,
    /// The label of each place from which MPI is called: the function, with its file and line.
    pub call_sites: Vec<String>,
    /// The index in `call_sites`, by module and link-time address.
    pub call_site_at: FxHashMap<(u32, u64), usize>,
    pub max_depth: u32,
    pub metrics: Vec<Metric>,
}

impl Functions {
    pub fn new(metadata: &[Metadata]) -> Self {
        let (functions, sources, dropped, unwatched, call_sites, call_site_at, metrics) = Default::default();
        let unnamed = Function { name: "unknown function".into(), symbol: String::new(), role: Role::Function };
        let max_depth = u32::MAX;
        let mut all =
            Self { functions, unnamed, sources, dropped, unwatched, call_sites, call_site_at, max_depth, metrics };
        for entry in metadata {
            match entry {
                Metadata::Functions { first, functions } => {
                    all.functions.extend((*first..=u32::MAX).zip(functions.clone()))
                }
                Metadata::Defined { function, source } => _ = all.sources.insert(*function, source.clone()),
                Metadata::Dropped { function, time } => _ = all.dropped.insert(*function, *time),
                Metadata::Unwatched { address } => _ = all.unwatched.insert(*address),
                Metadata::CallSite { module, address, function, source } => {
                    all.call_site_at.insert((*module, *address), all.call_sites.len());
                    let place = source.as_ref().map(|Source { file, line }| format!(", {file}:{line}"));
                    all.call_sites.push(function.clone() + &place.unwrap_or_default());
                }
                Metadata::Options { max_depth, metrics, .. } => {
                    (all.max_depth, all.metrics) = (max_depth.unwrap_or(u32::MAX), metrics.clone());
                }
                _ => {}
            }
        }
        all
    }

    pub fn get(&self, id: u32) -> &Function {
        self.functions.get(&id).unwrap_or(&self.unnamed)
    }

    /// A function's region name. An OpenMP region is named after its source location, as in Score-P.
    pub fn name(&self, id: u32) -> String {
        let Function { name, symbol, role } = self.get(id);
        match (role, self.sources.get(&id)) {
            (Role::Parallel | Role::Task, Some(Source { file, line })) => {
                format!("{name} @{}:{line}", file.rsplit('/').next().unwrap_or(file))
            }
            (Role::Parallel | Role::Task, None) => format!("{name} @{symbol}"),
            _ => name.clone(),
        }
    }
}
