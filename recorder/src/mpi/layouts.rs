//! Recognises an MPI library's ABI, and works out where its objects have the fields that the probes read.

use rtrace_binary::{
    code::{data_used_by, field_returned_by, only_table_call, struct_returned_by, variable_passed_to},
    elf::{Image, Rule},
};
use rtrace_probes::{
    abi::{self, Abi, Predefined},
    layout::{Address, Addressing, Family, Field, Library, PAGE_BYTES},
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromZeros;

pub type Symbols<'a> = FxHashMap<&'a str, u64>;

/// MPICH's object pools. Only a statically linked program has symbols for them.
const POOLS: [&str; 5] =
    ["MPIR_Comm_builtin", "MPIR_Comm_mem", "MPIR_Datatype_direct", "MPIR_Datatype_mem", "MPIR_Request_mem"];

/// The function in which Open MPI waits for its internal requests.
pub const OPEN_MPI_WAIT: &str = "ompi_request_default_wait";

pub fn recognise(image: &Image<'_>, symbols: &Symbols<'_>) -> Option<Abi> {
    const OPEN_MPI_WORLD: &str = "ompi_mpi_comm_world";
    let is_standard = symbols.contains_key("abi_datatype_builtins")
        || image.dynamic_strings(object::elf::DT_SONAME).any(|name| name.starts_with("libmpi_abi"));
    // Open MPI 6 has its objects in `libopen_mpi`.
    let imports_world = || symbols.contains_key("PMPI_Init") && image.imports().any(|name| name == OPEN_MPI_WORLD);
    if symbols.contains_key(OPEN_MPI_WORLD) || !is_standard && imports_world() {
        return Some(Abi::OpenMpi);
    }
    // The standard ABI does not define the objects behind its handles, and rtrace knows only MPICH's.
    ["MPIR_Err_create_code", "MPIR_Dup_fn"].iter().find(|&name| symbols.contains_key(name))?;
    Some(if is_standard { Abi::Standard } else { Abi::Mpich })
}

/// If the file has Open MPI's UCX layer, returns the key and the value for the probes' map `ucx_receives`.
pub fn ucx_receive(image: &Image<'_>) -> Option<(u32, u32)> {
    const TEST: &str = "ucp_request_test";
    image.imports().find(|&name| name == TEST)?;
    let function = image.definitions().find(|symbol| symbol.name == "mca_pml_ucx_recv")?.address;
    Some((function as u32 % PAGE_BYTES, variable_passed_to(image, function, TEST)?))
}

/// Whether the library is compiled with frame pointers: those of the `functions` that save their return address save the
/// frame pointer next to it.
pub fn has_frame_records(image: &Image<'_>, functions: impl Iterator<Item = u64>) -> bool {
    const SAMPLED: usize = 32;
    let largest =
        |rules: Vec<Rule>| rules.into_iter().max_by_key(|rule| (rule.saved_return_address, rule.saved_frame_pointer));
    let mut frames = functions.take(SAMPLED).filter_map(|function| largest(image.rules(function)?));
    frames.all(|rule| rule.saved_return_address.is_none_or(|distance| rule.saved_frame_pointer == Some(distance + 8)))
}

/// The layout is a guess from machine code. The probes check it against known values before they rely on it.
pub fn describe(image: &Image<'_>, symbols: &Symbols<'_>, abi: Abi) -> Library {
    let constants = abi.constants();
    let function = |name: &str| symbols.get(format!("PMPI_{name}").as_str()).copied();
    let field = |query| {
        function(query)
            .and_then(|at| field_returned_by(image, at))
            .map_or(Field::new_zeroed(), |found| Field { via: found.via, offset: found.offset })
    };
    let address = |handle| address_of(image, symbols, handle);
    let mut library = Library {
        world: address(constants.world),
        self_comm: address(constants.self_comm),
        no_op: address(constants.no_op),
        plain_errhandlers: constants.plain_errhandlers.map(address),
        in_place: constants.in_place,
        status_ignore: constants.status_ignore,
        any_source: constants.any_source,
        any_tag: constants.any_tag,
        proc_null: constants.proc_null,
        root: constants.root,
        rank: field("Comm_rank"),
        size: field("Comm_size"),
        remote_size: field("Comm_remote_size"),
        handle_bytes: constants.handle_bytes,
        status_bytes: constants.status.bytes,
        ..Library::new_zeroed()
    };
    if library.remote_size.offset == 0 && function("Comm_remote_size").is_none() {
        library.remote_size = remote_size_beside(abi, library.rank, library.size);
    }
    if abi == Abi::OpenMpi {
        library.family = Family::OPEN_MPI;
        [library.int_type, library.double_type, library.empty_request] =
            ["ompi_mpi_int", "ompi_mpi_double", "ompi_request_empty"].map(Predefined::AddressOf).map(address);
        [library.pml, library.pml_component] =
            ["mca_pml", "mca_pml_base_selected_component"].map(Predefined::AddressOf).map(address);
        if let Some(call) = function("Recv").and_then(|at| only_table_call(image, at)) {
            (library.pml_receive, library.receive_frame_bytes) = (call.offset_in_table, call.frame_bytes);
        }
    } else {
        library.family = if abi == Abi::Mpich { Family::MPICH } else { Family::STANDARD };
        let fillers = [("Request_get_status", 2), ("Wait", 1), ("Test", 2), ("Waitall", 2)];
        let status = fillers.iter().find_map(|&(name, argument)| struct_returned_by(image, function(name)?, argument));
        library.request_status = status.and_then(|offset| offset.try_into().ok()).unwrap_or(0);
        library.standard_sizes = abi::standard_type_sizes();
        let users = ["Comm_rank", "Type_size", "Cancel", "Wait"].into_iter().filter_map(function);
        let named = POOLS.iter().filter_map(|name| symbols.get(name).copied());
        let candidates = pool_candidates(named.chain(users.flat_map(|function| data_used_by(image, function))));
        library.candidates.iter_mut().zip(candidates).for_each(|(slot, address)| *slot = address);
    }
    library
}

/// A static link omits `MPI_Comm_remote_size` if the program does not call it. In Open MPI the field is next to that
/// of the size, and in MPICH next to that of the rank.
fn remote_size_beside(abi: Abi, rank: Field, size: Field) -> Field {
    match abi {
        Abi::OpenMpi => Field { via: size.via + 8, ..size },
        Abi::Mpich | Abi::Standard => Field { offset: rank.offset.saturating_sub(4), ..rank },
    }
}

/// MPICH does not export its object pools, but functions that take a handle refer to them. `named` has the addresses
/// that those functions refer to.
fn pool_candidates(named: impl Iterator<Item = u64>) -> impl Iterator<Item = u32> {
    let (named, mut seen): (Vec<_>, _) = (named.collect(), FxHashSet::default());
    let is_named = FxHashSet::from_iter(named.iter().copied());
    // Code may refer only to a pool's fields. Its blocks are at offsets 16 and 24, and its kind at 36 (28 in MPICH 3).
    let start_of = move |kind: u64| {
        let has = |before| is_named.contains(&kind.saturating_sub(before));
        kind.saturating_sub(if has(4) && !has(20) { 28 } else { 36 })
    };
    let starts = named.into_iter().map(move |address| if address % 8 == 4 { start_of(address) } else { address });
    starts
        .filter(move |&address| address % 8 == 0 && seen.insert(address))
        .filter_map(|address| address.try_into().ok())
}

/// How the probes find a predefined handle in a process.
pub fn address_of(image: &Image<'_>, symbols: &Symbols<'_>, handle: Predefined) -> Address {
    let (addressing, value) = match handle {
        Predefined::Value(value) => (Addressing::CONSTANT, value),
        Predefined::AddressOf(name) => {
            let slot = image.slots().iter().find(|(_, slot)| slot.symbol == Some(name));
            match (slot, symbols.get(name)) {
                (Some((&slot, _)), _) => (Addressing::INDIRECT, slot),
                (None, Some(&address)) => (Addressing::RELATIVE, address),
                (None, None) => (Addressing::CONSTANT, 0),
            }
        }
    };
    Address { value, addressing }
}
