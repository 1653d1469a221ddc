//! Installs the preloaded library where the job's loader can open it, and sets up the job's environment.

use crate::{process::PRELOADED_NAME as NAME, select::Selection, shared_memory, sources};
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
use tracing::{debug, info};

pub struct Preload {
    path: PathBuf,
    variables: Vec<(String, OsString)>,
    /// The memfd that has the library, if the cache folder cannot. It must stay open while the job runs.
    _memory: Option<File>,
}

impl Preload {
    /// Writes the library to the user's cache folder. That file outlives rtrace, so a job that also does gets no errors
    /// from the loader. If the folder is read-only or mounted `noexec`, the library is loaded from a memfd.
    pub fn install(address: String, home: Option<&Path>, selection: &Selection) -> Result<Self> {
        let new = |path: PathBuf, memory| {
            let own = (ADDRESS_VARIABLE.to_string_lossy().into(), address.into());
            info!("preloading {}", path.display());
            Self { variables: [sources::environment(&path, selection), vec![own]].concat(), path, _memory: memory }
        };
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(home.map(|home| home.join(".cache")));
        if let Some(cache) = cache.filter(|cache| cache.is_absolute()) {
            match write_to(&cache.join("rtrace")) {
                Ok(path) => return Ok(new(path, None)),
                Err(error) => debug!("cannot keep the preloaded library in {}: {error:#}", cache.display()),
            }
        }
        let mut file = shared_memory::file(NAME, preloaded_library().len())?;
        file.write_all(preloaded_library()).context("cannot keep the in-process probes in memory")?;
        // After dropping root, the process must be made dumpable again, or the job cannot open its /proc/PID/fd.
        prctl::set_dumpable(true)?;
        Ok(new(format!("/proc/{}/fd/{}", Pid::this(), file.as_raw_fd()).into(), Some(file)))
    }

    pub fn apply(&self, job: &mut Command) {
        let mut prepend = |name, value: OsString| {
            job.env(name, [value].into_iter().chain(env::var_os(name)).collect::<Vec<_>>().join(":".as_ref()));
        };
        prepend("LD_PRELOAD", self.path.clone().into());
        // AddressSanitizer otherwise aborts a program in which another library is loaded before its own.
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0".into());
        job.envs(self.variables.iter().cloned());
    }
}

/// The name differs for each build of the library.
pub fn library_name() -> String {
    format!("{NAME}-{:08x}.so", crc32fast::hash(preloaded_library()))
}

fn write_to(folder: &Path) -> Result<PathBuf> {
    let bytes = preloaded_library();
    let path = folder.join(library_name());
    // The loader splits LD_PRELOAD at colons and spaces, and expands `$`.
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
