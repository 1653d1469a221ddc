//! The compiled C code, embedded in the executable.

/// ELF parsers read an object in place, and need it aligned.
#[repr(align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/rtrace.bpf.o")));
static PLAIN_OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/plain.bpf.o")));

/// The BPF programs, as an ELF object.
pub fn object() -> &'static [u8] {
    &OBJECT.0
}

/// The BPF programs for older kernels. They use nothing that Linux 5.15 lacks.
pub fn plain_object() -> &'static [u8] {
    &PLAIN_OBJECT.0
}

/// The preloaded library, as a shared object.
pub fn preloaded_library() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"))
}
