//! Makes one thread's records four or five times smaller, in less time than the bytes would take to write. Most words of a
//! record equal those of the last one of its kind.

use rtrace_probes::{Records, layout::Header};
use zerocopy::{FromBytes, IntoBytes};

type Word = [u8; 8];

const HEADER_WORDS: usize = size_of::<Header>() / 8;
/// In place of a time's difference: the whole time follows.
const FAR: u32 = u32::MAX;

/// Where the last record lay whose detail, kind and length have this slot.
struct Models([(u32, u32); 256]);

impl Models {
    /// Returns the place of the record to compare with, and has the one at `place` take over.
    #[inline]
    fn replace(&mut self, shape: u32, place: usize) -> Option<usize> {
        let slot = &mut self.0[(shape.wrapping_mul(0x9e37_79b1) >> 24) as usize];
        let (known, before) = std::mem::replace(slot, (shape, place as u32));
        (known == shape).then_some(before as usize)
    }
}

/// Appends to `to`. `None` unless they are whole records of this thread, in which case `to` is of no use.
pub fn pack(thread: u32, records: &[u8], to: &mut Vec<u8>) -> Option<()> {
    let (words, mut models, mut place, mut time) = (records.as_chunks::<8>().0, Models([(0, 0); _]), 0, 0u64);
    to.extend((records.len() as u32).to_le_bytes());
    for record in Records(records) {
        let [owner, shape] = <[u32; 2]>::read_from_bytes(&words[place + 1]).ok()?;
        (owner == thread).then_some(())?;
        let step = u32::try_from(record.header.time.wrapping_sub(std::mem::replace(&mut time, record.header.time)))
            .unwrap_or(FAR);
        to.extend_from_slice([shape, step].as_bytes());
        if step == FAR {
            to.extend(time.to_le_bytes());
        }
        let body = record.body.as_chunks::<8>().0;
        let model = (!body.is_empty()).then(|| models.replace(shape, place)).flatten();
        let model = model.map_or(&NOTHING[..], |model| &words[model + HEADER_WORDS..]);
        for (group, model) in body.chunks(8).zip(model.chunks(8)) {
            let changed =
                group.iter().zip(model).rev().fold(0u8, |bits, (word, known)| bits << 1 | u8::from(word != known));
            to.push(changed);
            set_bits(changed).for_each(|nth| to.extend_from_slice(&group[nth]));
        }
        place += HEADER_WORDS + body.len();
    }
    (place * 8 == records.len()).then_some(())
}

static NOTHING: [Word; 256] = [[0; 8]; _];

#[inline]
fn set_bits(bits: u8) -> impl Iterator<Item = usize> {
    let rest = |&bits: &u8| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
    std::iter::successors(Some(bits).filter(|&bits| bits != 0), rest).map(|bits| bits.trailing_zeros() as usize)
}

#[inline]
fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(value, rest)| {
        *bytes = rest;
        value
    })
}

/// `records` has the length with which `packed` starts.
pub fn unpack(thread: u32, mut packed: &[u8], records: &mut [u8]) -> Option<()> {
    let (packed, words) = (&mut packed, records.as_chunks_mut::<8>().0);
    let (mut models, mut place, mut time) = (Models([(0, 0); _]), 0, 0u64);
    take::<u32>(packed)?;
    while let Some([shape, step]) = take::<[u32; 2]>(packed) {
        time = if step == FAR { take(packed)? } else { time.wrapping_add(step.into()) };
        let (before, rest) = words.split_at_mut_checked(place)?;
        let ([first, second], body) =
            rest.get_mut(..(shape >> 24) as usize)?.split_first_chunk_mut::<HEADER_WORDS>()?;
        (*first, *second) = (time.to_le_bytes(), zerocopy::transmute!([thread, shape]));
        if !body.is_empty() {
            let model = models.replace(shape, place).map_or(&NOTHING[..], |model| &before[model + HEADER_WORDS..]);
            body.copy_from_slice(&model[..body.len()]);
        }
        for group in body.chunks_mut(8) {
            for nth in set_bits(take(packed)?) {
                *group.get_mut(nth)? = take(packed)?;
            }
        }
        place += HEADER_WORDS + body.len();
    }
    (place * 8 == records.len()).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_probes::Record;

    fn sample() -> Vec<u8> {
        let mut records = vec![];
        for nth in 0..600u64 {
            let header = Header {
                time: nth.pow(2 + nth as u32 % 5),
                thread: 7,
                detail: (nth * nth % 300) as u16,
                kind: 24,
                words: 0,
            };
            let body: Vec<u64> = (0..nth % 20).map(|at| nth / (at * 40 + 1)).collect();
            Record::encode(header, &body[..], &mut records);
        }
        records
    }

    #[test]
    fn records_come_back_as_they_were() {
        let (records, mut packed) = (sample(), vec![]);
        pack(7, &records, &mut packed).unwrap();
        let mut again = vec![0xff; records.len()];
        unpack(7, &packed, &mut again).unwrap();
        assert_eq!(again, records);
        assert_eq!([pack(8, &records, &mut vec![]), pack(7, &records[..records.len() - 8], &mut vec![])], [None; 2]);
    }

    #[test]
    fn any_bytes_are_unpacked_or_refused() {
        let (records, mut packed) = (sample(), vec![]);
        pack(7, &records, &mut packed).unwrap();
        let is_refused = |at: usize| {
            let mut damaged = packed.clone();
            damaged[at] ^= 1 << (at % 7);
            unpack(7, &damaged, &mut records.clone()).is_none()
        };
        assert!((0..2000).filter(|&at| is_refused(at)).count() > 0);
    }
}
