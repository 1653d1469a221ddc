//! A location's local definitions, which translate its references and timestamps to the global ones.

use super::bytes::{Bytes, END_OF_CHUNK, END_OF_FILE};
use otf2_sys::{OTF2_ID_MAP_DENSE, OTF2_MappingType_enum};
use std::collections::BTreeMap;

const MAPPING_TABLE: u8 = 5;
const CLOCK_OFFSET: u8 = 6;

enum Mapping {
    Dense(Vec<u32>),
    Sparse(BTreeMap<u32, u32>),
}

/// A time from which the clock's offset changes at a constant rate.
struct Offset {
    time: u64,
    offset: i64,
    slope: f64,
}

#[derive(Default)]
pub struct Local {
    /// Indexed by the kind of reference.
    mappings: Vec<Option<Mapping>>,
    offsets: Vec<Offset>,
}

impl Local {
    /// `None` if the file is damaged.
    pub fn parse(file: &[u8], chunk_bytes: usize) -> Option<Self> {
        let mut local = Self::default();
        for chunk in file.chunks(chunk_bytes) {
            let mut bytes = Bytes::after_header(chunk)?;
            loop {
                match bytes.byte()? {
                    END_OF_CHUNK => break,
                    END_OF_FILE => {
                        // The last offset only ends the interval before it.
                        local.offsets.pop();
                        return Some(local);
                    }
                    MAPPING_TABLE => local.add_mapping(bytes.record()?)?,
                    CLOCK_OFFSET => local.add_offset(bytes.record()?)?,
                    _ => _ = bytes.record()?,
                }
            }
        }
        None
    }

    fn add_mapping(&mut self, mut fields: Bytes<'_>) -> Option<()> {
        let (kind, count, mode) = (usize::from(fields.byte()?), fields.long()?, fields.byte()?);
        self.mappings.resize_with(self.mappings.len().max(kind + 1), || None);
        self.mappings[kind] = Some(match u32::from(mode) {
            OTF2_ID_MAP_DENSE => Mapping::Dense((0..count).map(|_| fields.word()).collect::<Option<_>>()?),
            _ => Mapping::Sparse((0..count).map(|_| fields.word().zip(fields.word())).collect::<Option<_>>()?),
        });
        Some(())
    }

    fn add_offset(&mut self, mut fields: Bytes<'_>) -> Option<()> {
        let (time, offset) = (fields.full()?, fields.long()?.cast_signed());
        if let Some(last) = self.offsets.last_mut() {
            last.slope =
                offset.wrapping_sub(last.offset) as f64 / time.checked_sub(last.time).filter(|&it| it > 0)? as f64;
        }
        self.offsets.push(Offset { time, offset, slope: 0.0 });
        Some(())
    }

    /// A reference that no table has is global already.
    #[inline(always)]
    pub fn global(&self, kind: OTF2_MappingType_enum, id: u32) -> u32 {
        match self.mappings.get(kind as usize) {
            Some(Some(Mapping::Dense(table))) => table.get(id as usize).copied().unwrap_or(id),
            Some(Some(Mapping::Sparse(table))) => table.get(&id).copied().unwrap_or(id),
            _ => id,
        }
    }

    /// Corrects a timestamp exactly as libotf2 does.
    #[inline(always)]
    pub fn global_time(&self, time: u64) -> u64 {
        let [_, later @ ..] = &self.offsets[..] else { return time };
        let Offset { time: start, offset, slope } = self.offsets[later.partition_point(|next| next.time < time)];
        let drift = (slope * time.wrapping_sub(start).cast_signed() as f64).round_ties_even();
        time.wrapping_add_signed(offset.wrapping_add(drift as i64))
    }
}
