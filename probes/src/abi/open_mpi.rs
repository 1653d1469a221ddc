//! Open MPI 4 and 5.

use super::constants::{Constants, LengthLayout, Predefined::AddressOf, ROMIO_MODES, StatusLayout};

pub static CONSTANTS: Constants = Constants {
    handle_bytes: 8,
    any_source: -1,
    any_tag: -1,
    proc_null: -2,
    root: -4,
    in_place: 1,
    status_ignore: 0,
    lock_exclusive: 1,
    world: AddressOf("ompi_mpi_comm_world"),
    self_comm: AddressOf("ompi_mpi_comm_self"),
    no_op: AddressOf("ompi_mpi_op_no_op"),
    plain_errhandlers: [
        AddressOf("ompi_mpi_errors_are_fatal"),
        AddressOf("ompi_mpi_errors_return"),
        AddressOf("ompi_mpi_errors_abort"),
    ],
    error_class_mask: -1,
    truncated: 15,
    status: StatusLayout { bytes: 24, source: 0, length: LengthLayout::Plain(12) },
    file_modes: ROMIO_MODES,
};
