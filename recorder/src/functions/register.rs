//! Numbers functions and files, and tells the spool and the namer about them.

use crate::{
    journal::Journal,
    namer::{News, Newsdesk},
    select::Names,
};
use anyhow::Result;
use rtrace_binary::elf::Binary;
use rtrace_spool::{Function, Metadata, Role};

/// So many names fit in a frame of the spool, whatever they hold.
const NAMES_PER_FRAME: usize = 128;

pub struct Register<'a> {
    pub journal: &'a Journal,
    pub namer: Newsdesk,
    modules: u32,
    functions: u32,
    unstated: Vec<Function>,
}

impl<'a> Register<'a> {
    pub fn new(journal: &'a Journal, namer: Newsdesk) -> Self {
        Self { journal, namer, modules: 0, functions: 0, unstated: vec![] }
    }

    pub fn add_module(&mut self, binary: &Binary) -> Result<u32> {
        self.modules += 1;
        self.namer.tell(News::Module { id: self.modules, file: binary.file.try_clone()? });
        Ok(self.modules)
    }

    /// Returns its id, which is never 0. It must be stated before a probe has that id.
    pub fn add(&mut self, names: &Names, role: Role) -> u32 {
        if self.unstated.len() == NAMES_PER_FRAME {
            self.state();
        }
        self.unstated.push(Function { name: names.shown.clone(), symbol: names.symbol.clone(), role });
        self.functions += 1;
        self.functions
    }

    /// For a function whose source is to be looked up once it is called.
    pub fn add_at(&mut self, names: &Names, role: Role, module: u32, address: u64) -> u32 {
        let id = self.add(names, role);
        self.namer.tell(News::Function { id, module, address });
        id
    }

    pub fn state(&mut self) {
        if !self.unstated.is_empty() {
            let first = self.functions + 1 - self.unstated.len() as u32;
            self.journal.state(&Metadata::Functions { first, functions: std::mem::take(&mut self.unstated) });
        }
    }
}
