//! Checks each of the job's files for MPI functions, and mounts copies of MPI's libraries before the loader opens them.

use super::links::CallLinks;
use crate::{
    mpi::MpiTraits,
    placement::{context::PlacementContext, private_copy::PrivateCopy},
    process::{dependencies, is_preloaded_library},
    sites::{CallScan, CallSites},
};
use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use rtrace_binary::elf::{self, FileId, Image, path_of};
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    sync::Arc,
};
use tracing::{debug, info};

#[derive(Clone, Default)]
pub struct CallFile {
    pub traits: MpiTraits,
    /// Set if each process that maps the file needs links of its own.
    pub sites: Option<Arc<CallSites>>,
}

pub struct CallFiles<'a> {
    context: PlacementContext<'a>,
    files: FxHashMap<FileId, CallFile>,
}

impl<'a> CallFiles<'a> {
    pub fn new(context: PlacementContext<'a>) -> Self {
        Self { context, files: FxHashMap::default() }
    }

    /// Analyses a file the first time that it is seen, along with the MPI libraries that it needs, and updates `links`
    /// for what it finds.
    pub fn get(&mut self, pid: Pid, file: &File, links: &mut CallLinks<'_>) -> Result<CallFile> {
        let id = FileId::from(&file.metadata()?);
        if let Some(known) = self.files.get(&id) {
            return Ok(known.clone());
        }
        // A file that cannot be read is tried, and reported, only once.
        self.files.insert(id, CallFile::default());
        let path = path_of(file)?;
        let bytes = elf::map(file).with_context(|| format!("cannot read {}", path.display()))?;
        let Some(image) = Image::parse(&bytes) else { return Ok(CallFile::default()) };
        let traits = MpiTraits::of(&image, &path);
        debug!("{}: {traits:?}", path.display());
        let PlacementContext { session, sources, settings, matcher, can_mount, .. } = self.context;
        let sites = sources.call_probes(&mut CallScan {
            image: &image,
            file,
            path: &path,
            defines_mpi_calls: traits.defines_calls,
            matcher: &mut matcher.borrow_mut(),
            settings,
            spool: session.spool,
        })?;
        let known = CallFile { traits, sites: sites.map(Arc::new) };
        self.files.insert(id, known.clone());

        if !traits.defines_calls && !is_preloaded_library(&path) {
            links.add_reachable_calls(&image, &bytes)?;
        }
        if traits.catches && traits.calls_mpi && links.note_catching_code() {
            links.remove_unsafe_return_probes()?;
        }
        if can_mount && !session.options.preloads() {
            if let Some(sites) = known.sites.as_ref().filter(|_| image.is_shared_library()) {
                match self.mount_copy(id, &known, sites, links) {
                    Ok(()) => info!("mounted a private copy of {}", path.display()),
                    Err(error) => info!("each process gets links of its own in {}: {error:#}", path.display()),
                }
            }
            let needed = dependencies(pid, &image, &path, |name| name.contains("mpi"));
            for dependency in needed.iter().filter_map(|path| File::open(path).ok()) {
                self.get(pid, &dependency, links)?;
            }
        }
        Ok(known)
    }

    /// Puts the original's probes into the copy, for all processes. Returns the copy's id.
    pub fn add_copy(&mut self, original: &CallFile, copy: &PrivateCopy, links: &mut CallLinks<'_>) -> Result<FileId> {
        let copy = copy.open()?;
        let id = FileId::from(&copy.metadata()?);
        if let Some(sites) = &original.sites {
            links.link_copy(id, copy, sites)?;
        }
        self.files.insert(id, CallFile { traits: original.traits, sites: None });
        Ok(id)
    }

    pub fn remove_copy(&mut self, copy: FileId) {
        self.files.remove(&copy);
    }

    fn mount_copy(&mut self, id: FileId, known: &CallFile, sites: &CallSites, links: &mut CallLinks<'_>) -> Result<()> {
        // That happens if the process is in a container.
        ensure!(FileId::from(&fs::metadata(&sites.path)?) == id, "the recorder sees another file at this path");
        let copy = PrivateCopy::of(&sites.file)?;
        self.add_copy(known, &copy, links)?;
        copy.mount_over(&sites.path)
    }
}
