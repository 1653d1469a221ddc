//! Finds an interpreter's global variables.

use crate::memory::Reader;
use anyhow::{Context, Result};
use rtrace_binary::elf::Image;

/// Addresses are as linked.
#[derive(Clone, Copy)]
pub enum Variable {
    At(u64),
    /// A program that embeds an interpreter may have its own copy of a variable. The library's slot in the global
    /// offset table points to the one that is used.
    Through(u64),
}

pub fn address_of(image: &Image<'_>, name: &str) -> Option<u64> {
    image.definitions().find(|symbol| symbol.name == name).map(|symbol| symbol.address)
}

impl Variable {
    pub fn find(image: &Image<'_>, name: &str) -> Result<Self> {
        let slot = image.slots().iter().find(|(_, slot)| slot.is_linkage && slot.symbol == Some(name));
        let slot = slot.map(|(&address, _)| Self::Through(address));
        slot.or_else(|| address_of(image, name).map(Self::At)).with_context(|| format!("it has no {name}"))
    }

    /// The address in a process. `None` while the loader has not filled the slot.
    pub fn address(self, reader: &mut Reader<'_>, bias: u64) -> Option<u64> {
        match self {
            Self::At(address) => Some(address.wrapping_add(bias)),
            Self::Through(slot) => reader.word(slot.wrapping_add(bias), 0).filter(|&address| address != 0),
        }
    }
}
