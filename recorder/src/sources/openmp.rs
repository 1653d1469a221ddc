//! OpenMP's parallel regions and barriers, in libgomp and in the LLVM and Intel runtimes.
//!
//! The probe on a call that starts a team reports the address of the outlined function. Placement then probes that too.

use super::source::Source;
use crate::{
    select::ProbeMethod,
    sites::{FileScan, PARALLEL_REGION, SiteSet, Sites, on_stack_pointer},
};
use anyhow::Result;
use rtrace_binary::{
    Names,
    arch::{CodeContext, entry_place},
    elf::Image,
};
use rtrace_probes::layout::Begins;
use rtrace_spool::Role;
use rustc_hash::FxHashSet;

const BARRIER_REGION: &str = "!$omp barrier";

#[derive(Default)]
pub struct OpenMp;

#[derive(Clone, Copy, PartialEq, Eq)]
enum RuntimeCall {
    /// Starts a team. The value says which argument is the outlined function.
    Fork(Begins::Type),
    Barrier,
}

impl RuntimeCall {
    fn of(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "__kmpc_fork_call" => Self::Fork(Begins::FORK_THIRD),
            "__kmpc_barrier" | "__kmpc_cancel_barrier" | "__kmpc_reduce" | "__kmpc_end_reduce" => Self::Barrier,
            "__kmpc_copyprivate" | "GOMP_single_copy_start" | "GOMP_single_copy_end" => Self::Barrier,
            _ => match symbol.strip_prefix("GOMP_")?.trim_end_matches("_cancel") {
                "barrier" | "loop_end" | "sections_end" => Self::Barrier,
                name if name.ends_with("_start") || name.ends_with("_end") || name.contains('.') => return None,
                name => name.starts_with("parallel").then_some(Self::Fork(Begins::FORK_FIRST))?,
            },
        })
    }
}

impl Source for OpenMp {
    fn wants_function(&self, symbol: &str) -> bool {
        RuntimeCall::of(symbol).is_some()
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        let calls: Vec<_> =
            file.functions.iter().filter_map(|(symbol, address)| Some((RuntimeCall::of(symbol)?, *address))).collect();
        if !calls.iter().any(|&(call, _)| call == RuntimeCall::Barrier) {
            return Ok(());
        }
        let [fork, barrier] = [(PARALLEL_REGION, Role::Fork), (BARRIER_REGION, Role::Barrier)].map(|(name, role)| {
            (!file.excludes(name)).then(|| file.registry.add(&Names { shown: name.into(), ..Names::default() }, role))
        });
        let mut sites = Sites::default();
        file.binary.with(|image| {
            for &(call, address) in &calls {
                match (call, fork, barrier) {
                    (RuntimeCall::Fork(begins), Some(id), _) => add_fork(&mut sites, image, address, begins, id),
                    (RuntimeCall::Barrier, _, Some(id)) => sites.add_until_return_address(image, address, id),
                    _ => {}
                }
            }
        });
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
