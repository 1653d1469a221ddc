//! Compiles the `LD_AUDIT` library that starts a rank under rtrace.

use std::{env, error::Error, path::PathBuf, process::Command};

const OPTIONS: &str = "-O2 -Wall -Werror -shared -fPIC -fvisibility=hidden -fno-builtin -fno-stack-protector -nostdlib \
                       -Wl,-z,defs,-z,noexecstack audit/audit.c -o";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=audit");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let status = Command::new(&clang)
        .arg(format!("--target={arch}-linux-gnu"))
        .arg(format!("@audit/arch/{arch}.options"))
        .args(OPTIONS.split_whitespace())
        .arg(PathBuf::from(env::var("OUT_DIR")?).join("audit.so"))
        .status()
        .map_err(|error| format!("cannot run {clang}: {error}; run `cargo xtask setup`, which installs it"))?;
    status.success().then_some(()).ok_or("audit/audit.c does not compile".into())
}
