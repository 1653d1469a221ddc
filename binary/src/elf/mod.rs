//! Reads ELF files: segments, symbols, relocations, source lines, unwind tables and USDT notes.

mod binary;
mod caller;
mod debug_files;
mod exceptions;
mod image;
mod lines;
mod mapping;
mod relocations;
#[cfg(test)]
pub(crate) mod sample;
mod symbols;
mod unwind;
mod usdt;

pub use binary::{Binary, FileId, path_of};
pub use caller::{CallerRule, KnownRegisters};
pub use debug_files::DebugFiles;
pub use image::Image;
pub use lines::{Lines, Scope, Source};
pub use mapping::map;
pub use relocations::Slot;
pub use symbols::{FunctionSymbol, Symbol};
pub(crate) use unwind::AT_TOP;
pub use unwind::{Base, Rule};
pub use usdt::Usdt;
