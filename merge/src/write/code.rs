//! References for what comes from the program's own code and from the scheduler.

use super::{
    Job,
    names::Region,
    refs::{Refs, Table},
};
use rtrace_otf2::{MetricRef, Paradigm, RegionRef, RegionRole, StringRef, Type};
use rtrace_probes::layout::Annotation;
use rtrace_spool::Role;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A place in `CodeRefs::metrics` is the reference.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Metric {
    /// Those that `--metrics` asked for, together.
    Totals,
    Cpu,
    Counter(String, Type),
}

#[derive(Default)]
pub struct CodeRefs {
    /// By host and id. A fork has no region.
    pub functions: FxHashMap<(usize, u32), (Role, Option<RegionRef>)>,
    pub annotated: FxHashMap<String, RegionRef>,
    pub implicit_barrier: Option<RegionRef>,
    pub off_cpu_intervals: Vec<RegionRef>,
    /// By host, in the order of `Functions::call_sites`.
    pub call_sites: Vec<Vec<StringRef>>,
    pub metrics: Table<Metric>,
    pub has_markers: bool,
}

impl CodeRefs {
    pub const TOTALS: MetricRef = MetricRef(0);

    pub fn assign(job: &Job<'_>, refs: &mut Refs) -> Self {
        let (mut code, functions) = (Self::default(), &job.source.hosts[0].functions);
        code.metrics.extend((!functions.metrics.is_empty()).then_some(Metric::Totals));
        if job.source.has_off_cpu() {
            code.metrics.insert(Metric::Cpu);
            code.off_cpu_intervals = Region::of_off_cpu().map(|region| refs.add_region(region)).into();
        }
        let all = job.source.tree.processes.iter().zip(job.surveys);
        let called = all.flat_map(|(process, survey)| survey.functions.iter().map(|&id| (process.host, id)));
        for (host, id) in called.collect::<BTreeSet<_>>() {
            code.assign_function(job, refs, host, id);
        }
        let names = job.surveys.iter().flat_map(|survey| &survey.names);
        for (kind, name) in
            names.flat_map(|(&kind, all)| all.iter().map(move |name| (kind, name))).collect::<BTreeSet<_>>()
        {
            code.assign_annotation(refs, kind, name);
        }
        let sites = job.source.hosts.iter().map(|host| &host.functions.call_sites);
        code.call_sites = sites.map(|own| own.iter().map(|site| refs.intern(site)).collect()).collect();
        code
    }

    fn assign_function(&mut self, job: &Job<'_>, refs: &mut Refs, host: usize, id: u32) {
        let functions = &job.source.hosts[host].functions;
        let function = functions.get(id);
        let kind = match function.role {
            Role::Function | Role::Probe => Some((Paradigm::COMPILER, RegionRole::FUNCTION)),
            Role::Parallel => Some((Paradigm::OPEN_MP, RegionRole::PARALLEL)),
            Role::Barrier => Some((Paradigm::OPEN_MP, RegionRole::BARRIER)),
            Role::Fork => None,
        };
        let region = kind.map(|(paradigm, role)| {
            let mut region = Region::new(&functions.name(id), paradigm, role);
            region.source = functions.sources.get(&id).cloned();
            if !function.symbol.is_empty() {
                region.symbol.clone_from(&function.symbol);
            }
            refs.add_region(region)
        });
        self.functions.insert((host, id), (function.role, region));
        if function.role == Role::Parallel {
            self.implicit_barrier = Some(refs.add_region(Region::of_implicit_barrier()));
        }
    }

    fn assign_annotation(&mut self, refs: &mut Refs, kind: Annotation::Type, name: &str) {
        match kind {
            Annotation::BEGIN => {
                let region = refs.add_region(Region::new(name, Paradigm::USER, RegionRole::CODE));
                self.annotated.insert(name.into(), region);
            }
            Annotation::MARKER => {
                refs.intern(name);
                self.has_markers = true;
            }
            _ => self.metrics.extend(counter_type(kind).map(|values| Metric::Counter(name.into(), values))),
        }
    }

    pub fn metric(&self, metric: &Metric) -> MetricRef {
        MetricRef(self.metrics.get_index_of(metric).unwrap_or_default() as u32)
    }
}

pub fn counter_type(kind: Annotation::Type) -> Option<Type> {
    match kind {
        Annotation::COUNTER => Some(Type::INT64),
        Annotation::REAL_COUNTER => Some(Type::DOUBLE),
        _ => None,
    }
}
