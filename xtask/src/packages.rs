//! The system packages that each task needs, by their Debian names.

use crate::project::Project;
use anyhow::{Context, Result};
use std::path::PathBuf;
use xshell::cmd;

pub const BUILD: &[&str] = &["clang", "libclang-dev", "libbpf-dev", "pkg-config", "libotf2-trace-dev"];
pub const DEMO: &[&str] = &["gcc", "openmpi-bin", "libopenmpi-dev", "otf2-tools"];
pub const TEST: &[&str] = &[
    "bpftool",
    "g++",
    "gfortran",
    "golang-go",
    "hpcc",
    "lammps",
    "lammps-examples",
    "libmpich-dev",
    "libomp-dev",
    "mpich",
    "procps",
    "python3-mpi4py",
    "python3-otf2",
    "r-cran-rmpi",
    "scalapack-mpi-test",
    "strace",
    "systemtap-sdt-dev",
];
pub const LINT: &[&str] = &["python3-venv"];
pub const BENCH: &[&str] =
    &["bpftrace", "eztrace", "g++", "hpcc", "lammps", "lammps-examples", "libmpich-dev", "mpich", "time", "uftrace"];

/// Without apt it prints the list, and lets the task find out what is missing.
pub fn install(project: &Project, lists: &[&[&str]]) -> Result<()> {
    let (shell, wanted) = (&project.shell, lists.concat());
    let format = "${db:Status-Status} ${Package}\\n";
    let Ok(known) = cmd!(shell, "dpkg-query --show --showformat={format}").read() else {
        eprintln!("This is not Debian. Make sure that it has what Debian calls: {}", wanted.join(" "));
        return Ok(());
    };
    let installed: Vec<&str> = known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<&str> = wanted.into_iter().filter(|package| !installed.contains(package)).collect();
    if !missing.is_empty() {
        let apt = || project.as_root("env").args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]);
        apt().arg("update").run()?;
        apt().args(["install", "--no-install-recommends"]).args(missing).run()?;
    }
    Ok(())
}

/// Returns the folder with an environment for each library.
pub fn install_conda(project: &Project) -> Result<PathBuf> {
    let folder = project.target.join("conda");
    for name in ["openmpi", "mpich"].into_iter().filter(|name| !folder.join(name).join("bin/mpirun").exists()) {
        cmd!(project.shell, "micromamba create --yes --quiet --prefix {folder}/{name} --channel conda-forge {name}=5")
            .run()
            .context("--conda needs micromamba on the PATH")?;
    }
    Ok(folder)
}
