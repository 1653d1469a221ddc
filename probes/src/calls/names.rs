//! Properties of an MPI call that follow from its name alone.

use super::{role::Role, signature::Signature};
use crate::layout::Hazard;

/// The calls that are folded when they are unsuccessful. A call's index here is its bit in the spool.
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

/// The Fortran bindings of these calls never call the C function, so the bindings themselves get probes.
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

/// The call that a C symbol implements: `MPI_Send` for `PMPI_Send`, and `None` for Fortran's `MPI_SEND`.
pub fn call_name(symbol: &str) -> Option<&str> {
    let name = symbol.strip_prefix('P').unwrap_or(symbol);
    let rest = name.strip_prefix("MPI_").or_else(|| name.strip_prefix("MPIX_"))?;
    let is_fortran = rest.ends_with("_f") || rest.ends_with("_f08") || !rest.contains(char::is_lowercase);
    (rest.starts_with(char::is_uppercase) && !is_fortran && !rest.contains('.')).then_some(name)
}

/// Whether the call is a query that takes far less time than a probe. Such calls are traced only on request.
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

/// Whether a call without a signature is known to send nothing, and to create no communicator or window.
pub fn needs_no_record(name: &str) -> bool {
    const FAMILIES: &str = "T_ Type_ Info_ Group_ Op_ Status_ Errhandler_ Error_ Add_error_ Remove_error_ Attr_ \
        Keyval_ Abi_ Buffer_ Pack Unpack Get_ Grequest_ Request_get_status Session_ File_";
    const ENDINGS: &str = "_attr _keyval _errhandler _get_info _set_info _name _buffer _port _mem";
    const CALLS: &str = "Abort Address Cart_coords Cart_get Cart_map Cart_rank Cart_shift Comm_compare Dims_create \
        Dist_graph_neighbors Dist_graph_neighbors_count Finalize Finalized Graph_get Graph_map Graph_neighbors \
        Graph_neighbors_count Graphdims_get Initialized Is_thread_main Pcontrol Query_thread Reduce_local \
        Register_datarep Test_cancelled Topo_test Win_attach Win_detach Win_shared_query";
    const EXTENSIONS: &str = "Query_ GPU_query_ Grequest_ Info_ Type_ Delete_error_ Request_is_complete";
    let starts = |name: &str, list: &str| list.split(' ').any(|start| name.starts_with(start));
    let is_standard = |name: &str| {
        starts(name, FAMILIES)
            || ENDINGS.split(' ').any(|end| name.ends_with(end))
            || CALLS.split(' ').any(|call| call == name)
    };
    is_trivial(name)
        || name.strip_prefix("MPI_").is_some_and(|name| is_standard(name.strip_suffix("_c").unwrap_or(name)))
        || name.strip_prefix("MPIX_").is_some_and(|name| starts(name, EXTENSIONS))
}

/// Whether a datatype's handle may stand for a different type after this call.
pub fn changes_types(name: &str) -> bool {
    name.starts_with("MPI_Type_") || name.starts_with("MPI_File_get_view")
}

/// The kind of callback that this call passes to the library, or 0.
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
    fn a_call_may_communicate_unless_it_is_known_not_to() {
        let local =
            ["MPI_Type_commit", "MPI_Comm_get_attr", "MPI_Reduce_local_c", "MPI_Wtime", "MPIX_Query_cuda_support"];
        assert!(local.into_iter().all(needs_no_record));
        let others = ["MPI_Psend_init", "MPIX_Stream_send", "MPIX_Get_notify", "MPIX_Comm_shrink", "MPI_Teleport"];
        assert!(!others.into_iter().any(|name| needs_no_record(name) || Signature::of(name).is_some()));
        assert_eq!(Signature::of("MPIX_Bcast_init").unwrap().mode, crate::calls::Mode::Persistent);
    }

    #[test]
    fn queries_and_conversions_are_trivial() {
        assert!(["MPI_Wtime", "MPI_Type_size_x", "MPI_Comm_f2c", "MPI_Get_count_c"].into_iter().all(is_trivial));
        assert!(!["MPI_Send", "MPI_Initialized", "MPI_Comm_dup"].into_iter().any(is_trivial));
    }
}
