//! StarPU's tasks and their dependencies. A stock library has no tracing built in, but exports the functions that run
//! tasks and order them.

use super::{runtime::add_runtime_probes, source::Source};
use crate::{
    options::Options,
    sites::{FileScan, RuntimeSites, address_of},
};
use anyhow::{Result, bail, ensure};
use rtrace_binary::{arch::offsets_used_by, elf::Binary};
use rtrace_probes::layout::{Action, Relation};

const START: &str = "_starpu_driver_start_job";

#[derive(Default)]
pub struct StarPu;

impl Source for StarPu {
    fn is_enabled(&self, options: &Options) -> bool {
        options.selection.traces_runtimes
    }

    fn wants_function(&self, symbol: &str) -> bool {
        symbol == START
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        add_runtime_probes(file, "StarPU", START, find_sites);
        Ok(())
    }
}

fn find_sites(binary: &Binary) -> Result<RuntimeSites> {
    binary.with(|image| {
        let name = image.dynamic_strings(object::elf::DT_SONAME).next().unwrap_or("linked statically");
        ensure!(name.starts_with("libstarpu-1.3."), "it is {name}, and rtrace knows the shared library of 1.3");
        // Build options move these fields, so the offsets come from the machine code of functions that read them.
        let offsets = |function| address_of(image, function).map(|address| offsets_used_by(image, address));
        let (codelet, handle) =
            (offsets("_starpu_codelet_get_model_name")?, offsets("starpu_data_get_sequential_consistency_flag")?);
        let ([model, 40, name], [consistency], [8, 8]) =
            (&codelet[..], &handle[..], &offsets("_starpu_job_get_model_name")?[..])
        else {
            bail!("this build keeps its tasks' names and data where rtrace cannot find them");
        };
        let relation = |relation: Relation::Type| [relation.into(), 0];
        let all = [
            (START, Action::STARPU_START, [*model, *name]),
            ("_starpu_driver_end_job", Action::STARPU_END, [0; 2]),
            ("_starpu_detect_implicit_data_deps_with_handle", Action::STARPU_ACCESS, [*consistency, 0]),
            ("_starpu_data_clear_implicit", Action::RELATE, relation(Relation::FORGET_DATA)),
            ("_starpu_tag_declare", Action::STARPU_TAG, [0; 2]),
            ("starpu_tag_declare_deps", Action::STARPU_TAG_LIST, [0; 2]),
            ("starpu_tag_declare_deps_array", Action::RELATE_ARRAY, relation(Relation::AFTER_TAGS)),
            ("starpu_tag_remove", Action::RELATE, relation(Relation::FORGET_TAG)),
            ("starpu_task_init", Action::RELATE, relation(Relation::CREATED)),
            ("starpu_task_submit", Action::RELATE, relation(Relation::SUBMITTED)),
            ("starpu_task_declare_deps_array", Action::RELATE_ARRAY, relation(Relation::AFTER_TASKS)),
        ];
        let mut probes = RuntimeSites::default();
        for (function, action, operands) in all {
            probes.on_entry(image, address_of(image, function)?, action, operands)?;
        }
        Ok(probes)
    })
}
