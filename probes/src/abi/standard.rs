//! MPI 5's standard ABI. It lets each library choose where a status has the message's length; this is MPICH's choice.

use super::constants::{Constants, FileModes, LengthLayout, Predefined::Value, StatusLayout};

pub static CONSTANTS: Constants = Constants {
    handle_bytes: 8,
    any_source: -1,
    any_tag: -2,
    proc_null: -3,
    root: -4,
    in_place: 1,
    status_ignore: 0,
    lock_exclusive: 301,
    world: Value(0x101),
    self_comm: Value(0x102),
    no_op: Value(0x3d),
    plain_errhandlers: [Value(0x141), Value(0x142), Value(0x143)],
    error_class_mask: 0x7f,
    truncated: 15,
    status: StatusLayout { bytes: 32, source: 0, length: LengthLayout::Split(12) },
    file_modes: FileModes {
        append: 1,
        create: 2,
        delete_on_close: 4,
        exclusive: 8,
        read_only: 16,
        sequential: 64,
        unique_open: 128,
        write_only: 256,
    },
};

/// The sizes of the predefined datatypes on 64-bit Linux, by the low byte of the handle; 0 for an unused handle.
///
/// Fortran's default kinds are assumed to have their usual sizes.
pub fn type_sizes() -> [u8; 256] {
    std::array::from_fn(|low| match low {
        // These handles encode the logarithm of their size.
        0x40..=0x7f | 0xc0..=0xff => 1 << (low >> 3 & 7),
        // packed, bool
        0x07 | 0x38 | 0x39 => 1,
        // short
        0x08 | 0x0c => 2,
        // int, float, wchar_t
        0x09 | 0x0d | 0x10 | 0x3c => 4,
        // short with int
        0x2c => 6,
        // addresses and counts, long, float complex, double, float with int, two ints
        0x01..=0x03 | 0x0a | 0x0b | 0x0e | 0x0f | 0x12..=0x14 | 0x28 | 0x2b => 8,
        // double or long with int
        0x29 | 0x2a => 12,
        // double complex, long double
        0x16 | 0x17 | 0x20 => 16,
        // long double with int
        0x2d => 20,
        // long double complex
        0x24 | 0x25 => 32,
        // Fortran: character; logical, integer, real; complex, double precision, pairs; double complex and its pair
        0x1e => 1,
        0x18..=0x1a => 4,
        0x1b | 0x1c | 0x30 | 0x32 => 8,
        0x1d | 0x31 => 16,
        _ => 0,
    })
}
