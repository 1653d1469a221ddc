//! Predicts which libraries the loader will open, so that the copies of MPI's libraries can be mounted first.
//!
//! A wrong prediction costs only time, because each file is checked again when it is mapped.

use super::launch::Environment;
use crate::arch::MULTIARCH_FOLDER;
use nix::unistd::Pid;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use rtrace_binary::elf::Image;
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const SYSTEM_FOLDERS: [&str; 4] = ["/usr/local/lib", MULTIARCH_FOLDER, "/usr/lib64", "/usr/lib"];

/// The paths of the file's `DT_NEEDED` libraries whose names pass `is_wanted`, as the process would find them.
pub fn dependencies(pid: Pid, image: &Image<'_>, path: &Path, is_wanted: fn(&&str) -> bool) -> Vec<PathBuf> {
    let names = image.dynamic_bytes(DT_NEEDED).map(OsStr::from_bytes);
    let names: Vec<_> = names.filter(|name| is_wanted(&&*name.to_string_lossy())).collect();
    if names.is_empty() {
        return vec![];
    }
    let origin = path.parent().unwrap_or(path).as_os_str().as_bytes();
    let expand = |folder: &[u8]| {
        let rest = folder.strip_prefix(b"${ORIGIN}").or(folder.strip_prefix(b"$ORIGIN"));
        PathBuf::from(OsStr::from_bytes(&rest.map_or(folder.into(), |rest| [origin, rest].concat())))
    };
    let listed = |tag| -> Vec<PathBuf> {
        image.dynamic_bytes(tag).flat_map(|list| list.split(|&byte| byte == b':')).map(expand).collect()
    };
    let from_environment = Environment::of(pid).folders("LD_LIBRARY_PATH");
    let folders =
        [listed(DT_RPATH), from_environment, listed(DT_RUNPATH), SYSTEM_FOLDERS.map(PathBuf::from).into()].concat();
    let working_folder = PathBuf::from(format!("/proc/{pid}/cwd"));
    let find = |name| folders.iter().map(|folder| working_folder.join(folder).join(name)).find(|path| path.is_file());
    names.into_iter().filter_map(find).collect()
}
