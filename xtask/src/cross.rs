//! Sets up the build for another processor: Rust's standard library, a linker, and Debian's libotf2.

use crate::{arch::Arch, packages, project::Project};
use anyhow::{Context, Result};
use std::path::PathBuf;
use xshell::cmd;

/// Makes every later cargo command of the project build for `arch`.
pub fn set_up(project: &mut Project, arch: Arch) -> Result<()> {
    packages::install(project, &[packages::BUILD])?;
    if arch == Arch::HOST {
        return Ok(());
    }
    let (gnu, rust) = (arch.gnu(), arch.rust());
    let compiler = format!("gcc-{}", gnu.replace('_', "-"));
    packages::install(project, &[&[&compiler, &format!("libc6-dev-{}-cross", arch.debian())]])?;
    add_standard_library(project, arch)?;
    project.arch = arch;
    let libraries = libraries(project)?;
    let (shell, suffix) = (&project.shell, rust.replace('-', "_"));
    shell.set_var("CARGO_BUILD_TARGET", &rust);
    shell.set_var(format!("CARGO_TARGET_{}_LINKER", suffix.to_uppercase()), format!("{gnu}-gcc"));
    shell.set_var(format!("PKG_CONFIG_LIBDIR_{suffix}"), libraries.join(format!("usr/lib/{gnu}/pkgconfig")));
    shell.set_var(format!("PKG_CONFIG_SYSROOT_DIR_{suffix}"), libraries);
    Ok(())
}

/// The folder in which libotf2 is unpacked for the project's processor.
pub fn libraries(project: &Project) -> Result<PathBuf> {
    packages::unpack_with_dependencies(project, "libraries", &["libotf2-trace-dev"])
}

fn add_standard_library(project: &Project, arch: Arch) -> Result<()> {
    let (shell, rust) = (&project.shell, arch.rust());
    if shell.path_exists(cmd!(shell, "rustc --print target-libdir --target {rust}").read()?) {
        return Ok(());
    }
    cmd!(shell, "rustup target add {rust}").run().with_context(|| format!("install Rust's standard library for {rust}"))
}
