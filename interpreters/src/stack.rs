//! What a stack is made of, in any language.

use std::sync::Arc;

/// A longer chain of frames is taken for a cycle. Half a stack would put time under the wrong caller, so none is given.
pub const MAX_DEPTH: usize = 4096;
/// The limit for a name or a path, in characters.
pub const MAX_TEXT: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Thread {
    /// The kernel's id in the process's own PID namespace.
    pub tid: u32,
    pub is_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub file: Option<String>,
    /// Where it is defined; 0 if unknown.
    pub line: u32,
    /// From the standard library or an installed package (site-packages, an R namespace), not the user's own script.
    pub is_library: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: Arc<Function>,
    /// The line being executed; 0 if unknown.
    pub line: u32,
}

impl Frame {
    /// Whether it is the `sleep` of a language that waits for something else meanwhile, with a time limit.
    pub fn is_sleep(&self) -> bool {
        self.function.name.ends_with("Sys.sleep") || self.function.name.starts_with("java.lang.Thread.sleep")
    }
}
