//! The programs and libraries that samples have hit. All processes share one `Module` for each file.

use crate::{
    limits,
    process::{Mapping, Memory, is_preloaded_library},
    select::Origin,
    shared_memory,
};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rtrace_binary::elf::{Binary, FileId, Image};
use rtrace_interpreters::Layout;
use rtrace_spool::Owner;
use rustc_hash::FxHashMap;
use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub const VDSO: &str = "[vdso]";
/// Folders in which Python and R install packages, which may have compiled code.
const PACKAGE_FOLDERS: [&str; 3] = ["site-packages", "dist-packages", "site-library"];
const JVM_LIBRARIES: [&str; 3] = ["libjvm.so", "libjli.so", "libjava.so"];

pub struct Module {
    /// The index in `Modules::all`.
    pub id: u32,
    pub path: PathBuf,
    pub owner: Owner,
    /// The module is rtrace's preloaded library.
    pub is_tracer: bool,
    /// The error says why an interpreter's stack cannot be read.
    pub interpreter: Result<Option<Layout>, String>,
    /// The number of samples whose innermost frame is in the module.
    pub hits: AtomicU64,
    binary: Mutex<Binary>,
}

impl Module {
    /// `None` if the job has overwritten the file.
    pub fn with<T>(&self, work: impl FnOnce(&Image<'_>) -> Option<T>) -> Option<T> {
        let binary = self.binary.lock();
        binary.is_unchanged().then(|| binary.with(work))?
    }

    /// Another instance of the file, for slow work that must not keep the module locked.
    pub fn reopen(&self) -> Option<Binary> {
        let binary = self.binary.lock();
        let mut other = Binary::open(binary.file.try_clone().ok().filter(|_| binary.is_unchanged())?).ok()?;
        other.path.clone_from(&self.path);
        Some(other)
    }

    pub fn is_openmp(&self) -> bool {
        ["/libgomp", "/libomp", "/libiomp"].iter().any(|name| self.path.to_string_lossy().contains(name))
    }

    pub fn count_hit(&self) {
        self.hits.fetch_add(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Modules {
    pub all: Vec<Arc<Module>>,
    /// The vDSO has no id.
    by_file: FxHashMap<Option<FileId>, Option<Arc<Module>>>,
}

impl Modules {
    /// `None` if the file cannot be read.
    pub fn of(&mut self, pid: Pid, mapping: &Mapping) -> Option<Arc<Module>> {
        // A process's last samples are unwound after its end.
        let open_file = || mapping.open(pid).or_else(|| mapping.open_as(&mapping.path));
        let file = if mapping.path == *VDSO { None } else { Some(open_file()?) };
        let key = file.as_ref().map(|file| file.metadata().map(|file| FileId::from(&file))).transpose().ok()?;
        let open = || {
            let binary = Binary::open(limits::spare_descriptor(file.or_else(copy_of_vdso)?).ok()?).ok()?;
            let path = PathBuf::from(mapping.path.to_string_lossy().trim_end_matches(" (deleted)"));
            let module = Arc::new(Module {
                id: self.all.len() as u32,
                owner: owner_of(&path, &binary),
                is_tracer: is_preloaded_library(&path),
                interpreter: Layout::find(&binary).map_err(|error| format!("{error:#}")),
                hits: AtomicU64::new(0),
                binary: Mutex::new(binary),
                path,
            });
            self.all.push(module.clone());
            Some(module)
        };
        self.by_file.entry(key).or_insert_with(open).clone()
    }
}

/// All processes have the same vDSO.
fn copy_of_vdso() -> Option<File> {
    let (_, bytes) = Memory::of(Pid::this()).vdso()?;
    let mut file = shared_memory::file("vdso", bytes.len()).ok()?;
    file.write_all(&bytes).ok().map(|()| file)
}

fn owner_of(path: &Path, binary: &Binary) -> Owner {
    let is_package = || path.iter().any(|part| PACKAGE_FOLDERS.iter().any(|folder| part == *folder));
    let is_library = || path.to_string_lossy().contains(".so") || binary.with(|image| image.is_shared_library());
    match Origin::of(path) {
        _ if path == VDSO || is_preloaded_library(path) => Owner::Runtime,
        _ if JVM_LIBRARIES.iter().any(|name| path.ends_with(name)) => Owner::Runtime,
        Origin::Runtime | Origin::Launcher => Owner::Runtime,
        Origin::Installed if is_library() => Owner::Library,
        _ if is_package() => Owner::Library,
        _ => Owner::Program,
    }
}
