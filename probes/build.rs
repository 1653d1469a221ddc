//! Compiles the BPF programs and the preloaded library, and generates the Rust bindings for the C headers that they
//! share with the rest of rtrace.

use bindgen::callbacks::{DeriveInfo, EnumVariantValue, ItemInfo, ItemKind, ParseCallbacks, TypeKind};
use heck::ToUpperCamelCase;
use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
    process::Command,
};

/// What the build needs to know about a processor.
struct Arch {
    /// The first part of the target triple, and the name of the header in each `arch` folder.
    name: &'static str,
    /// Extra compiler options for the preloaded library. Its hooks must leave the vector registers alone.
    preload_options: &'static str,
}

/// The supported processors. The C code includes `ARCH_HEADER`, and never tests for a processor itself.
const ARCHES: [Arch; 2] = [
    Arch { name: "x86_64", preload_options: "-fcf-protection -mprfchw -mno-implicit-float" },
    Arch { name: "aarch64", preload_options: "-mno-implicit-float -mno-outline-atomics -fno-omit-frame-pointer" },
];

const FIX: &str = "run `cargo xtask setup`, which installs clang and libbpf's headers";

/// Turns `enum kind { KIND_CALL }` into `Kind::CALL`, and lets structs be read from bytes.
#[derive(Debug)]
struct RustNames;

impl ParseCallbacks for RustNames {
    fn item_name(&self, item: ItemInfo) -> Option<String> {
        (matches!(item.kind, ItemKind::Type) && !item.name.starts_with('_')).then(|| item.name.to_upper_camel_case())
    }

    fn enum_variant_name(&self, _: Option<&str>, variant: &str, _: EnumVariantValue) -> Option<String> {
        variant.split_once('_').map(|(_, name)| name.to_owned())
    }

    fn add_derives(&self, info: &DeriveInfo) -> Vec<String> {
        let traits = ["FromBytes", "IntoBytes", "Immutable", "KnownLayout"];
        traits.iter().filter(|_| info.kind == TypeKind::Struct).map(|name| format!("zerocopy::{name}")).collect()
    }
}

const BPF: &str = "-target bpf -mcpu=v3 -ffreestanding -g -fdebug-compilation-dir=. -I bpf -c bpf/rtrace.bpf.c";
/// The library names no symbol versions, so that it loads beside any C library. Before glibc 2.34, some of the
/// functions that it calls are in libdl and libpthread.
const PRELOAD: &str = "-shared -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-strict-aliasing \
                       -fno-slp-vectorize -fno-builtin -fno-stack-protector -nostdlib \
                       -Wl,-z,now,-z,noexecstack,--no-as-needed -I preload preload/preload.c \
                       -l:libdl.so.2 -l:libpthread.so.0";

impl Arch {
    fn of(target: &str) -> Result<&'static Self, String> {
        let arch = ARCHES.iter().find(|arch| target.split('-').next() == Some(arch.name) && target.contains("-linux"));
        arch.ok_or(format!("rtrace runs on Linux on x86-64 and AArch64 only, and not on {target}"))
    }

    /// Options for every run of clang.
    fn options(&self) -> [String; 6] {
        [
            "-Icommon".into(),
            // A quoted include is looked up beside the including file, so each folder gets its own header.
            format!("-DARCH_HEADER=\"arch/{}.h\"", self.name),
            format!("-DARCH_HOOKS_HEADER=\"arch/{}_hooks.h\"", self.name),
            format!("-DARCH_SYSTEM_CALLS_HEADER=\"arch/{}_system_calls.h\"", self.name),
            // Debian keeps `asm/types.h` here, where clang looks only when it compiles for the host.
            format!("-idirafter/usr/include/{}-linux-gnu", self.name),
            format!("-idirafter/usr/{}-linux-gnu/include", self.name),
        ]
    }
}

fn compile(arch: &Arch, options: &str, output: &Path) -> Result<(), Box<dyn Error>> {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let status = Command::new(&clang)
        .args(["-O2", "-Wall", "-Werror"])
        .args(arch.options())
        .args(options.split_whitespace())
        .arg("-o")
        .arg(output)
        .status()
        .map_err(|error| format!("cannot run {clang}: {error}; {FIX}"))?;
    status.success().then_some(()).ok_or(format!("the probes do not compile; if a header is missing, {FIX}").into())
}

fn main() -> Result<(), Box<dyn Error>> {
    ["bpf", "common", "preload"].iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}"));
    println!("cargo::rerun-if-env-changed=CLANG");
    let arch = Arch::of(&env::var("TARGET")?)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile(arch, BPF, &out.join("rtrace.bpf.o"))?;
    compile(arch, &format!("{BPF} -DPLAIN"), &out.join("plain.bpf.o"))?;
    compile(
        arch,
        &format!("--target={}-linux-gnu {} {PRELOAD}", arch.name, arch.preload_options),
        &out.join("preload.so"),
    )?;
    bindgen::builder()
        .clang_args(arch.options())
        .header("common/control.h")
        .header("common/thread_buffer.h")
        .header("common/io_numbers.h")
        .header("common/openmp_records.h")
        .header("common/samples.h")
        .header("common/sites.h")
        .header("common/trampolines.h")
        .allowlist_file(".*common/.*.h")
        .generate_cstr(true)
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .layout_tests(false)
        .parse_callbacks(Box::new(RustNames))
        .generate()?
        .write_to_file(out.join("layout.rs"))?;
    Ok(())
}
