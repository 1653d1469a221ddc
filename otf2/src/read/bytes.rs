//! The numbers and the record frames of OTF2's files.

pub const END_OF_CHUNK: u8 = 0;
pub const END_OF_FILE: u8 = 2;

/// The unread part of a chunk. Each method returns `None` if the bytes end too early or make no sense.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub rest: &'a [u8],
    pub is_big_endian: bool,
}

impl<'a> Bytes<'a> {
    /// Skips the header that each chunk begins with, and takes the byte order from it.
    pub fn after_header(chunk: &'a [u8]) -> Option<Self> {
        match chunk.split_first_chunk::<18>()? {
            ([3, order @ (0x23 | 0x42), ..], rest) => Some(Self { rest, is_big_endian: *order == 0x23 }),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    #[inline(always)]
    pub fn skip(&mut self, count: usize) -> Option<()> {
        self.rest.split_off(..count).map(drop)
    }

    /// A number that always takes eight bytes.
    #[inline(always)]
    pub fn full(&mut self) -> Option<u64> {
        let (&bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(if self.is_big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) })
    }

    /// A number without its leading zeros, after a byte with its length. The length 255 stands for all bits set.
    #[inline(always)]
    pub fn long(&mut self) -> Option<u64> {
        match self.rest.first_chunk::<9>() {
            Some(&[length @ 0..8, ref bytes @ ..]) if !self.is_big_endian => {
                self.rest = &self.rest[1 + usize::from(length)..];
                Some(u64::from_le_bytes(*bytes) & ((1 << (8 * length)) - 1))
            }
            _ => {
                let (number, rest) = self.unusual_long()?;
                self.rest = rest;
                Some(number)
            }
        }
    }

    #[cold]
    fn unusual_long(mut self) -> Option<(u64, &'a [u8])> {
        let length = self.byte()?;
        if length == u8::MAX {
            return Some((u64::MAX, self.rest));
        }
        let bytes = self.rest.split_off(..usize::from(length)).filter(|bytes| bytes.len() <= 8)?.iter();
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        Some((if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) }, self.rest))
    }

    #[inline(always)]
    pub fn word(&mut self) -> Option<u32> {
        self.long().map(|number| number as u32)
    }

    /// Skips a record that begins with its length, and returns the bytes from its first field on. Those include what
    /// follows the record, so that `long` can take its fast path.
    #[inline(always)]
    pub fn record(&mut self) -> Option<Self> {
        let length = match self.byte()? {
            u8::MAX => self.full()?.try_into().ok()?,
            length => length.into(),
        };
        let fields = *self;
        self.skip(length).map(|()| fields)
    }
}

#[cfg(test)]
mod tests {
    use super::Bytes;

    #[test]
    fn numbers_are_read_in_both_byte_orders_and_at_the_end_of_the_bytes() {
        let long = |rest: &[u8], is_big_endian| Bytes { rest, is_big_endian }.long();
        assert_eq!([false, true].map(|order| long(&[2, 1, 2], order)), [Some(0x201), Some(0x102)]);
        assert_eq!([false, true].map(|order| long(&[2, 1, 2, 9, 9, 9, 9, 9, 9], order)), [Some(0x201), Some(0x102)]);
        assert_eq!(
            [&[0][..], &[255], &[2, 1], &[9; 10]].map(|rest| long(rest, false)),
            [Some(0), Some(!0), None, None]
        );
    }
}
