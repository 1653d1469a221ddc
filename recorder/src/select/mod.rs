//! What the user has asked to have traced, and which functions and probes of a file that comes to.

mod applications;
mod choice;
mod origin;
mod patterns;
mod unmatched;

pub use choice::{Chooser, Method, has_fortran};
pub use origin::Origin;
pub use patterns::{Pattern, UsdtRule};
pub use rtrace_binary::Names;

use crate::runtimes::Language;
use rtrace_binary::elf::DebugFiles;
use rtrace_spool::MessageKind;

#[derive(Debug, Default)]
pub struct Selection {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub usdt: Vec<UsdtRule>,
    pub debug_files: DebugFiles,
    pub keep_polls: bool,
    pub message_kinds: Vec<MessageKind>,
    /// `add_runtimes` sets these: the languages that are asked for, the patterns for their functions, and the runtimes
    /// that get probes, with the function by which each is known.
    pub languages: Vec<Language>,
    pub scripted: Vec<Pattern>,
    pub runtimes: Vec<(&'static str, Language)>,
}
