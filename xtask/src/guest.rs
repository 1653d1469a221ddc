//! Makes a Debian system for a guest with another processor. Nothing for that processor runs outside the guest, so the
//! packages are only unpacked, and this does the little of their scripts' work that the tests need.

use crate::{packages, project::Project};
use anyhow::Result;
use std::{os::unix::fs::symlink, path::PathBuf};

const PACKAGES: &[&str] = &[
    "?essential",
    "bpftool",
    "busybox-static",
    "clang",
    "default-jdk-headless",
    "g++",
    "gdb",
    "gfortran",
    "golang-go",
    "iproute2",
    "lammps",
    "lammps-examples",
    "libdebuginfod1",
    "libmpich-dev",
    "libomp-dev",
    "libopenmpi-dev",
    "libotf2-trace-dev",
    "mawk",
    "mount",
    "mpich",
    "openmpi-bin",
    "otf2-tools",
    "procps",
    "python3-mpi4py",
    "python3-otf2",
    "python3-six",
    "r-base-core",
    "rustc-web",
    "strace",
    "systemtap-sdt-dev",
];

/// Each link that `update-alternatives` would make, and its target. LIB is the folder for libraries.
const LINKS: &[(&str, &str)] = &[
    ("usr/bin/awk", "mawk"),
    ("usr/bin/cc", "gcc"),
    ("usr/bin/c++", "g++"),
    ("usr/bin/which", "which.debianutils"),
    ("usr/bin/java", "../lib/jvm/default-java/bin/java"),
    ("usr/bin/javac", "../lib/jvm/default-java/bin/javac"),
    ("usr/bin/mpirun", "mpirun.openmpi"),
    ("usr/bin/mpicc", "mpicc.openmpi"),
    ("LIB/libmpi.so", "openmpi/lib/libmpi.so"),
    ("LIB/libblas.so.3", "blas/libblas.so.3"),
    ("LIB/liblapack.so.3", "lapack/liblapack.so.3"),
];

/// What the guest runs before the tests. Debian's kernel forbids perf events to users, whereas the tests allow and forbid
/// them by turns.
pub const SETUP: &str = "cp /usr/share/base-passwd/passwd.master /etc/passwd
cp /usr/share/base-passwd/group.master /etc/group
cp /usr/share/libc-bin/nsswitch.conf /etc
echo 127.0.0.1 localhost > /etc/hosts
chmod 1777 /tmp /var/tmp
ldconfig -X
echo 2 > /proc/sys/kernel/perf_event_paranoid
export RTRACE_TEST_SLOWDOWN=4 RTRACE_TEST_SEEDS=2";

/// Returns the system's root folder.
pub fn system(project: &Project) -> Result<PathBuf> {
    let root = packages::unpack_with_dependencies(project, "system", PACKAGES)?;
    packages::install_guest_wheels(project)?;
    for (link, target) in LINKS {
        let link = root.join(link.replace("LIB", &format!("usr/lib/{}", project.arch.gnu())));
        if !link.is_symlink() {
            symlink(target, link)?;
        }
    }
    Ok(root)
}
