//! StarPU's tasks and their dependencies, and the transfers of StarPU-MPI. A stock library traces nothing by itself,
//! so the probes are on the functions that run tasks and order them.

mod hidden;

use super::{runtime::add_runtime_probes, source::Source};
use crate::{
    options::Options,
    sites::{FileScan, RuntimeSites, address_of},
};
use anyhow::{Context, Result, bail};
use hidden::HiddenFunctions;
use rtrace_binary::{
    code::{bit_returned_by, offsets_used_by},
    elf::{Binary, Image},
};
use rtrace_probes::layout::{Action, Relation, STARPU_OFFSET_BITS};

const START: &str = "_starpu_driver_start_job";
const END: &str = "_starpu_driver_end_job";
const TRANSFER: &str = "_starpu_mpi_request_fill";
/// As in `probes/bpf/starpu.h`.
const TASK_IN_JOB: i64 = 8;

#[derive(Default)]
pub struct StarPu;

impl Source for StarPu {
    fn is_enabled(&self, options: &Options) -> bool {
        options.selection.traces_runtimes
    }

    fn wants_function(&self, symbol: &str) -> bool {
        symbol == START || symbol == TRANSFER
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        add_runtime_probes(file, "StarPU", START, find_sites);
        add_runtime_probes(file, "StarPU", TRANSFER, find_transfer_sites);
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Version {
    V1_3,
    V1_4,
}

fn version_of(image: &Image<'_>, library: &str) -> Result<Version> {
    let name = image.dynamic_strings(object::elf::DT_SONAME).next().unwrap_or("linked statically");
    match name.strip_prefix(library) {
        Some(rest) if rest.starts_with("-1.3.") => Ok(Version::V1_3),
        Some(rest) if rest.starts_with("-1.4.") => Ok(Version::V1_4),
        _ => bail!("it is {name}, and rtrace knows the shared libraries of 1.3 and 1.4"),
    }
}

/// The operands of `STARPU_START`. Versions and build options move these fields, so the offsets come from the machine
/// code of functions that read them.
fn name_operands(image: &Image<'_>) -> Option<[i64; 2]> {
    let offsets = |function| address_of(image, function).ok().map(|address| offsets_used_by(image, address));
    let mut path = offsets("starpu_task_get_model_name")?;
    // The rest is in another function, unless the compiler has inlined that.
    if path.len() == 1 {
        path.extend(offsets("_starpu_codelet_get_model_name")?);
    }
    let [codelet, model, symbol, name] = path[..] else { return None };
    let is_known = path.iter().all(|offset| (0..1 << STARPU_OFFSET_BITS).contains(offset))
        && offsets("starpu_task_get_name")?.first() == Some(&0)
        && offsets(END)?.iter().skip_while(|&&offset| offset != TASK_IN_JOB).skip(1).any(|&offset| offset == codelet);
    is_known.then_some([codelet | name << STARPU_OFFSET_BITS, model | symbol << STARPU_OFFSET_BITS])
}

/// The offset and the mask of a data handle's sequential consistency flag, which is an int in 1.3 and a bit in 1.4.
fn consistency_operands(image: &Image<'_>, version: Version) -> Option<[i64; 2]> {
    let getter = address_of(image, "starpu_data_get_sequential_consistency_flag").ok()?;
    match (bit_returned_by(image, getter), &offsets_used_by(image, getter)[..]) {
        (Some((offset, bit)), _) => Some([offset, 1 << bit]),
        (None, &[offset]) if matches!(version, Version::V1_3) => Some([offset, -1]),
        _ => None,
    }
}

fn find_sites(binary: &Binary) -> Result<RuntimeSites> {
    binary.with(|image| {
        let version = version_of(image, "libstarpu")?;
        let (access, submit) = match version {
            Version::V1_3 => (Action::STARPU_1_3_ACCESS, "starpu_task_submit"),
            Version::V1_4 => (Action::STARPU_1_4_ACCESS, "_starpu_task_submit"),
        };
        let (names, consistency) = name_operands(image)
            .zip(consistency_operands(image, version))
            .context("this build keeps its tasks' names and data where rtrace cannot find them")?;
        let hidden = HiddenFunctions::find(image)?;
        let relation = |relation: Relation::Type| [relation.into(), 0];
        let exported = |function| address_of(image, function);
        let all = [
            (exported(START)?, Action::STARPU_START, names),
            (exported(END)?, Action::STARPU_END, [0; 2]),
            (hidden.access_data, access, consistency),
            (hidden.forget_data, Action::RELATE, relation(Relation::FORGET_DATA)),
            (hidden.declare_tag, Action::STARPU_TAG, [0; 2]),
            (exported("starpu_tag_declare_deps")?, Action::STARPU_TAG_LIST, [0; 2]),
            (exported("starpu_tag_declare_deps_array")?, Action::RELATE_ARRAY, relation(Relation::AFTER_TAGS)),
            (exported("starpu_tag_remove")?, Action::RELATE, relation(Relation::FORGET_TAG)),
            (exported("starpu_task_init")?, Action::RELATE, relation(Relation::CREATED)),
            (exported(submit)?, Action::RELATE, relation(Relation::SUBMITTED)),
            (exported("starpu_task_declare_deps_array")?, Action::RELATE_ARRAY, relation(Relation::AFTER_TASKS)),
            (exported("starpu_iteration_push")?, Action::RELATE, relation(Relation::BEGIN_ITERATION)),
            (exported("starpu_iteration_pop")?, Action::RELATE, relation(Relation::END_ITERATION)),
        ];
        let mut probes = RuntimeSites::default();
        for (function, action, operands) in all {
            probes.on_entry(image, function, action, operands)?;
        }
        Ok(probes)
    })
}

fn find_transfer_sites(binary: &Binary) -> Result<RuntimeSites> {
    binary.with(|image| {
        version_of(image, "libstarpumpi")?;
        let mut probes = RuntimeSites::default();
        probes.on_entry(image, address_of(image, TRANSFER)?, Action::STARPU_TRANSFER, [0; 2])?;
        Ok(probes)
    })
}
