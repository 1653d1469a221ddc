//! Compiles the BPF programs, and generates Rust's view of the structs that they share with it.

use bindgen::callbacks::{DeriveInfo, EnumVariantValue, ItemInfo, ItemKind, ParseCallbacks, TypeKind};
use heck::ToUpperCamelCase;
use std::{env, error::Error, path::PathBuf, process::Command};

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

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let status = Command::new(&clang)
        .args([
            "-target",
            "bpf",
            "-mcpu=v3",
            "-ffreestanding",
            "-O2",
            "-g",
            "-fdebug-compilation-dir=.",
            "-Wall",
            "-Werror",
        ])
        .args(["-idirafter", HOST_HEADERS, "-c", "bpf/rtrace.bpf.c", "-o"])
        .arg(out.join("rtrace.bpf.o"))
        .status()
        .map_err(|error| format!("cannot run {clang}: {error}; {FIX}"))?;
    if !status.success() {
        return Err(format!("the BPF programs do not compile; if a header is missing, {FIX}").into());
    }
    bindgen::builder()
        .header("bpf/plan.h")
        .header("bpf/sites.h")
        .allowlist_file(".*/(plan|records|sites).h")
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .layout_tests(false)
        .parse_callbacks(Box::new(RustNames))
        .generate()?
        .write_to_file(out.join("layout.rs"))?;
    Ok(())
}
