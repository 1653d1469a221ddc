//! Reads HotSpot's own description of its structs.

use crate::{memory::Reader, variable::address_of};
use rtrace_binary::elf::Image;
use rustc_hash::FxHashMap;

const MAX_ENTRIES: u64 = 1 << 14;
const MAX_NAME_BYTES: u64 = 128;

/// By `Type::field`: an offset, or the address of a static field. By `Type` alone: a size.
pub struct Layout(FxHashMap<String, u64>);

pub fn c_string(reader: &mut Reader<'_>, address: u64) -> Option<String> {
    let bytes = (0..MAX_NAME_BYTES)
        .map_while(|nth| reader.bytes(address.wrapping_add(nth), 1)?.first().copied().filter(|&it| it != 0));
    String::from_utf8(bytes.collect()).ok().filter(|text| !text.is_empty())
}

impl Layout {
    pub fn read(image: &Image<'_>, bias: u64, reader: &mut Reader<'_>) -> Option<Self> {
        let mut variable = |name: &str| reader.word(address_of(image, &format!("gHotSpotVM{name}"))?, bias);
        let [structs, types, struct_stride, type_stride] =
            ["Structs", "Types", "StructEntryArrayStride", "TypeEntryArrayStride"].map(&mut variable);
        let [owner, field, is_static, offset, address] = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"]
            .map(|name| variable(&format!("StructEntry{name}Offset")));
        let [name, size] = ["TypeName", "Size"].map(|name| variable(&format!("TypeEntry{name}Offset")));
        let text =
            |reader: &mut Reader<'_>, entry, offset| reader.word(entry, offset).and_then(|at| c_string(reader, at));
        let entries =
            |first: u64, stride: u64| (0..MAX_ENTRIES).map(move |nth| first.wrapping_add(nth.wrapping_mul(stride)));

        let mut all = FxHashMap::default();
        for entry in entries(structs?, struct_stride?) {
            let Some((owner, field)) = text(reader, entry, owner?).zip(text(reader, entry, field?)) else { break };
            let value = if reader.int(entry, is_static?)? == 0 { offset? } else { address? };
            all.insert(format!("{owner}::{field}"), reader.word(entry, value)?);
        }
        for entry in entries(types?, type_stride?) {
            let Some(name) = text(reader, entry, name?) else { break };
            all.insert(name, reader.word(entry, size?)?);
        }
        Some(Self(all))
    }

    /// Fields move between types from version to version, so `names` may have several, apart by spaces.
    pub fn get(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.0.get(name).copied())
    }

    pub fn word(&self, reader: &mut Reader<'_>, object: u64, field: &str) -> Option<u64> {
        reader.word(object, self.get(field)?)
    }

    pub fn int(&self, reader: &mut Reader<'_>, object: u64, field: &str) -> Option<u64> {
        reader.int(object, self.get(field)?).map(u64::from)
    }

    pub fn short(&self, reader: &mut Reader<'_>, object: u64, field: &str) -> Option<u64> {
        let bytes = reader.bytes(object.checked_add(self.get(field)?)?, 2)?;
        Some(u16::from_ne_bytes(*bytes.first_chunk()?).into())
    }

    /// One of HotSpot's numbers of up to five bytes. From version 20, no byte of it is 0.
    pub fn number(&self, reader: &mut Reader<'_>, at: &mut u64) -> Option<u32> {
        const FIRST_CONTINUED: u8 = 192;
        let excluded = u32::from(self.int(reader, 0, "Abstract_VM_Version::_vm_major_version")? >= 20);
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = reader.bytes(std::mem::replace(at, at.wrapping_add(1)), 1)?[0];
            sum = sum.wrapping_add(u32::from(byte).checked_sub(excluded)? << shift);
            if byte < FIRST_CONTINUED {
                break;
            }
        }
        Some(sum)
    }
}
