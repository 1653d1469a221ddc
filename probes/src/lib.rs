//! The BPF programs, the preloaded library, and all that the rest of rtrace must agree on with them.

pub mod abi;
pub mod calls;
pub mod nesting;
mod record;

pub use record::{Record, Records};

/// The structs and constants of the headers in `common`, and of `bpf/sites.h`.
#[allow(non_snake_case, non_camel_case_types, reason = "generated from C")]
pub mod layout {
    include!(concat!(env!("OUT_DIR"), "/layout.rs"));
}

/// ELF parsers read the object in place.
#[repr(align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/rtrace.bpf.o")));

/// The compiled programs, as an ELF object.
pub fn object() -> &'static [u8] {
    &OBJECT.0
}

static PLAIN_OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/plain.bpf.o")));

/// The same, with nothing in them that Linux 5.15 lacks.
pub fn plain_object() -> &'static [u8] {
    &PLAIN_OBJECT.0
}

/// The in-process probes, as a shared library.
pub fn preloaded_library() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"))
}
