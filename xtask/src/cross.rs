//! Sets up the build for another processor: Rust's standard library, a linker, and Debian's libotf2.

use crate::{arch::Arch, packages, project::Project};
use anyhow::Result;
use std::path::PathBuf;
use xshell::cmd;

/// The newest Rust for which conda-forge has both processors' standard libraries.
const CONDA_RUST: &str = "1.94";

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

/// Where rustup cannot add the library, the build uses conda-forge's Rust.
fn add_standard_library(project: &mut Project, arch: Arch) -> Result<()> {
    let (shell, rust) = (&project.shell, arch.rust());
    let folder = cmd!(shell, "rustc --print target-libdir --target {rust}").read()?;
    if shell.path_exists(folder) || cmd!(shell, "rustup target add {rust}").run().is_ok() {
        return Ok(());
    }
    let libraries = [Arch::HOST, arch].map(|arch| format!("rust-std-{}={CONDA_RUST}", arch.rust())).join(" ");
    let tools = packages::conda_environment(project, "rust", &format!("--no-deps rust={CONDA_RUST} {libraries}"))?;
    shell.set_var("PATH", format!("{}/bin:{}", tools.display(), shell.var("PATH")?));
    project.cargo = format!("{}/bin/cargo", tools.display());
    Ok(())
}
