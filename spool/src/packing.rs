//! Makes one thread's records four or five times smaller, in less time than the bytes would take to write. Most words of a
//! record equal those of the last one of its shape. The in-process probes pack in the same way.

use rtrace_probes::{
    Record, Records,
    layout::{FAR_STEP, Header, MODEL_HASH, MODEL_WORDS, MODELS},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const HEADER_WORDS: usize = size_of::<Header>() / 8;
/// In place of a record: all before it is forgotten.
const AFRESH: [u32; 2] = [0; 2];
/// More than any record takes, packed or not.
pub const MAX_RECORD_BYTES: usize = 2200;

type Model = [u64; MODEL_WORDS as usize];

/// What packing and unpacking both remember.
#[derive(FromBytes)]
struct Memory {
    time: u64,
    shapes: [u32; MODELS as usize],
    models: [Model; MODELS as usize],
}

impl Memory {
    /// The place of a shape's model.
    #[inline(always)]
    fn slot(&mut self, shape: u32) -> usize {
        let slot = (shape.wrapping_mul(MODEL_HASH) >> (32 - MODELS.ilog2())) as usize;
        if self.shapes[slot] != shape {
            (self.shapes[slot], self.models[slot]) = (shape, Model::default());
        }
        slot
    }
}

/// Holds one record at a time. Its body is mostly its model, and so is never copied.
pub struct Unpacker {
    memory: Memory,
    header: Header,
    /// Of the model that is the body. If there is no such slot, the body is in `other`.
    slot: usize,
    other: [u64; u8::MAX as usize + 1],
}

const NO_SLOT: usize = usize::MAX;

impl Unpacker {
    pub fn new() -> Self {
        Self { memory: Memory::new_zeroed(), header: Header::new_zeroed(), slot: NO_SLOT, other: [0; _] }
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        let words = usize::from(self.header.words.saturating_sub(HEADER_WORDS as u8));
        let body = match self.memory.models.get(self.slot) {
            Some(model) => &model[..words.min(model.len())],
            None => &self.other[..words],
        };
        Record { header: self.header, body: body.as_bytes() }
    }

    /// Takes a record that was not packed.
    pub fn hold(&mut self, record: Record<'_>) {
        (self.header, self.slot) = (record.header, NO_SLOT);
        self.other.as_mut_bytes()[..record.body.len()].copy_from_slice(record.body);
    }

    /// Takes the record at the start of `packed`, and returns what follows. `None` if no whole one starts there.
    #[inline(always)]
    pub fn unpack<'a>(&mut self, thread: u32, mut packed: &'a [u8]) -> Option<&'a [u8]> {
        let [mut shape, mut step]: [u32; 2] = take(&mut packed)?;
        while [shape, step] == AFRESH {
            (self.memory.time, self.memory.shapes) = (0, [0; _]);
            [shape, step] = take(&mut packed)?;
        }
        let words = ((shape >> 24) as usize).checked_sub(HEADER_WORDS)?;
        self.memory.time =
            if step == FAR_STEP { take(&mut packed)? } else { self.memory.time.wrapping_add(step.into()) };
        self.header = zerocopy::transmute!([self.memory.time, u64::from(shape) << 32 | u64::from(thread)]);
        if words == 0 {
            return Some(packed);
        }
        self.slot = self.memory.slot(shape);
        let [first, second] = self.memory.models[self.slot].as_chunks_mut().0 else { return None };
        packed = change(first, packed)?;
        match words {
            ..=8 => Some(packed),
            9..=16 => change(second, packed),
            _ => change(second, packed).and_then(|packed| self.unpack_tail(words, packed)),
        }
    }

    /// Beyond its model, a record is compared with zeros.
    fn unpack_tail<'a>(&mut self, words: usize, packed: &'a [u8]) -> Option<&'a [u8]> {
        let (head, tail) = self.other[..words.next_multiple_of(8)].split_at_mut(MODEL_WORDS as usize);
        head.copy_from_slice(&self.memory.models[std::mem::replace(&mut self.slot, NO_SLOT)]);
        tail.fill(0);
        tail.as_chunks_mut().0.iter_mut().try_fold(packed, |packed, group| change(group, packed))
    }
}

/// Applies a mask of changed words, and those words. Returns what follows them.
#[inline(always)]
fn change<'a>(group: &mut [u64; 8], mut packed: &'a [u8]) -> Option<&'a [u8]> {
    let mut changed: u8 = take(&mut packed)?;
    while changed != 0 {
        group[changed.trailing_zeros() as usize % 8] = take(&mut packed)?;
        changed &= changed - 1;
    }
    Some(packed)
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
    let (mut memory, mut left) = (Memory::new_zeroed(), records.len());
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
            let slot = memory.slot(shape);
            let known = memory.models[slot].as_chunks_mut::<8>().0.get_mut(nth).unwrap_or(&mut spare);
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

    #[test]
    fn records_come_back_as_they_were() {
        let (mut records, mut packed, mut again) = (vec![], vec![], vec![]);
        for nth in 0..600u64 {
            let (time, detail) = (nth.pow(2 + nth as u32 % 5), (nth * nth % 300) as u16);
            let body: Vec<u64> =
                (0..if nth % 50 == 0 { 253 } else { nth % 20 }).map(|at| nth / (at * 40 + 1)).collect();
            Record::encode(Header { time, thread: 7, detail, kind: 24, words: 0 }, &body[..], &mut records);
        }
        (0..2).for_each(|_| pack(7, &records, &mut packed).unwrap());
        let (mut unpacker, mut rest) = (Unpacker::new(), &packed[..]);
        while let Some(later) = unpacker.unpack(7, rest) {
            unpacker.record().append_to(&mut again);
            rest = later;
        }
        assert_eq!(again, records.repeat(2));
        assert_eq!([pack(8, &records, &mut packed), pack(7, &records[..records.len() - 8], &mut packed)], [None; 2]);
    }
}
