//! Delta compression of one thread's records. It makes them four or five times smaller, in less time than writing the
//! saved bytes would take.
//!
//! A record's shape is its kind, detail and length. Most of its words equal those of its model, the previous record
//! of the same shape, so only the changed words are stored. The preloaded library packs in the same format.

use crate::format::ThreadId;
use rtrace_probes::{
    Record, Records,
    layout::{FAR_STEP, Header, MODEL_HASH, MODEL_WORDS, MODELS},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const HEADER_WORDS: usize = size_of::<Header>() / 8;
/// A marker in place of a record, which resets the history.
const RESET: [u32; 2] = [0; 2];
/// An upper bound on a record's size, packed or not.
pub const MAX_RECORD_BYTES: usize = 2200;

type Model = [u64; MODEL_WORDS as usize];

/// The state that the packer and the unpacker keep in step.
#[derive(FromBytes)]
struct History {
    time: u64,
    shapes: [u32; MODELS as usize],
    models: [Model; MODELS as usize],
}

impl History {
    /// The index of a shape's model. A shape that collides with another replaces it.
    #[inline(always)]
    fn slot(&mut self, shape: u32) -> usize {
        let slot = (shape.wrapping_mul(MODEL_HASH) >> (32 - MODELS.ilog2())) as usize;
        if self.shapes[slot] != shape {
            (self.shapes[slot], self.models[slot]) = (shape, Model::default());
        }
        slot
    }
}

/// Unpacks one record at a time. The body is usually the updated model, so it needs no copy.
pub struct Unpacker {
    history: History,
    header: Header,
    /// The index of the model that is the current body, or `NO_SLOT` if the body is in `other`.
    slot: usize,
    other: [u64; u8::MAX as usize + 1],
}

const NO_SLOT: usize = usize::MAX;

impl Unpacker {
    pub fn new() -> Self {
        Self { history: History::new_zeroed(), header: Header::new_zeroed(), slot: NO_SLOT, other: [0; _] }
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        let words = usize::from(self.header.words.saturating_sub(HEADER_WORDS as u8));
        let body = match self.history.models.get(self.slot) {
            Some(model) => &model[..words.min(model.len())],
            None => &self.other[..words],
        };
        Record { header: self.header, body: body.as_bytes() }
    }

    /// Makes a record that was not packed the current one.
    pub fn set(&mut self, record: Record<'_>) {
        (self.header, self.slot) = (record.header, NO_SLOT);
        self.other.as_mut_bytes()[..record.body.len()].copy_from_slice(record.body);
    }

    /// Unpacks the record at the start of `packed` and returns the remaining bytes, or `None` if it is incomplete.
    #[inline(always)]
    pub fn unpack<'a>(&mut self, thread: u32, mut packed: &'a [u8]) -> Option<&'a [u8]> {
        let [mut shape, mut step]: [u32; 2] = take(&mut packed)?;
        while [shape, step] == RESET {
            (self.history.time, self.history.shapes) = (0, [0; _]);
            [shape, step] = take(&mut packed)?;
        }
        let words = ((shape >> 24) as usize).checked_sub(HEADER_WORDS)?;
        self.history.time =
            if step == FAR_STEP { take(&mut packed)? } else { self.history.time.wrapping_add(step.into()) };
        self.header = zerocopy::transmute!([self.history.time, u64::from(shape) << 32 | u64::from(thread)]);
        if words == 0 {
            return Some(packed);
        }
        self.slot = self.history.slot(shape);
        let [first, second] = self.history.models[self.slot].as_chunks_mut().0 else { return None };
        packed = apply_changes(first, packed)?;
        match words {
            ..=8 => Some(packed),
            9..=16 => apply_changes(second, packed),
            _ => apply_changes(second, packed).and_then(|packed| self.unpack_tail(words, packed)),
        }
    }

    /// Words beyond the model's length are stored as changes from zero.
    fn unpack_tail<'a>(&mut self, words: usize, packed: &'a [u8]) -> Option<&'a [u8]> {
        let (head, tail) = self.other[..words.next_multiple_of(8)].split_at_mut(MODEL_WORDS as usize);
        head.copy_from_slice(&self.history.models[std::mem::replace(&mut self.slot, NO_SLOT)]);
        tail.fill(0);
        tail.as_chunks_mut().0.iter_mut().try_fold(packed, |packed, group| apply_changes(group, packed))
    }
}

/// Unpacks a stream that arrives in pieces, which may end inside a record.
#[derive(Default)]
pub struct StreamUnpacker {
    unpacker: Box<Unpacker>,
    /// The start of a record whose end has not arrived.
    begun: Vec<u8>,
    records: Vec<u8>,
}

impl Default for Unpacker {
    fn default() -> Self {
        Self::new()
    }
}

impl StreamUnpacker {
    /// Returns the records that the piece completes.
    pub fn unpack(&mut self, thread: ThreadId, piece: &[u8]) -> &[u8] {
        self.begun.extend_from_slice(piece);
        self.records.clear();
        let mut rest = &self.begun[..];
        // An incomplete record must not change the history.
        while (rest.len() >= MAX_RECORD_BYTES || after_record(rest).is_some())
            && let Some(after) = self.unpacker.unpack(thread.0, rest)
        {
            self.unpacker.record().append_to(&mut self.records);
            rest = after;
        }
        self.begun.drain(..self.begun.len() - rest.len());
        &self.records
    }
}

/// The bytes after the first record; `None` if that is incomplete.
fn after_record(mut packed: &[u8]) -> Option<&[u8]> {
    let [shape, step] = std::iter::from_fn(|| take::<[u32; 2]>(&mut packed)).find(|&header| header != RESET)?;
    packed = packed.get(if step == FAR_STEP { 8 } else { 0 }..)?;
    for _ in 0..((shape >> 24) as usize).checked_sub(HEADER_WORDS)?.div_ceil(8) {
        let changed: u8 = take(&mut packed)?;
        packed = packed.get(8 * changed.count_ones() as usize..)?;
    }
    Some(packed)
}

/// Reads a mask and the changed words that it marks, updates `group`, and returns the remaining bytes.
#[inline(always)]
fn apply_changes<'a>(group: &mut [u64; 8], mut packed: &'a [u8]) -> Option<&'a [u8]> {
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

/// Appends the packed form of `records` to `to`. Returns `None` unless they are whole records of `thread`.
pub fn pack(thread: u32, records: &[u8], to: &mut Vec<u8>) -> Option<()> {
    let (mut history, mut left) = (History::new_zeroed(), records.len());
    to.extend_from_slice(RESET.as_bytes());
    for record in Records(records).take_while(|record| record.header.thread == thread) {
        let (time, [.., shape]): (_, [u32; 4]) = (record.header.time, zerocopy::transmute!(record.header));
        let step = u32::try_from(time.wrapping_sub(std::mem::replace(&mut history.time, time))).unwrap_or(FAR_STEP);
        to.extend_from_slice([shape, step].as_bytes());
        if step == FAR_STEP {
            to.extend(time.to_le_bytes());
        }
        for (nth, group) in record.body.chunks(64).enumerate() {
            let (mask, mut spare) = (to.len(), [0; 8]);
            let slot = history.slot(shape);
            let known = history.models[slot].as_chunks_mut::<8>().0.get_mut(nth).unwrap_or(&mut spare);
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
