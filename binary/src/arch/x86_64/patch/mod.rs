//! Puts hooks into machine code, without a trap. A few instructions, the *window*, are replaced by a jump to a
//! *trampoline*, which calls a handler, runs copies of those instructions, and jumps back.
//!
//! Every return address stays what it was. A call can only be a window's last instruction, and the window is then replaced by
//! a call, not a jump. All addresses are as linked: that of a
//! trampoline is its address in the process minus the file's load bias.

mod function;
mod search;
mod targets;
mod trampoline;
mod window;

pub use function::PatchedFunction;
pub use targets::{Targets, code_start};
pub use window::jump_target;
