//! Reads R's objects.

use crate::{memory::Reader, stack::MAX_TEXT};

pub const NIL: u8 = 0;
pub const SYMBOL: u8 = 1;
pub const PAIR: u8 = 2;
pub const CLOSURE: u8 = 3;
pub const ENVIRONMENT: u8 = 4;
pub const PROMISE: u8 = 5;
pub const CALL: u8 = 6;
pub const SPECIAL: u8 = 7;
pub const BUILTIN: u8 = 8;
pub const STRING: u8 = 9;
pub const STRINGS: u8 = 16;
pub const BYTECODE: u8 = 21;
const TYPE_BITS: u8 = 31;
const S4_BIT: u64 = 1 << 12;
const ALTREP_BIT: u8 = 1 << 7;
const LENGTH: u64 = 32;
const DATA: u64 = 48;

/// In a symbol, `first` is the name. In a promise, `first` is the value and `second` the expression. In an environment,
/// `second` is the enclosure. In a closure, `third` is the environment. In a vector, `third` is the first element.
/// In a pair, `third` is the tag.
#[derive(Clone, Copy)]
pub struct Node {
    pub kind: u8,
    pub is_s4: bool,
    pub attributes: u64,
    pub first: u64,
    pub second: u64,
    pub third: u64,
}

impl Node {
    pub fn read(reader: &mut Reader<'_>, address: u64) -> Option<Self> {
        let node = reader.fields(address, 56)?;
        Some(Self {
            kind: node.byte(0)? & TYPE_BITS,
            is_s4: node.word(0)? & S4_BIT != 0,
            attributes: node.word(8)?,
            first: node.word(32)?,
            second: node.word(40)?,
            third: node.word(DATA)?,
        })
    }

    pub fn expect(reader: &mut Reader<'_>, address: u64, kind: u8) -> Option<Self> {
        Self::read(reader, address).filter(|node| node.kind == kind)
    }
}

pub fn string(reader: &mut Reader<'_>, address: u64) -> Option<String> {
    let header = reader.fields(address, DATA)?;
    let length = header.word(LENGTH)?;
    (header.byte(0)? & TYPE_BITS == STRING && length <= MAX_TEXT).then_some(())?;
    Some(String::from_utf8_lossy(reader.bytes(address + DATA, length)?).into())
}

/// A string of a character vector.
pub fn element(reader: &mut Reader<'_>, vector: u64, nth: u64) -> Option<String> {
    let header = reader.fields(vector, DATA)?;
    (header.byte(0)? & (TYPE_BITS | ALTREP_BIT) == STRINGS && nth < header.word(LENGTH)?).then_some(())?;
    let address = reader.word(vector, DATA + 8 * nth)?;
    string(reader, address)
}
