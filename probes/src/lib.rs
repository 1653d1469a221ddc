//! The BPF programs, the preloaded library, and the definitions that the rest of rtrace shares with them.
//!
//! The C code is in `bpf/`, `preload/` and, for what both use, `common/`. `build.rs` compiles it.

pub mod abi;
pub mod calls;
mod compiled;
pub mod layout;
pub mod nesting;
mod record;

pub use compiled::{object, plain_object, preloaded_library};
pub use record::{Record, Records};
