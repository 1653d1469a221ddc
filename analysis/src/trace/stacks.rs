//! The call stacks that samples refer to.

use super::index::NONE;

/// Whose code a function is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The user's compiled code.
    Program,
    /// The user's Python or R code.
    Script,
    Library,
    /// A language's runtime, MPI, the kernel or the tracer.
    Runtime,
}

pub struct Function {
    pub name: String,
    /// The path of the program, library or script.
    pub module: String,
    /// Where it is defined, as `FILE:LINE`.
    pub source: Option<String>,
    pub owner: Owner,
}

impl Function {
    pub fn module_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    /// The function has no symbol, and is known by its file and address.
    pub fn is_unnamed(&self) -> bool {
        self.name.strip_prefix(self.module_name()).is_some_and(|rest| rest.starts_with("+0x"))
    }
}

/// A frame of a stack, which also stands for the stack that ends in it.
#[derive(Clone, Copy)]
pub struct Context {
    /// A lower number, or `NONE`.
    pub caller: u32,
    pub function: u32,
    /// An index into `Stacks::lines`, or `NONE`.
    pub line: u32,
    pub is_inlined: bool,
}

#[derive(Default)]
pub struct Stacks {
    pub functions: Vec<Function>,
    pub contexts: Vec<Context>,
    /// Each is a file and a line.
    pub lines: Vec<(String, u32)>,
}

impl Stacks {
    /// The context itself, then its caller, and so on.
    pub fn outwards(&self, context: u32) -> impl Iterator<Item = &Context> + Clone {
        std::iter::successors(self.contexts.get(context as usize), |inner| self.contexts.get(inner.caller as usize))
    }

    pub fn function(&self, context: &Context) -> &Function {
        &self.functions[context.function as usize]
    }

    /// The line that a frame is at, as `FILE:LINE`.
    pub fn position(&self, context: &Context) -> Option<String> {
        self.lines.get(context.line as usize).map(|(file, line)| format!("{file}:{line}"))
    }

    /// A frame in the form of the attribute `Caller`: its function, and its line if that is known.
    pub fn site(&self, context: &Context) -> String {
        let name = &self.function(context).name;
        self.position(context).map_or_else(|| name.clone(), |position| format!("{name}, {position}"))
    }

    /// The innermost function that is not inlined, which is the one that other profilers name.
    pub fn symbol(&self, context: u32) -> u32 {
        self.outwards(context).find(|frame| !frame.is_inlined).map_or(NONE, |frame| frame.function)
    }

    /// The innermost frame of the user's own script or program, or else the innermost one outside the runtime.
    pub fn own_frame(&self, context: u32) -> Option<&Context> {
        // The templates of C++'s library are compiled into the program.
        let is_header = |file: &str| file.starts_with("/usr/include/") || file.contains("/include/c++/");
        let frames = self
            .outwards(context)
            .filter(|frame| !self.lines.get(frame.line as usize).is_some_and(|line| is_header(&line.0)));
        let of = |owner: Owner| frames.clone().find(|frame| self.function(frame).owner == owner);
        // The outermost frame of an interpreter or a thread is the program's, but tells nothing.
        let in_program = of(Owner::Program).filter(|frame| frame.caller != NONE);
        of(Owner::Script).or(in_program).or_else(|| of(Owner::Library))
    }

    /// The function that a user would look at: the innermost one of the script, or else the innermost symbol outside
    /// the runtime.
    pub fn responsible(&self, context: u32) -> u32 {
        let mut frames = self.outwards(context);
        let in_script = frames.clone().find(|frame| self.function(frame).owner == Owner::Script);
        let compiled = || frames.find(|frame| !frame.is_inlined && self.function(frame).owner != Owner::Runtime);
        in_script.or_else(compiled).map_or_else(|| self.symbol(context), |frame| frame.function)
    }
}
