//! What single instructions do, and how hooks are put among them. Each processor has a folder here that exports the same
//! names, and a file in `abi`.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod hooks;
mod values;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(all(test, not(target_arch = "aarch64")))]
#[path = "aarch64/encoding.rs"]
#[allow(dead_code, reason = "only its tests run on other processors")]
mod aarch64_encoding;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use hooks::{Hook, HookData, Patch, Row};
pub use values::{Cell, Contents, Held, Reference, Value, ValueLocation};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
