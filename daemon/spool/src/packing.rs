//! Makes one thread's records four or five times smaller, in less time than the bytes would take to write. Most words of a
//! record equal those of the last one of its shape. The in-process probes pack in the same way.

use rtrace_probes::{
    Records,
    layout::{FAR_STEP, Header, MODEL_HASH, MODEL_WORDS, MODELS},
};
use zerocopy::{FromBytes, IntoBytes};

const HEADER_WORDS: usize = size_of::<Header>() / 8;
/// In place of a record: all before it is forgotten.
const AFRESH: [u32; 2] = [0; 2];
/// More than any record takes, packed or not.
pub const MAX_RECORD_BYTES: usize = 2200;

type Model = [u64; MODEL_WORDS as usize];

/// What packing and unpacking both remember.
pub struct Memory {
    time: u64,
    models: [(u32, Model); MODELS as usize],
}

impl Default for Memory {
    fn default() -> Self {
        Self { time: 0, models: [Default::default(); _] }
    }
}

impl Memory {
    #[inline]
    fn model(&mut self, shape: u32) -> &mut Model {
        let slot = &mut self.models[(shape.wrapping_mul(MODEL_HASH) >> (32 - MODELS.ilog2())) as usize];
        if slot.0 != shape {
            *slot = (shape, Model::default());
        }
        &mut slot.1
    }

    /// Appends the record at the start of `packed`. If that is cut short, this memory is of no further use.
    #[inline(always)]
    pub fn unpack(&mut self, thread: u32, packed: &mut &[u8], records: &mut Vec<u8>) -> Option<()> {
        let [shape, step]: [u32; 2] = take(packed)?;
        if [shape, step] == AFRESH {
            *self = Self::default();
            return Some(());
        }
        let (words, start) = (((shape >> 24) as usize).checked_sub(HEADER_WORDS)?, records.len());
        self.time = if step == FAR_STEP { take(packed)? } else { self.time.wrapping_add(step.into()) };
        records.extend_from_slice([self.time, u64::from(shape) << 32 | u64::from(thread)].as_bytes());
        if words > 0 {
            let mut groups = self.model(shape).as_chunks_mut::<8>().0.iter_mut();
            for _ in 0..words.div_ceil(8) {
                let (mut spare, mut changed) = ([0; 8], take::<u8>(packed)?);
                let group = groups.next().unwrap_or(&mut spare);
                while changed != 0 {
                    group[changed.trailing_zeros() as usize % 8] = take(packed)?;
                    changed &= changed - 1;
                }
                records.extend_from_slice(group.as_bytes());
            }
            records.truncate(start + 8 * (HEADER_WORDS + words));
        }
        Some(())
    }
}

#[inline]
fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(value, rest)| {
        *bytes = rest;
        value
    })
}

/// Appends to `to`. `None` unless they are whole records of this thread.
pub fn pack(thread: u32, records: &[u8], to: &mut Vec<u8>) -> Option<()> {
    let (mut memory, mut left) = (Memory::default(), records.len());
    to.extend_from_slice(AFRESH.as_bytes());
    for record in Records(records).take_while(|record| record.header.thread == thread) {
        let (time, [.., shape]): (_, [u32; 4]) = (record.header.time, zerocopy::transmute!(record.header));
        let step = u32::try_from(time.wrapping_sub(std::mem::replace(&mut memory.time, time))).unwrap_or(FAR_STEP);
        to.extend_from_slice([shape, step].as_bytes());
        if step == FAR_STEP {
            to.extend(time.to_le_bytes());
        }
        for (nth, group) in record.body.chunks(64).enumerate() {
            let (mask, mut spare) = (to.len(), [0; 8]);
            let known = memory.model(shape).as_chunks_mut::<8>().0.get_mut(nth).unwrap_or(&mut spare);
            to.push(0);
            for (bit, (word, known)) in group.as_chunks::<8>().0.iter().zip(known).enumerate() {
                if std::mem::replace(known, u64::from_le_bytes(*word)) != *known {
                    to[mask] |= 1 << bit;
                    to.extend_from_slice(word);
                }
            }
        }
        left -= record.size();
    }
    (left == 0).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_probes::Record;

    #[test]
    fn records_come_back_as_they_were() {
        let (mut records, mut packed, mut again) = (vec![], vec![], vec![]);
        for nth in 0..600u64 {
            let (time, detail) = (nth.pow(2 + nth as u32 % 5), (nth * nth % 300) as u16);
            let body: Vec<u64> = (0..nth % 20).map(|at| nth / (at * 40 + 1)).collect();
            Record::encode(Header { time, thread: 7, detail, kind: 24, words: 0 }, &body[..], &mut records);
        }
        (0..2).for_each(|_| pack(7, &records, &mut packed).unwrap());
        let (mut memory, mut rest) = (Memory::default(), &packed[..]);
        while memory.unpack(7, &mut rest, &mut again).is_some() {}
        assert_eq!(again, records.repeat(2));
        assert_eq!([pack(8, &records, &mut packed), pack(7, &records[..records.len() - 8], &mut packed)], [None; 2]);
    }
}
