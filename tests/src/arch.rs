//! What the tests need to know of the processor.

pub struct Arch {
    /// As in rtrace's messages.
    pub name: &'static str,
    /// The name of Debian's folders for libraries and headers.
    pub folder: &'static str,
    pub libraries: &'static str,
    pub loader: &'static str,
    /// The compiler options that protect branches and returns, and that do not.
    pub protection: &'static str,
    pub no_protection: &'static str,
    /// The compiler options that use the newest instructions, also for protection.
    pub hardening: fn() -> &'static str,
    pub has_intel_mpi: bool,
    /// Whether Debian's Open MPI keeps a copy of the receiver's rank while it is blocked in a send.
    pub open_mpi_keeps_receiver: bool,
    /// Whether any instruction has room for a jump to a trampoline.
    pub has_room_everywhere: bool,
}

#[cfg(target_arch = "x86_64")]
pub const ARCH: Arch = Arch {
    name: "x86-64",
    folder: "x86_64-linux-gnu",
    libraries: "usr/lib/x86_64-linux-gnu",
    loader: "ld-linux-x86-64.so.2",
    protection: "-fcf-protection",
    no_protection: "-fcf-protection=none",
    hardening: || "-march=native",
    has_intel_mpi: true,
    open_mpi_keeps_receiver: true,
    has_room_everywhere: false,
};

#[cfg(target_arch = "aarch64")]
pub const ARCH: Arch = Arch {
    name: "AArch64",
    folder: "aarch64-linux-gnu",
    libraries: "usr/lib/aarch64-linux-gnu",
    loader: "ld-linux-aarch64.so.1",
    protection: "-mbranch-protection=standard",
    no_protection: "-mbranch-protection=none",
    // Functions then end in `retaa`. With `-march=native` and signatures, GCC 12's exceptions crash untraced too.
    hardening: || match std::arch::is_aarch64_feature_detected!("paca") {
        true => "-march=armv8.3-a -mbranch-protection=standard",
        false => "-march=native",
    },
    has_intel_mpi: false,
    open_mpi_keeps_receiver: false,
    has_room_everywhere: true,
};

/// How many times as long a test may take, and how much longer it lets a job run, than on a real processor.
/// `cargo xtask vm` sets this where it emulates another.
pub fn slowdown() -> u32 {
    std::env::var("RTRACE_TEST_SLOWDOWN").map_or(1, |factor| factor.parse().unwrap())
}
