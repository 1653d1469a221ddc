//! MPICH, and the libraries that share its ABI.

use super::constants::{Constants, LengthLayout, Predefined::Value, ROMIO_MODES, StatusLayout};

pub static CONSTANTS: Constants = Constants {
    handle_bytes: 4,
    any_source: -2,
    any_tag: -1,
    proc_null: -1,
    root: -3,
    in_place: u64::MAX,
    status_ignore: 1,
    lock_exclusive: 234,
    world: Value(0x4400_0000),
    self_comm: Value(0x4400_0001),
    no_op: Value(0x5800_000e),
    plain_errhandlers: [Value(0x5400_0000), Value(0x5400_0001), Value(0x5400_0003)],
    error_class_mask: 0x7f,
    truncated: 14,
    status: StatusLayout { bytes: 20, source: 8, length: LengthLayout::Split(0) },
    file_modes: ROMIO_MODES,
};
