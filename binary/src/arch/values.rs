//! The terms in which each processor says where an instruction takes a value from, and where it puts it.

use crate::{
    abi::{ARGUMENT_REGISTERS, is_callee_saved},
    elf::Base,
};
use std::collections::BTreeMap;

/// Where a value can be found. Registers have their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueLocation {
    Constant(u64),
    Register(usize),
    /// An offset from the top of the frame, which is the caller's stack pointer.
    Stack(i64),
    /// An offset in the object that a register points to, such as a request.
    Field(usize, i64),
}

impl ValueLocation {
    /// Where the argument at `position` is when a function starts.
    pub fn of_argument(position: u8) -> Self {
        let on_stack = Self::Stack(8 * (i64::from(position) - ARGUMENT_REGISTERS.len() as i64));
        ARGUMENT_REGISTERS.get(usize::from(position)).map_or(on_stack, |&number| Self::Register(number))
    }

    /// The same location as a callee sees it, if the caller's frame has `depth` bytes.
    pub fn passed_on(self, depth: i64) -> Option<Self> {
        match self {
            Self::Register(_) => Some(self),
            Self::Stack(offset) => Some(Self::Stack(offset + depth)),
            Self::Constant(_) | Self::Field(..) => None,
        }
    }

    /// The word at an offset from the register `base`, in a frame with this `top`.
    pub(super) fn in_memory(base: usize, offset: i64, top: Option<(Base, u32)>) -> Option<Self> {
        match top {
            Some((known, top)) if known.register() == base => Some(Self::Stack(offset.wrapping_sub(top.into()))),
            _ => (base != Base::StackPointer.register()).then_some(Self::Field(base, offset)),
        }
    }

    /// Whether a write of `bytes` at this location changes any of the first four bytes at `other`.
    pub(super) fn covers(self, bytes: i64, other: Self) -> bool {
        let (start, offset) = match (self, other) {
            (Self::Stack(start), Self::Stack(offset)) => (start, offset),
            (Self::Field(one, start), Self::Field(other, offset)) if one == other => (start, offset),
            _ => return false,
        };
        (-3..bytes).contains(&offset.wrapping_sub(start))
    }

    pub fn outlives_calls(&self) -> bool {
        !matches!(self, Self::Register(number) | Self::Field(number, _) if !is_callee_saved(*number))
    }
}

/// Where a value is, just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Constant(u64),
    /// By the register's number in instructions.
    Register(u8),
    Unknown,
}

/// What is known of a register or a stack slot in a query function, which copies a field of an object to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// The pointer through which the query stores its answer.
    Answer,
    /// A pointer that was loaded from this offset of some object.
    Pointer(u16),
    Int {
        via: u16,
        offset: u16,
    },
    /// The first 16 bytes of a struct at this offset.
    Block(u16),
    /// The address of the field at this offset of some object.
    #[allow(dead_code, reason = "not every processor needs it")]
    Inside(u16),
}

impl Value {
    /// What a load of `bytes` gives at an offset from a pointer that is known to be `base`.
    pub(super) fn loaded(bytes: usize, base: Option<Self>, offset: u16) -> Option<Self> {
        match (bytes, base) {
            (_, Some(Self::Inside(start))) => Self::loaded(bytes, None, start.checked_add(offset)?),
            (16, _) => Some(Self::Block(offset)),
            (8, _) => Some(Self::Pointer(offset)),
            (4, Some(Self::Pointer(via) | Self::Block(via))) => Some(Self::Int { via, offset }),
            (4, _) => Some(Self::Int { via: 0, offset }),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Register(usize),
    Stack(u64),
}

pub type Contents = BTreeMap<Cell, Value>;

/// An address in its own file that an instruction forms.
pub struct Reference {
    pub address: u64,
    /// The instruction reads or writes there, and does not just take the address.
    pub is_accessed: bool,
}
