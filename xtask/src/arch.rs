//! The processors that rtrace runs on, by the names that each tool has for them.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

/// How QEMU emulates a machine with the processor.
pub struct Machine {
    pub package: &'static str,
    pub with_kvm: &'static str,
    pub emulated: &'static str,
    pub console: &'static str,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// As `uname -m` prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub fn conda(self) -> &'static str {
        match self {
            Self::X86_64 => "linux-64",
            Self::Aarch64 => "linux-aarch64",
        }
    }

    pub fn rust(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// The prefix of GNU's tools, and the name of Debian's folder for libraries.
    pub fn gnu(self) -> String {
        format!("{}-linux-gnu", self.name())
    }

    pub fn machine(self) -> Machine {
        match self {
            Self::X86_64 => Machine {
                package: "qemu-system-x86",
                with_kvm: "-accel kvm -cpu host",
                // With a thread for each processor, the guest locks up under QEMU 7.2.
                emulated: "-accel tcg,thread=single -cpu max",
                console: "ttyS0",
            },
            Self::Aarch64 => Machine {
                package: "qemu-system-arm",
                with_kvm: "-machine virt,gic-version=host -accel kvm -cpu host",
                // The processor has pointer authentication, BTI and SVE. QEMU's own signatures take far less time.
                emulated: "-machine virt -accel tcg,thread=multi -cpu max,pauth-impdef=on,sve256=on,sme=off",
                console: "ttyAMA0",
            },
        }
    }
}
