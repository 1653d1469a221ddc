//! AArch64. No decoder crate says which registers an instruction writes, so `encoding` decodes the little that is needed.

mod decode;
mod encoding;
mod epilogues;
mod getters;
mod instructions;
mod patch;
mod stack;
#[cfg(test)]
mod tests;
mod trampoline;
mod values;

pub use {decode::*, epilogues::*, getters::*, instructions::*, patch::*, stack::*, values::*};
