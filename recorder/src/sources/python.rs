//! Python's functions, which the preloaded library records: see `probes/preload/python.h`.

use super::{
    runtime::{Internals, write_language},
    source::Source,
};
use crate::{context::SessionContext, select::Language};
use rtrace_daemon::protocol::Opened;
use rtrace_probes::layout::Runtime;

const LANGUAGE: Language = Language { title: "Python", is_in_process: true };
const INTERNALS: Internals = Internals {
    skipped: "runpy.* importlib._bootstrap* _frozen_importlib* zipimport.* threading.Thread._*",
    collapsed: "_find_and_load runpy._get_module_details",
    hidden: "threading._shutdown",
    helpers: "multiprocessing.resource_tracker multiprocessing.forkserver",
};

#[derive(Default)]
pub struct Python;

impl Source for Python {
    fn language(&self) -> Option<Language> {
        Some(LANGUAGE)
    }

    fn begin(&mut self, context: SessionContext<'_>, _: Option<&Opened>) {
        write_language(context, Runtime::PYTHON, LANGUAGE, &INTERNALS);
    }
}
