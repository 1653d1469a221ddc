//! Reads Python's strings, bytes and dictionaries.

use crate::{memory::Reader, stack::MAX_TEXT};

pub const OB_TYPE: u64 = 8;
pub const OB_SIZE: u64 = 16;
const BYTES_DATA: u64 = 32;
const STRING_STATE: u64 = 32;
const DICT_KEYS: u64 = 32;
/// The limit for the instructions or the line table of one code object.
pub const MAX_BYTES: u64 = 2 << 20;
/// A module's name is its first global, unless `exec` was given a dictionary that was made by hand.
const MAX_GLOBALS: u64 = 16;

/// The run-time addresses of the types, by which an object is told from stale memory.
#[derive(Clone, Copy)]
pub struct Types {
    pub minor: u8,
    pub code: u64,
    pub string: u64,
    pub bytes: u64,
    pub dict: u64,
}

impl Types {
    pub fn bytes<'a>(&self, reader: &'a mut Reader<'_>, object: u64) -> Option<&'a [u8]> {
        let header = reader.fields(object, BYTES_DATA)?;
        let length = header.word(OB_SIZE)?;
        (header.word(OB_TYPE)? == self.bytes && length <= MAX_BYTES).then_some(())?;
        reader.bytes(object + BYTES_DATA, length)
    }

    pub fn string(&self, reader: &mut Reader<'_>, object: u64) -> Option<String> {
        let header = reader.fields(object, STRING_STATE + 8)?;
        let (length, state) = (header.word(OB_SIZE)?, header.byte(STRING_STATE)?);
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
        (header.word(OB_TYPE)? == self.string && is_compact && length <= MAX_TEXT).then_some(())?;
        matches!(width, 1 | 2 | 4).then_some(())?;
        let data = match (self.minor, is_ascii) {
            (12.., true) => 40,
            (12.., false) => 56,
            (_, true) => 48,
            (_, false) => 72,
        };
        let units = reader.bytes(object.checked_add(data)?, length * u64::from(width))?.chunks(width.into());
        let points = units.map(|unit| unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)));
        // A path that is not UTF-8 has lone surrogates.
        Some(points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }

    /// The `__name__` among a frame's globals; empty if there is none.
    pub fn module_name(&self, reader: &mut Reader<'_>, globals: u64) -> Option<String> {
        let kind = reader.word(globals, OB_TYPE)?;
        if kind != self.dict {
            return is_dict_subclass(reader, kind)?.then(String::new);
        }
        let keys = reader.word(globals, DICT_KEYS)?;
        let (first_key, stride, count) = self.entries(reader, keys)?;
        for at in (0..count.min(MAX_GLOBALS)).map(|nth| first_key + nth * stride) {
            let key = reader.word(keys, at)?;
            if self.string(reader, key).is_some_and(|key| key == "__name__") {
                let value = reader.word(keys, at + 8)?;
                return Some(self.string(reader, value).unwrap_or_default());
            }
        }
        Some(String::new())
    }

    /// The offset of the first key in a `PyDictKeysObject`, the size of an entry, and their number. The entries follow
    /// a hash table of indices. Each has a key and then a value, and may begin with a hash.
    fn entries(&self, reader: &mut Reader<'_>, keys: u64) -> Option<(u64, u64, u64)> {
        let header = reader.fields(keys, 40)?;
        if self.minor < 11 {
            let slots = u64::from(u32::try_from(header.word(8)?).ok()?);
            let index_bytes = match slots {
                ..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            return Some((40 + slots * index_bytes + 8, 24, header.word(32)?));
        }
        let table_bytes = u64::from(1u32.checked_shl(header.byte(9)?.into())?);
        let hash_bytes = if header.byte(10)? == 0 { 8 } else { 0 };
        Some((32 + table_bytes + hash_bytes, 16 + hash_bytes, header.word(24)?))
    }
}

fn is_dict_subclass(reader: &mut Reader<'_>, kind: u64) -> Option<bool> {
    const TP_FLAGS: u64 = 168;
    const DICT_SUBCLASS: u64 = 1 << 29;
    Some(reader.word(kind, TP_FLAGS)? & DICT_SUBCLASS != 0)
}
