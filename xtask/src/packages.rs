//! Installs what each task needs: Debian packages, Python wheels, Node.js modules and conda environments.

use crate::{arch::Arch, project::Project};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

pub const BUILD: &[&str] = &["clang", "libclang-dev", "libbpf-dev", "pkg-config", "libotf2-trace-dev"];
/// The merge's replay tests read their archives with `otf2-print`.
pub const CHECK: &[&str] = &["otf2-tools"];
pub const DEMO: &[&str] = &["gcc", "openmpi-bin", "libopenmpi-dev", "otf2-tools"];
pub const TEST: &[&str] = &[
    "bpftool",
    "chromium",
    "chromium-driver",
    "eztrace",
    "default-jdk-headless",
    "g++",
    "gdb",
    "gfortran",
    "ghc",
    "golang-go",
    "hpcc",
    "iproute2",
    "lammps",
    "lammps-examples",
    "libdebuginfod1",
    "libmpich-dev",
    "libomp-dev",
    "libstarpu-dev",
    "mpich",
    "procps",
    "python3-h5py-mpi",
    "python3-mpi4py",
    "python3-otf2",
    "python3-selenium",
    "python3-venv",
    "r-cran-rmpi",
    "scalapack-mpi-test",
    "slurm-client",
    "slurmctld",
    "slurmd",
    "starpu-examples",
    "strace",
    "systemtap-sdt-dev",
    "tmux",
];
pub const LINT: &[&str] = &["python3-venv"];
const NODE_MODULES: [&str; 5] = ["eslint@~9.39", "@eslint/js@~9.39", "globals@16", "prettier@~3.6", "typescript@~5.9"];
pub const BENCH: &[&str] = &[
    "bpftrace",
    "chromium",
    "chromium-driver",
    "default-jdk-headless",
    "eztrace",
    "g++",
    "gromacs",
    "hpcc",
    "lammps",
    "lammps-examples",
    "libmpich-dev",
    "libpython3.11-testsuite",
    "libstarpu-dev",
    "linux-perf",
    "mpich",
    "python3-selenium",
    "python3.11-dbg",
    "quantum-espresso",
    "quantum-espresso-data",
    "r-base-core",
    "strace",
    "time",
    "uftrace",
];

/// Installs the missing packages. On a system without dpkg, only prints the list.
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

/// A release moves from the first to the second when its support ends.
const MIRRORS: [&str; 2] = ["http://deb.debian.org/debian", "http://archive.debian.org/debian"];
const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg,/usr/share/keyrings/debian-archive-removed-keys.gpg";

/// Fetches a release's package lists into `folder`, and returns the options with which apt uses those alone. To apt,
/// no package is then installed.
pub fn use_suite(shell: &Shell, folder: &Path, suite: &str, arch: Arch) -> Result<Vec<String>> {
    shell.create_dir(folder.join("lists/partial"))?;
    shell.create_dir(folder.join("cache/archives/partial"))?;
    shell.write_file(folder.join("status"), "")?;
    let places = [
        ("Etc::SourceList", "sources.list"),
        ("State::Lists", "lists"),
        ("State::Status", "status"),
        ("Cache", "cache"),
    ];
    let places = places.map(|(option, name)| format!("Dir::{option}={}", folder.join(name).display()));
    let others = ["Dir::Etc::SourceParts=-", "Acquire::Retries=3", "APT::Sandbox::User=root"].map(String::from);
    let processor = ["Architecture", "Architectures"].map(|option| format!("APT::{option}={}", arch.debian()));
    let options = places.into_iter().chain(others).chain(processor);
    let options: Vec<_> = options.map(|option| format!("--option={option}")).collect();
    let has_suite = |mirror: &&str| {
        let source = format!("deb [target=Packages signed-by={KEYS}] {mirror} {suite} main\n");
        shell.write_file(folder.join("sources.list"), source).is_ok()
            && cmd!(shell, "apt-get --quiet --error-on=any update").args(&options).quiet().run().is_ok()
    };
    MIRRORS.into_iter().find(has_suite).with_context(|| format!("cannot fetch the package lists of Debian {suite}"))?;
    Ok(options)
}

/// The release that packages for another processor come from.
pub const CROSS_SUITE: &str = "bookworm";
const CROSS_PYTHON: &str = "3.11";

/// Unpacks packages for the project's processor, with all that they depend on, and returns the folder. Their scripts
/// do not run.
pub fn unpack_with_dependencies(project: &Project, name: &str, wanted: &[&str]) -> Result<PathBuf> {
    let (shell, folder) = (&project.shell, project.output().join(name));
    if shell.read_file(folder.join("list")).ok() == Some(wanted.join(" ")) {
        return Ok(folder);
    }
    shell.remove_path(&folder)?;
    let scratch = tempfile::tempdir_in(shell.create_dir(project.output())?)?;
    let options = use_suite(shell, scratch.path(), CROSS_SUITE, project.arch)?;
    cmd!(shell, "apt-get -qq {options...} install --download-only --no-install-recommends {wanted...}")
        .quiet()
        .run()?;
    for package in shell.read_dir(scratch.path().join("cache/archives"))? {
        if package.extension().is_some_and(|extension| extension == "deb") {
            cmd!(shell, "dpkg-deb --extract {package} {folder}").quiet().run()?;
        }
    }
    shell.write_file(folder.join("list"), wanted.join(" "))?;
    Ok(folder)
}

/// StarPU 1.4 from Debian 13, with the libraries that Debian 12's StarPU does not bring, or brings too old.
const STARPU_1_4: &[&str] = &[
    "libstarpu-1.4-6",
    "libstarpumpi-1.4-3t64",
    "libstarpu-dev",
    "starpu-examples",
    "libc6",
    "libfxt2t64",
    "libpapi7.1t64",
    "libpapi-dev",
    "libpfm4",
];

/// Unpacks StarPU 1.4 in `target/starpu-1.4`, unless it is there already. The system's packages stay as they are.
pub fn unpack_starpu(project: &Project) -> Result<()> {
    let (shell, folder) = (&project.shell, project.target.join("starpu-1.4"));
    if shell.read_file(folder.join("list")).ok() == Some(STARPU_1_4.join(" ")) {
        return Ok(());
    }
    shell.remove_path(&folder)?;
    let scratch = tempfile::tempdir_in(shell.create_dir(&project.target)?)?;
    let options = use_suite(shell, scratch.path(), "trixie", Arch::HOST)?;
    let _there = shell.push_dir(shell.create_dir(scratch.path().join("download"))?);
    let packages = STARPU_1_4.iter().map(|package| format!("{package}/trixie"));
    cmd!(shell, "apt-get --quiet {options...} download {packages...}").quiet().run()?;
    for package in shell.read_dir(".")? {
        cmd!(shell, "dpkg-deb --extract {package} {folder}").quiet().run()?;
    }
    Ok(shell.write_file(folder.join("list"), STARPU_1_4.join(" "))?)
}

/// Packages from PyPI, for Debian's Python. The tests need none of their dependencies.
const WHEELS: &[&str] =
    &["duckdb==2.0.1", "mpi4py==4.1.2", "perfetto==0.59.1", "protobuf~=6.33", "pyarrow==27.0.0", "systemds==3.4.0"];
const INTEL_MPI: &[&str] = &["impi-rt==2021.19.3", "impi-devel==2021.19.0"];
const ENVIRONMENTS: [(&str, &str); 8] = [
    ("openmpi", "openmpi=5"),
    ("mpich", "mpich=5"),
    ("mpich3", "mpich=3.4"),
    ("mvapich", "mvapich=4"),
    ("java", "openjdk=25"),
    ("r", "r-base=4.5"),
    ("python3.12", "python=3.12"),
    ("python", "python=3.15"),
];

/// Returns the path of a `pip` that needs no privilege.
pub fn pip(project: &Project) -> Result<PathBuf> {
    let folder = project.target.join("python");
    if !folder.join("bin/pip").exists() {
        cmd!(project.shell, "/usr/bin/python3 -m venv {folder}").run()?;
    }
    Ok(folder.join("bin/pip"))
}

/// Installs `wheels` without their dependencies, unless `folder` has them already. The last of pip's `options` is
/// `--target` or `--prefix`.
fn install_into(project: &Project, options: &str, folder: &Path, wheels: &[&str]) -> Result<()> {
    let (shell, list) = (&project.shell, folder.join("list"));
    if shell.read_file(&list).ok() != Some(wheels.join(" ")) {
        let (pip, options) = (pip(project)?, options.split(' '));
        shell.remove_path(folder)?;
        cmd!(shell, "{pip} install --quiet --no-deps --no-compile {options...} {folder} {wheels...}").run()?;
        shell.write_file(list, wheels.join(" "))?;
    }
    Ok(())
}

pub fn install_wheels(project: &Project) -> Result<()> {
    install_into(project, "--target", &project.target.join("wheels"), WHEELS)?;
    if Arch::HOST != Arch::X86_64 {
        return Ok(());
    }
    let intel = project.target.join("intel");
    install_into(project, "--prefix", &intel, INTEL_MPI)?;
    // The tests put this folder on their PATH. It has Hydra's programs, but not Intel's `mpirun` and `mpicc`.
    let path = project.shell.create_dir(intel.join("path"))?;
    let hydra = ["../bin/mpiexec.hydra", "../bin/hydra_bstrap_proxy", "../bin/hydra_pmi_proxy"];
    Ok(cmd!(project.shell, "ln --symbolic --force {hydra...} {path}").quiet().run()?)
}

/// Installs the readers of the exports for the Python of a guest with another processor.
pub fn install_guest_wheels(project: &Project) -> Result<()> {
    install(project, &[&["python3-venv"]])?;
    let platforms = ["2014", "_2_28"].map(|glibc| format!("--platform=manylinux{glibc}_{}", project.arch.name()));
    let options = format!("{} --python-version={CROSS_PYTHON} --target", platforms.join(" "));
    install_into(project, &options, &project.output().join("wheels"), WHEELS)
}

/// Creates the environment unless it exists, and returns its folder.
pub fn conda_environment(project: &Project, name: &str, packages: &str) -> Result<PathBuf> {
    let folder = project.target.join("conda").join(name);
    if !folder.join("conda-meta").exists() {
        let create = cmd!(project.shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge");
        let create = create.args(packages.split(' '));
        create.run().context("this needs micromamba on the PATH")?;
    }
    Ok(folder)
}

/// Creates an environment for each MPI library and interpreter, and returns the folder that contains them.
pub fn install_conda(project: &Project) -> Result<PathBuf> {
    ENVIRONMENTS.iter().try_for_each(|(name, package)| conda_environment(project, name, package).map(drop))?;
    Ok(project.target.join("conda"))
}

/// Returns the folder `node_modules`. A Node.js that does not come from Debian may conflict with Debian's npm.
pub fn install_node_modules(project: &Project) -> Result<PathBuf> {
    let (shell, folder) = (&project.shell, project.target.join("js"));
    if cmd!(shell, "npm --version").quiet().ignore_stdout().run().is_err() {
        install(project, &[&["npm"]])?;
    }
    if !folder.join("node_modules/.bin/tsc").exists() {
        cmd!(shell, "npm install --silent --no-audit --no-fund --ignore-scripts --prefix {folder}")
            .args(NODE_MODULES)
            .run()?;
    }
    Ok(folder.join("node_modules"))
}
