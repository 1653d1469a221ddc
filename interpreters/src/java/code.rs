//! HotSpot's compiled code: the piece at an address, and the methods that were inlined at a call in it.

use super::layout::{Layout, c_string};
use crate::memory::Reader;

const MAX_HEAPS: u64 = 8;
const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 1 << 12;
const MAX_INLINED: usize = 64;
const MAX_TABLE_BYTES: u64 = 1 << 20;

/// A compiled method, or a stub.
pub struct Blob {
    address: u64,
    pub code: u64,
    /// The prologue ends this far into the code.
    pub prologue_bytes: u64,
    /// 0 for a stub that has no frame of a fixed size.
    pub frame_words: u64,
    pub method: Option<u64>,
}

/// A heap has a byte for each of its segments, which says how far back the segment's block begins.
fn block_in(layout: &Layout, reader: &mut Reader<'_>, heap: u64, address: u64) -> Option<u64> {
    let [memory, map] = ["CodeHeap::_memory", "CodeHeap::_segmap"].map(|field| heap.checked_add(layout.get(field)?));
    let start = layout.word(reader, memory?, "VirtualSpace::_low")?;
    (start..layout.word(reader, memory?, "VirtualSpace::_high")?).contains(&address).then_some(())?;
    let map = layout.word(reader, map?, "VirtualSpace::_low")?;
    let shift = layout.int(reader, heap, "CodeHeap::_log2_segment_size").filter(|&shift| shift < 32)?;
    let mut segment = (address - start) >> shift;
    for _ in 0..MAX_HOPS {
        match reader.bytes(map.checked_add(segment)?, 1)?[0] {
            0 => return Some(start + (segment << shift)),
            FREE_SEGMENT => break,
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}

impl Blob {
    pub fn at(layout: &Layout, reader: &mut Reader<'_>, address: u64) -> Option<Self> {
        let list = layout.word(reader, 0, "CodeCache::_heaps")?;
        let count = layout.int(reader, list, "GrowableArrayBase::_len GenericGrowableArray::_len")?;
        let heaps = layout.word(reader, list, "GrowableArray<int>::_data")?;
        let block = (0..count.min(MAX_HEAPS))
            .find_map(|nth| reader.word(heaps, 8 * nth).and_then(|heap| block_in(layout, reader, heap, address)))?;
        let blob = block.checked_add(layout.get("HeapBlock")?)?;
        let name = layout.word(reader, blob, "CodeBlob::_name").and_then(|name| c_string(reader, name))?;
        let code = (layout.word(reader, blob, "CodeBlob::_code_begin"))
            .or_else(|| blob.checked_add(layout.int(reader, blob, "CodeBlob::_code_offset")?))?;
        let method = layout.word(reader, blob, "CompiledMethod::_method nmethod::_method");
        Some(Self {
            address: blob,
            code,
            prologue_bytes: layout.short(reader, blob, "CodeBlob::_frame_complete_offset")?,
            frame_words: layout
                .int(reader, blob, "CodeBlob::_frame_size")
                .filter(|&words| words < 1 << 20)
                .unwrap_or(0),
            method: method.filter(|_| name.ends_with("nmethod")),
        })
    }

    /// The start and the end of the table of calls, the scopes that it refers to, and the methods that those refer to.
    fn tables(&self, layout: &Layout, reader: &mut Reader<'_>) -> Option<[u64; 4]> {
        let blob = self.address;
        let after = |reader: &mut Reader<'_>, start: u64, field| start.checked_add(layout.int(reader, blob, field)?);
        let Some(data) = layout.word(reader, blob, "nmethod::_immutable_data") else {
            let [start, end, methods] =
                ["nmethod::_scopes_pcs_offset", "nmethod::_dependencies_offset", "nmethod::_metadata_offset"]
                    .map(|field| after(reader, blob, field));
            return Some([start?, end?, layout.word(reader, blob, "CompiledMethod::_scopes_data_begin")?, methods?]);
        };
        let methods = layout.word(reader, blob, "CodeBlob::_mutable_data")?;
        let scopes = after(reader, data, "nmethod::_scopes_data_offset")?;
        Some([
            after(reader, data, "nmethod::_scopes_pcs_offset")?,
            scopes,
            scopes,
            after(reader, methods, "CodeBlob::_relocation_size")?,
        ])
    }

    /// The methods that are in the call before `return_address`, innermost first, each with the index of its bytecode.
    pub fn scopes(
        &self,
        layout: &Layout,
        reader: &mut Reader<'_>,
        return_address: u64,
    ) -> Option<Vec<(u64, Option<u64>)>> {
        let ([start, end, scopes, methods], wanted) =
            (self.tables(layout, reader)?, return_address.checked_sub(self.code)?);
        let mut entries =
            (start..end.min(start.saturating_add(MAX_TABLE_BYTES))).step_by(layout.get("PcDesc")?.max(1) as usize);
        let entry = entries.find(|&entry| layout.int(reader, entry, "PcDesc::_pc_offset") == Some(wanted))?;
        let (mut next, mut all) = (layout.int(reader, entry, "PcDesc::_scope_decode_offset")?, vec![]);
        while next != 0 && all.len() < MAX_INLINED {
            let mut at = scopes.checked_add(next)?;
            // The last two count from 1.
            let [caller, method, bytecode] = [(); 3].map(|()| layout.number(reader, &mut at).map(u64::from));
            all.push((reader.word(methods, 8 * method?.checked_sub(1)?)?, bytecode?.checked_sub(1)));
            next = caller?;
        }
        Some(all).filter(|all| all.last().map(|&(outermost, _)| outermost) == self.method)
    }
}
