//! Describes probe sites. Event sources fill in these types, and `placement` turns them into links.

mod annotations;
mod calls;
mod cookies;
mod reach;
mod registry;
mod runtime;
mod scan;

pub use annotations::{ANNOTATION_PROVIDER, annotation_kind};
pub use calls::{CallEntry, CallSites, call_site};
pub use cookies::{PARALLEL_REGION, ProbedFunction, Sites, TASK_REGION, on_stack_pointer};
pub use reach::{ReachableCalls, call_stem};
pub use registry::Registry;
pub use runtime::{RuntimeSites, address_of, runtime_site};
pub use scan::{CallScan, FileProbes, FileScan, SiteSet};
