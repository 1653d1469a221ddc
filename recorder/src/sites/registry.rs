//! Assigns ids to functions and files, and announces them to the spool and the symbolizer.

use crate::{
    spool::SpoolWriter,
    symbolizer::{Message, Symbolizer},
};
use anyhow::Result;
use rtrace_binary::{Names, elf::Binary};
use rtrace_spool::{Function, Metadata, Role};

/// This many names always fit in one frame of the spool.
const NAMES_PER_FRAME: usize = 128;

pub struct Registry<'a> {
    spool: &'a SpoolWriter,
    symbolizer: &'a Symbolizer,
    modules: u32,
    functions: u32,
    unwritten: Vec<Function>,
}

impl<'a> Registry<'a> {
    pub fn new(spool: &'a SpoolWriter, symbolizer: &'a Symbolizer) -> Self {
        Self { spool, symbolizer, modules: 0, functions: 0, unwritten: vec![] }
    }

    pub fn add_module(&mut self, binary: &Binary) -> Result<u32> {
        self.modules += 1;
        self.symbolizer.send(Message::Module { id: self.modules, file: binary.file.try_clone()? });
        Ok(self.modules)
    }

    /// Returns the function's id, which is never 0. Call `flush` before placing a probe with that id.
    pub fn add(&mut self, names: &Names, role: Role) -> u32 {
        if self.unwritten.len() == NAMES_PER_FRAME {
            self.flush();
        }
        self.unwritten.push(Function { name: names.shown.clone(), symbol: names.symbol.clone(), role });
        self.functions += 1;
        self.functions
    }

    /// Like `add`, and has the function's source location looked up when it is first called.
    pub fn add_at(&mut self, names: &Names, role: Role, module: u32, address: u64) -> u32 {
        let id = self.add(names, role);
        self.symbolizer.send(Message::Function { id, module, address });
        id
    }

    /// Writes the new names to the spool.
    pub fn flush(&mut self) {
        if !self.unwritten.is_empty() {
            let first = self.functions + 1 - self.unwritten.len() as u32;
            self.spool.write_metadata(&Metadata::Functions { first, functions: std::mem::take(&mut self.unwritten) });
        }
    }
}
