//! x86-64, as `iced-x86` decodes it.

mod decode;
mod getters;
mod instructions;
mod jump_tables;
mod marks;
mod patch;
mod stack;
#[cfg(test)]
mod tests;
mod values;

pub use iced_x86::{FlowControl, Instruction};
pub use {decode::*, getters::*, instructions::*, jump_tables::*, marks::*, patch::*, stack::*, values::*};
