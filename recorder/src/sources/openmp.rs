//! OpenMP's parallel regions, barriers, tasks, loops and locks, in libgomp and in the LLVM and Intel runtimes.
//!
//! The probe on a call that starts a team or creates a task reports the address of the outlined function. Placement
//! then probes that too.

use super::source::Source;
use crate::{
    select::ProbeMethod,
    sites::{FileScan, PARALLEL_REGION, SiteSet, Sites, TASK_REGION, on_stack_pointer},
};
use anyhow::Result;
use rtrace_binary::{
    Names,
    code::{CodeContext, allocations_in, entry_place},
    elf::Image,
};
use rtrace_probes::layout::{Begins, OpenmpCall, REGISTER_ARGUMENTS};
use rtrace_spool::Role;
use rustc_hash::{FxHashMap, FxHashSet};

const LOOP: &str = "!$omp for";
const CRITICAL: &str = "!$omp critical";
const ORDERED: &str = "!$omp ordered";
/// `-x` leaves out all lock calls by this name.
const LOCK: &str = "!$omp lock";

#[derive(Default)]
pub struct OpenMp;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    /// A call in which a team starts, works and ends. It says which argument is the outlined function.
    Fork(Role, Begins::Type),
    /// A call that has a region.
    Region(Role),
    /// A call that has only a record.
    Record(OpenmpCall::Type),
}

/// The name by which `-x` leaves a call out, and its probe.
type Call = (&'static str, Probe);

fn gomp_call(name: &str) -> Option<Call> {
    use Probe::*;
    Some(match name.trim_end_matches("_cancel") {
        "barrier" | "loop_end" | "sections_end" | "single_copy_start" | "single_copy_end" => {
            ("!$omp barrier", Region(Role::Barrier))
        }
        "task" => (TASK_REGION, Record(OpenmpCall::GOMP_TASK)),
        "taskloop" | "taskloop_ull" => (TASK_REGION, Record(OpenmpCall::GOMP_TASKLOOP)),
        "taskwait" | "taskwait_depend" | "taskgroup_end" => ("!$omp taskwait", Region(Role::TaskWait)),
        "critical_start" => (CRITICAL, Region(Role::Critical { argument: None })),
        "critical_name_start" => (CRITICAL, Region(Role::Critical { argument: Some(0) })),
        "critical_end" | "critical_name_end" => (CRITICAL, Record(OpenmpCall::BLOCK_END)),
        "ordered_start" => (ORDERED, Region(Role::Ordered)),
        "loop_end_nowait" => (LOOP, Record(OpenmpCall::LOOP_END)),
        name if name.starts_with("loop_") && name.ends_with("_start") => (LOOP, Record(OpenmpCall::LOOP_BEGIN)),
        name if name.ends_with("_start") || name.ends_with("_end") || name.contains('.') => return None,
        name if name.starts_with("parallel_loop") => (PARALLEL_REGION, Fork(Role::LoopFork, Begins::FORK_FIRST)),
        name => (PARALLEL_REGION, name.starts_with("parallel").then_some(Fork(Role::Fork, Begins::FORK_FIRST))?),
    })
}

fn kmp_call(name: &str) -> Option<Call> {
    use Probe::*;
    Some(match name.trim_end_matches(['4', '8', 'u', '_']) {
        "fork_call" => (PARALLEL_REGION, Fork(Role::Fork, Begins::FORK_THIRD)),
        "barrier" | "cancel_barrier" | "reduce" | "end_reduce" | "copyprivate" => {
            ("!$omp barrier", Region(Role::Barrier))
        }
        "omp_task" => (TASK_REGION, Record(OpenmpCall::KMP_TASK)),
        "omp_task_with_deps" => (TASK_REGION, Record(OpenmpCall::KMP_DEPENDENT_TASK)),
        "omp_task_begin_if0" => (TASK_REGION, Record(OpenmpCall::KMP_UNDEFERRED_TASK)),
        "omp_wait_deps" | "omp_taskwait_deps_51" => (TASK_REGION, Record(OpenmpCall::KMP_AWAIT)),
        "taskloop" | "taskloop_5" => (TASK_REGION, Record(OpenmpCall::KMP_TASKLOOP)),
        "omp_taskwait" | "end_taskgroup" => ("!$omp taskwait", Region(Role::TaskWait)),
        "critical" | "critical_with_hint" => (CRITICAL, Region(Role::Critical { argument: Some(2) })),
        "end_critical" => (CRITICAL, Record(OpenmpCall::BLOCK_END)),
        "ordered" => (ORDERED, Region(Role::Ordered)),
        "for_static_init" | "dispatch_init" => (LOOP, Record(OpenmpCall::LOOP_BEGIN)),
        "for_static_fini" | "dispatch_deinit" => (LOOP, Record(OpenmpCall::LOOP_END)),
        _ => return None,
    })
}

fn call(symbol: &str) -> Option<Call> {
    match symbol.split_once('_')? {
        ("GOMP", name) => gomp_call(name),
        ("", name) => kmp_call(name.strip_prefix("_kmpc_")?),
        // Fortran's names end in an underscore.
        ("omp", name) => match name.trim_end_matches('_') {
            "set_lock" => Some(("omp_set_lock", Probe::Region(Role::Lock))),
            "set_nest_lock" => Some(("omp_set_nest_lock", Probe::Region(Role::Lock))),
            "unset_lock" | "unset_nest_lock" => Some((LOCK, Probe::Record(OpenmpCall::UNSET_LOCK))),
            _ => None,
        },
        _ => None,
    }
}

impl Source for OpenMp {
    fn wants_function(&self, symbol: &str) -> bool {
        call(symbol).is_some()
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        let functions = file.functions;
        let mut calls: Vec<_> =
            functions.iter().filter_map(|(symbol, address)| Some((symbol, call(symbol)?, *address))).collect();
        if !calls.iter().any(|&(_, (_, probe), _)| probe == Probe::Region(Role::Barrier)) {
            return Ok(());
        }
        // LLVM's runtime builds libgomp's interface on its own, whose probes then see these calls.
        let has_kmp = calls.iter().any(|(symbol, ..)| symbol.starts_with("__kmpc_"));
        calls.retain(|&(symbol, (name, probe), _)| {
            let is_wrapper = has_kmp
                && symbol.starts_with("GOMP_")
                && !matches!(probe, Probe::Fork(..) | Probe::Region(Role::Barrier));
            !(is_wrapper || file.excludes(name) || probe == Probe::Region(Role::Lock) && file.excludes(LOCK))
        });
        let (mut sites, mut ids, binary) = (Sites::default(), FxHashMap::default(), file.binary);
        for (_, (name, probe), address) in calls {
            let names = Names { shown: name.into(), ..Names::default() };
            let mut id = |role| *ids.entry((name, role)).or_insert_with(|| file.registry.add(&names, role));
            match probe {
                Probe::Fork(role, begins) => {
                    binary.with(|image| add_fork(&mut sites, image, address, begins, id(role)))
                }
                Probe::Region(role) => binary.with(|image| sites.add_openmp_region(image, address, id(role), role)),
                Probe::Record(call) if binary.with(|image| add_record(&mut sites, image, address, call)) => {}
                Probe::Record(_) => file
                    .spool
                    .warn(format!("`{name}` is not fully traced in {}: rtrace cannot follow its code", binary.name())),
            }
        }
        file.add_sites(SiteSet { sites, is_requested: false });
        Ok(())
    }
}

/// The entry probe needs the first three arguments, one of which is the outlined function.
fn add_fork(sites: &mut Sites, image: &Image<'_>, address: u64, begins: Begins::Type, id: u32) {
    let method = ProbeMethod::of(image, address, 0, &CodeContext::default()).ok();
    if let Some(((method, _), entry)) = method.zip(entry_place(image, address, 3)) {
        sites.begin(on_stack_pointer(entry), begins, id);
        sites.end_function(&method, &FxHashSet::default());
    }
}

/// Returns whether all probes have a place. libgomp's tasks are known by the memory that it allocates for them, since
/// their functions get a pointer into that.
fn add_record(sites: &mut Sites, image: &Image<'_>, address: u64, call: OpenmpCall::Type) -> bool {
    let Some(entry) = entry_place(image, address, REGISTER_ARGUMENTS as usize) else { return false };
    sites.begin(on_stack_pointer(entry), Begins::OPENMP, call.into());
    if !matches!(call, OpenmpCall::GOMP_TASK | OpenmpCall::GOMP_TASKLOOP) {
        return true;
    }
    let allocations = allocations_in(image, address);
    allocations
        .iter()
        .for_each(|&place| _ = sites.begin(on_stack_pointer(place), Begins::OPENMP, OpenmpCall::GOMP_ALLOCATED.into()));
    !allocations.is_empty()
}
