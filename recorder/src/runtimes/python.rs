//! Python. `probes/preload/python.h` records its functions.

use super::{Manner, Plumbing, Runtime};
use rtrace_probes::layout;

pub struct Python;

impl Runtime for Python {
    fn id(&self) -> layout::Runtime::Type {
        layout::Runtime::PYTHON
    }

    fn name(&self) -> &'static str {
        "Python"
    }

    fn manner(&self) -> Manner {
        Manner::InProcess
    }

    fn plumbing(&self) -> Plumbing {
        Plumbing {
            skipped: "runpy.* importlib._bootstrap* _frozen_importlib* zipimport.* threading.Thread._*",
            collapsed: "_find_and_load runpy._get_module_details",
            hidden: "threading._shutdown",
            helpers: "multiprocessing.resource_tracker multiprocessing.forkserver",
        }
    }
}
