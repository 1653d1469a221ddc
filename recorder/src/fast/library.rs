//! Puts the preloaded library where the job's loader finds it.

use super::memory;
use crate::{functions::Mapping, launch::Environment, select::Selection};
use anyhow::{Context, Result, ensure};
use nix::{
    sys::{
        prctl,
        statvfs::{FsFlags, statvfs},
    },
    unistd::{Pid, Uid},
};
use rtrace_probes::{layout::ADDRESS_VARIABLE, preloaded_library};
use std::{
    env,
    ffi::OsString,
    fs::{self, File, Permissions},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::Command,
};

const NAME: &str = "librtrace-preload";

pub struct Preload {
    path: PathBuf,
    variables: Vec<(String, OsString)>,
    /// Holds the library for as long as this process lives, if no file can.
    _memory: Option<File>,
}

impl Preload {
    /// A file in the user's cache outlives rtrace, so the loader never complains to a job that does too.
    pub fn install(address: String, home: Option<&Path>, selection: &Selection) -> Result<Self> {
        let new = |path: PathBuf, memory| {
            let own = (ADDRESS_VARIABLE.to_string_lossy().into(), address.into());
            Self { variables: [selection.environment(&path), vec![own]].concat(), path, _memory: memory }
        };
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(home.map(|home| home.join(".cache")));
        if let Some(path) =
            cache.filter(|cache| cache.is_absolute()).and_then(|cache| write_to(&cache.join("rtrace")).ok())
        {
            return Ok(new(path, None));
        }
        let mut file = memory::file(NAME, preloaded_library().len())?;
        file.write_all(preloaded_library()).context("cannot keep the in-process probes in memory")?;
        // A process that has given up root hides its descriptors.
        prctl::set_dumpable(true)?;
        Ok(new(format!("/proc/{}/fd/{}", Pid::this(), file.as_raw_fd()).into(), Some(file)))
    }

    pub fn apply(&self, job: &mut Command) {
        let mut prepend = |name, value: OsString| {
            job.env(name, [value].into_iter().chain(env::var_os(name)).collect::<Vec<_>>().join(":".as_ref()));
        };
        prepend("LD_PRELOAD", self.path.clone().into());
        // AddressSanitizer ends a program in which another library comes before its own.
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0".into());
        job.envs(self.variables.iter().cloned());
    }
}

fn write_to(folder: &Path) -> Result<PathBuf> {
    let bytes = preloaded_library();
    let path = folder.join(format!("{NAME}-{:08x}.so", crc32fast::hash(bytes)));
    // The loader splits its list at the first two, and expands the third.
    ensure!(!path.to_string_lossy().contains([':', ' ', '$']));
    fs::create_dir_all(folder)?;
    ensure!(
        folder.metadata()?.uid() == Uid::effective().as_raw() && !statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC)
    );
    if fs::read(&path).ok().as_deref() != Some(bytes) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// Whether the process has the library, which the loader maps before all others, and can reach the recorder from it.
pub fn is_preloaded(pid: Pid) -> bool {
    // An abstract socket belongs to a network namespace.
    let network = |pid: Pid| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    Environment::of(pid).get(&ADDRESS_VARIABLE.to_string_lossy()).is_some()
        && network(pid) == network(Pid::this())
        && Mapping::all(pid).iter().any(|mapping| is_own(&mapping.path))
}

pub fn is_own(path: &Path) -> bool {
    path.to_string_lossy().contains(NAME)
}
