//! What the recorder has stated about the program's own code.

use rtrace_probes::{Record, layout::Note};
use rtrace_spool::{Function, Metadata, Metric, Role, Source};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

pub struct Functions {
    functions: FxHashMap<u32, Function>,
    unnamed: Function,
    pub sources: FxHashMap<u32, Source>,
    /// When the budget took each one's probes out.
    pub dropped: FxHashMap<u32, u64>,
    /// Return addresses that have no probe.
    pub unwatched: FxHashSet<u64>,
    pub call_sites: Vec<String>,
    /// The place of each among them, by module and address.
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
        for metadata in metadata {
            match metadata {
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
                Metadata::Options { max_depth, metrics } => {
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

    /// Another program's probe has its name here, and one of rtrace's own in its record.
    pub fn annotation_name<'a>(&'a self, note: &Note, record: Record<'a>) -> Cow<'a, str> {
        if note.function == 0 { record.name() } else { self.get(note.function).name.as_str().into() }
    }

    /// An OpenMP region is named after its place in the source, as Score-P does it.
    pub fn name(&self, id: u32) -> String {
        let Function { name, symbol, role } = self.get(id);
        match (role, self.sources.get(&id)) {
            (Role::Parallel, Some(Source { file, line })) => {
                format!("{name} @{}:{line}", file.rsplit('/').next().unwrap_or(file))
            }
            (Role::Parallel, None) => format!("{name} @{symbol}"),
            _ => name.clone(),
        }
    }
}
