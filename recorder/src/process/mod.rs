//! Reads what `/proc` says about the job's processes. None of this needs the helper.

mod event;
mod launch;
mod libraries;
mod mappings;
mod memory;
mod preloaded;
mod seccomp;

pub use event::ProcessEvent;
pub use launch::{Environment, describe_launch};
pub use libraries::dependencies;
pub use mappings::Mapping;
pub use memory::Memory;
pub use preloaded::{PRELOADED_NAME, has_in_process_probes, is_preloaded_library, vet_preload};
pub use seccomp::{has_own_seccomp_filter, has_seccomp_filter};
