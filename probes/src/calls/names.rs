//! What follows from a call's name alone.

use super::{Role, Signature};
use crate::layout::Hazard;

/// The calls that are folded when they find nothing. A call's place here is its bit in the spool.
pub const POLLS: [&str; 8] = [
    "MPI_Test",
    "MPI_Testany",
    "MPI_Testall",
    "MPI_Testsome",
    "MPI_Iprobe",
    "MPI_Improbe",
    "MPI_Request_get_status",
    "MPI_Win_test",
];

/// Fortran's bindings of these do their work without the C function, so they are probed themselves.
pub const FORTRAN_ONLY: [&str; 17] = [
    "MPI_Attr_get",
    "MPI_Attr_put",
    "MPI_Comm_get_attr",
    "MPI_Comm_set_attr",
    "MPI_Type_get_attr",
    "MPI_Type_set_attr",
    "MPI_Win_get_attr",
    "MPI_Win_set_attr",
    "MPI_Keyval_create",
    "MPI_Comm_create_keyval",
    "MPI_Type_create_keyval",
    "MPI_Win_create_keyval",
    "MPI_Errhandler_create",
    "MPI_Comm_create_errhandler",
    "MPI_File_create_errhandler",
    "MPI_Win_create_errhandler",
    "MPI_Session_create_errhandler",
];

/// The call that a C symbol stands for: `MPI_Send` for `PMPI_Send`, and nothing for Fortran's `MPI_SEND`.
pub fn call_name(symbol: &str) -> Option<&str> {
    let name = symbol.strip_prefix('P').unwrap_or(symbol);
    let rest = name.strip_prefix("MPI_").or_else(|| name.strip_prefix("MPIX_"))?;
    let is_fortran = rest.ends_with("_f") || rest.ends_with("_f08") || !rest.contains(char::is_lowercase);
    (rest.starts_with(char::is_uppercase) && !is_fortran && !rest.contains('.')).then_some(name)
}

/// Queries that take far less time than a probe, and are traced only on request.
pub fn is_trivial(name: &str) -> bool {
    const QUERIES: [&str; 14] = [
        "Wtime",
        "Wtick",
        "Comm_rank",
        "Comm_size",
        "Comm_remote_size",
        "Comm_test_inter",
        "Group_rank",
        "Group_size",
        "Cartdim_get",
        "Type_size",
        "Get_count",
        "Get_address",
        "Aint_add",
        "Aint_diff",
    ];
    const CONVERSIONS: [&str; 8] = ["c2f", "f2c", "c2f08", "f082c", "f2f08", "f082f", "toint", "fromint"];
    let query = name.trim_start_matches("MPI_").trim_end_matches("_c").trim_end_matches("_x");
    QUERIES.contains(&query) || name.rsplit('_').next().is_some_and(|last| CONVERSIONS.contains(&last))
}

/// Whether a datatype's handle may stand for another type afterwards.
pub fn changes_types(name: &str) -> bool {
    name.starts_with("MPI_Type_") || name.starts_with("MPI_File_get_view")
}

/// The hazard that a call sets up, by handing the library a callback.
pub(super) fn hazard_from(name: &str) -> Hazard::Type {
    match name.trim_end_matches("_c") {
        "MPI_Op_create" => Hazard::OPERATOR,
        "MPI_Grequest_start" | "MPIX_Grequest_start" | "MPIX_Grequest_class_create" => Hazard::REQUEST,
        "MPI_Register_datarep" => Hazard::CONVERSION,
        name if name.ends_with("_create_keyval") || name == "MPI_Keyval_create" => Hazard::ATTRIBUTE,
        _ => 0,
    }
}

/// The kinds of callback that may run inside a call.
pub fn hazards_of(name: &str) -> Hazard::Type {
    let lower = name.to_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    let completes = Signature::of(name).is_some_and(|call| matches!(call.role, Role::Complete(_)));
    [
        (Hazard::OPERATOR, completes || mentions(&["reduce", "scan"])),
        (Hazard::REQUEST, completes || mentions(&["request", "cancel"])),
        (Hazard::ATTRIBUTE, mentions(&["attr", "dup", "_free", "disconnect", "finalize"])),
        (Hazard::CONVERSION, mentions(&["file_"])),
    ]
    .iter()
    .filter(|(_, applies)| *applies)
    .fold(Hazard::ERROR_HANDLER, |all, (hazard, _)| all | hazard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_c_functions_are_calls() {
        assert_eq!(call_name("PMPI_Send"), Some("MPI_Send"));
        assert_eq!(call_name("MPI_T_init_thread"), Some("MPI_T_init_thread"));
        for symbol in ["MPI_SEND", "mpi_send_", "MPI_Send_f08", "MPIR_Dup_fn", "PMPI_Send.cold"] {
            assert_eq!(call_name(symbol), None, "{symbol}");
        }
    }

    #[test]
    fn queries_and_conversions_are_trivial() {
        assert!(["MPI_Wtime", "MPI_Type_size_x", "MPI_Comm_f2c", "MPI_Get_count_c"].into_iter().all(is_trivial));
        assert!(!["MPI_Send", "MPI_Initialized", "MPI_Comm_dup"].into_iter().any(is_trivial));
    }
}
