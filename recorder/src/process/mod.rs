//! Reads what `/proc` says about the job's processes. None of this needs the helper.

mod event;
mod launch;
mod libraries;
mod mappings;
mod memory;
mod preloaded;
mod seccomp;
mod tree;

pub use event::ProcessEvent;
pub use launch::{Environment, describe_launch};
pub use libraries::dependencies;
pub use mappings::Mapping;
pub use memory::Memory;
pub use preloaded::{PRELOADED_NAME, can_reach_recorder, has_in_process_probes, is_preloaded_library, vet_preload};
pub use seccomp::{has_own_seccomp_filter, has_seccomp_filter};
pub use tree::{children_of, with_descendants};
