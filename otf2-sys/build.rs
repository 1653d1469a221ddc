//! Finds libotf2 3 through pkg-config or `otf2-config`, and generates its bindings.

use std::{env, error::Error, path::PathBuf, process::Command};

fn otf2_config(option: &str) -> Option<Vec<String>> {
    let output = Command::new("otf2-config").arg(option).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.split_whitespace().map(str::to_owned).collect())
}

/// Prints the link flags for cargo, and returns the C compiler flags for bindgen.
fn find_library() -> Option<Vec<String>> {
    if let Ok(library) = pkg_config::Config::new().atleast_version("3.0").probe("otf2") {
        return Some(library.include_paths.iter().map(|path| format!("-I{}", path.display())).collect());
    }
    for flag in [otf2_config("--ldflags")?, otf2_config("--libs")?].concat() {
        if flag.starts_with("-L") || flag.starts_with("-l") {
            println!("cargo::rustc-flags={flag}");
        }
    }
    otf2_config("--cflags")
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let flags = find_library().ok_or("libotf2 3 is not installed; run `cargo xtask setup`, which installs it")?;
    bindgen::builder()
        .header_contents("wrapper.h", "#include <otf2/otf2.h>")
        .clang_args(flags)
        .allowlist_item("OTF2_.*")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    Ok(())
}
