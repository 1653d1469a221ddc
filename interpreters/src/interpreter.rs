//! One interface for all languages.

use crate::{
    memory::{Blocks, Memory, Reader},
    python, r,
    stack::{Frame, Thread},
};
use anyhow::Result;
use rtrace_binary::elf::Binary;

/// A stack that changed while it was read is usually whole a moment later.
const ATTEMPTS: usize = 3;

/// What a file says about the interpreter in it. Found once for each file.
#[derive(Clone)]
pub struct Layout(Language<Box<python::Layout>, r::Layout>);

#[derive(Clone)]
enum Language<Python, R> {
    Python(Python),
    R(R),
}

impl Layout {
    /// `Ok(None)` if the file has no interpreter. An error names the language and version that is not supported.
    pub fn find(binary: &Binary) -> Result<Option<Self>> {
        binary.with(|image| {
            let language = image.definitions().find_map(|symbol| match symbol.name {
                "Py_GetVersion" => Some(python::Layout::find(image).map(Box::new).map(Language::Python)),
                "setup_Rmainloop" => Some(r::Layout::find(image, &binary.path).map(Language::R)),
                _ => None,
            });
            Ok(language.transpose()?.map(Self))
        })
    }
}

/// The interpreter of one process, with its caches.
pub struct Interpreter {
    language: Language<Box<python::Python>, r::R>,
    blocks: Blocks,
}

impl Interpreter {
    /// `bias` is the file's run-time address minus its link-time address.
    pub fn new(layout: Layout, bias: u64) -> Self {
        let language = match layout.0 {
            Language::Python(layout) => Language::Python(Box::new(python::Python::new(*layout, bias))),
            Language::R(layout) => Language::R(r::R::new(layout, bias)),
        };
        Self { language, blocks: Blocks::default() }
    }

    /// Innermost first. Empty if the thread runs no interpreted code; `None` if the memory could not be read
    /// consistently. A call that ends while it is being read is left out, so its time goes to its caller.
    pub fn stack(&mut self, memory: &impl Memory, thread: Thread) -> Option<Vec<Frame>> {
        (0..ATTEMPTS).find_map(|_| {
            let reader = &mut Reader::new(memory, &mut self.blocks);
            match &mut self.language {
                Language::Python(python) => python.stack(reader, thread),
                Language::R(r) => r.stack(reader, thread),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_and_interpreters_can_move_between_threads() {
        fn is_shareable<T: Send + Sync>() {}
        is_shareable::<(Layout, Interpreter)>();
    }
}
