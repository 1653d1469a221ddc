//! What the user has asked to have traced, and which functions and probes of a file that comes to.

mod choice;
mod names;
mod origin;
mod patterns;
mod unmatched;

pub use choice::{Chooser, Method, has_fortran};
pub use names::Names;
pub use origin::Origin;
pub use patterns::{Pattern, UsdtRule};

use crate::elf::DebugFiles;

#[derive(Debug, Default)]
pub struct Selection {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub usdt: Vec<UsdtRule>,
    pub debug_files: DebugFiles,
    pub keep_polls: bool,
}
