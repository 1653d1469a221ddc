//! Reads the Python, R or Java call stack of a thread from another process's memory, without stopping that process.
//!
//! The process runs on while it is read, so any pointer may be stale. Every object is checked before it is believed,
//! and every loop has a limit.

mod arch;
mod interpreter;
mod java;
mod memory;
mod python;
mod r;
mod stack;
mod variable;

pub use interpreter::{Interpreter, Layout};
pub use java::{JavaStack, Jvm, Registers};
pub use memory::Memory;
pub use r::internals::{COLLAPSED as R_COLLAPSED, HIDDEN as R_HIDDEN, SKIPPED as R_SKIPPED};
pub use stack::{Frame, Function, Thread};
