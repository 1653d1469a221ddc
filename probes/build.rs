//! Compiles the BPF programs and the preloaded library, and generates Rust's view of the structs that they share with it.

use bindgen::callbacks::{DeriveInfo, EnumVariantValue, ItemInfo, ItemKind, ParseCallbacks, TypeKind};
use heck::ToUpperCamelCase;
use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
    process::Command,
};

/// Debian keeps `asm/types.h` here, where clang looks only when it compiles for the host.
const HOST_HEADERS: &str = "/usr/include/x86_64-linux-gnu";
const FIX: &str = "run `cargo xtask setup`, which installs clang and libbpf's headers";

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
/// It is linked to no version of the C library, so that it loads beside any. Before glibc 2.34 it needs the two others.
const PRELOAD: &str = "-shared -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-strict-aliasing -fcf-protection \
                       -mprfchw -fno-slp-vectorize -fno-builtin -fno-stack-protector -nostdlib -Wl,-z,now,-z,noexecstack,--no-as-needed -I preload \
                       preload/preload.c -l:libdl.so.2 -l:libpthread.so.0";

fn compile(options: &str, output: &Path) -> Result<(), Box<dyn Error>> {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let status = Command::new(&clang)
        .args(["-O2", "-Wall", "-Werror", "-I", "common", "-idirafter", HOST_HEADERS])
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
    let target = env::var("TARGET")?;
    if !target.starts_with("x86_64-") || !target.contains("-linux") {
        return Err(format!("rtrace runs on Linux on x86-64 only, and not on {target}").into());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile(BPF, &out.join("rtrace.bpf.o"))?;
    compile(&format!("{BPF} -DPLAIN"), &out.join("plain.bpf.o"))?;
    compile(PRELOAD, &out.join("preload.so"))?;
    bindgen::builder()
        .clang_args(["-I", "common"])
        .header("common/thread_buffer.h")
        .header("bpf/sites.h")
        .allowlist_file(".*(common/.*|sites).h")
        .generate_cstr(true)
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .layout_tests(false)
        .parse_callbacks(Box::new(RustNames))
        .generate()?
        .write_to_file(out.join("layout.rs"))?;
    Ok(())
}
