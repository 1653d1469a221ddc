//! Reads and writes records in their unpacked form: a `Header`, then a body.

use crate::layout::{Header, Note, Script, Title};
use std::{borrow::Cow, ffi::CStr};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub header: Header,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The first record of `bytes`; `None` if it is truncated.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        Some(Self { header, body: bytes.get(size_of::<Header>()..usize::from(header.words) * 8)? })
    }

    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Header>() + self.body.len()
    }

    #[inline]
    pub fn read<Body: FromBytes>(&self) -> Option<Body> {
        Body::read_from_prefix(self.body).ok().map(|(body, _)| body)
    }

    /// Reads a body that may be shorter than its struct, as in older spools. The missing fields are zero.
    #[inline]
    pub fn read_padded<Body: FromBytes + IntoBytes>(&self) -> Body {
        self.read().unwrap_or_else(|| {
            let mut body = Body::new_zeroed();
            body.as_mut_bytes().iter_mut().zip(self.body).for_each(|(to, byte)| *to = *byte);
            body
        })
    }

    /// The name that follows a NOTE.
    pub fn name(&self) -> Cow<'a, str> {
        let bytes = self.body.get(size_of::<Note>()..).unwrap_or_default();
        CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy()
    }

    /// The bytes that follow a SCRIPT's struct, for `Title::parse`.
    pub fn title(&self) -> &'a [u8] {
        self.body.get(size_of::<Script>()..).unwrap_or_default()
    }

    /// A DATA record's argument position and bytes.
    pub fn data(&self) -> (u8, &'a [u8]) {
        let [position, padding] = self.header.detail.to_le_bytes();
        (position, &self.body[..self.body.len().saturating_sub(padding.into())])
    }

    #[inline]
    pub fn append_to(&self, records: &mut Vec<u8>) {
        records.extend_from_slice(self.header.as_bytes());
        records.extend_from_slice(self.body);
    }

    /// Appends a record as a probe would write it. `header.words` is computed from the body.
    pub fn encode(header: Header, body: &(impl IntoBytes + Immutable + ?Sized), to: &mut Vec<u8>) {
        let size = (size_of::<Header>() + size_of_val(body)).next_multiple_of(8);
        let end = to.len() + size;
        to.extend_from_slice(Header { words: (size / 8) as u8, ..header }.as_bytes());
        to.extend_from_slice(body.as_bytes());
        to.resize(end, 0);
    }
}

impl Title {
    /// Returns the title, the region's name and its source file.
    pub fn parse(bytes: &[u8]) -> (Self, [Cow<'_, str>; 2]) {
        let (title, text) = Self::read_from_prefix(bytes).unwrap_or((Self::new_zeroed(), &[]));
        let mut texts = text.split(|&byte| byte == 0);
        (title, [(); 2].map(|()| String::from_utf8_lossy(texts.next().unwrap_or_default())))
    }
}

/// Iterates over consecutive records, and stops at a truncated one.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let record = Record::first(self.0)?;
        self.0 = &self.0[record.size()..];
        Some(record)
    }
}
