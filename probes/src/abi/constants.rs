//! What an MPI library's binary interface fixes: the values of its constants, and the layout of a status.

use crate::layout::STATUS_BYTES;

/// The value of a predefined handle: a constant, or the address of one of the library's symbols.
#[derive(Clone, Copy, Debug)]
pub enum Predefined {
    Value(u64),
    AddressOf(&'static str),
}

#[derive(Debug)]
pub struct Constants {
    pub handle_bytes: u8,
    pub any_source: i32,
    pub any_tag: i32,
    pub proc_null: i32,
    pub root: i32,
    pub in_place: u64,
    pub status_ignore: u64,
    pub lock_exclusive: i32,
    pub world: Predefined,
    pub self_comm: Predefined,
    pub no_op: Predefined,
    /// The error handlers that run no user code.
    pub plain_errhandlers: [Predefined; 3],
    /// The bits of an error code that contain its class.
    pub(super) error_class_mask: i32,
    /// The class `MPI_ERR_TRUNCATE`.
    pub(super) truncated: i32,
    pub status: StatusLayout,
    pub file_modes: FileModes,
}

#[derive(Debug)]
pub struct StatusLayout {
    pub bytes: u8,
    /// The offset of the source. The tag and the error follow it.
    pub(super) source: u8,
    pub(super) length: LengthLayout,
}

#[derive(Debug)]
pub(super) enum LengthLayout {
    /// An int for "cancelled" at this offset, then a 64-bit length.
    Plain(usize),
    /// The length's low half at this offset, then its high half shifted left by one, with "cancelled" in the lowest
    /// bit.
    Split(usize),
}

#[derive(Debug)]
pub struct FileModes {
    pub create: i32,
    pub read_only: i32,
    pub write_only: i32,
    pub delete_on_close: i32,
    pub unique_open: i32,
    pub exclusive: i32,
    pub append: i32,
    pub sequential: i32,
}

/// ROMIO's values, which MPICH and Open MPI both use.
pub(super) const ROMIO_MODES: FileModes = FileModes {
    create: 1,
    read_only: 2,
    write_only: 4,
    delete_on_close: 16,
    unique_open: 32,
    exclusive: 64,
    append: 128,
    sequential: 256,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    pub bytes: u64,
    pub cancelled: bool,
}

impl Constants {
    /// Extracts a handle from a register's value, whose upper half is undefined if handles have 32 bits.
    #[inline]
    pub fn handle(&self, word: u64) -> u64 {
        if self.handle_bytes == 4 { word & u64::from(u32::MAX) } else { word }
    }

    /// Truncation is the only error after which a receive has still consumed its message.
    pub fn is_truncation(&self, error: i32) -> bool {
        error & self.error_class_mask == self.truncated
    }

    pub fn read_status(&self, raw: &[u8; STATUS_BYTES as usize]) -> Status {
        let int = |at: usize| u32::from_le_bytes([raw[at], raw[at + 1], raw[at + 2], raw[at + 3]]);
        let wide = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let (bytes, cancelled) = match self.status.length {
            LengthLayout::Plain(at) => (wide(int(at + 4), int(at + 8)), int(at) != 0),
            LengthLayout::Split(at) => (wide(int(at), int(at + 4) >> 1), int(at + 4) & 1 != 0),
        };
        let [source, tag, error] = [0, 4, 8].map(|at| int(usize::from(self.status.source) + at).cast_signed());
        Status { source, tag, error, bytes, cancelled }
    }
}
