//! The spools of a job's hosts in their shared folder. Each is named `JOB@HOST@RANK.spool`, and gets `+RANKS` before
//! the dot when it is closed. A listing of the folder therefore tells a host whether it is the last to finish.

use super::rank_info::RankInfo;
use crate::{
    archive,
    arguments::{ArchiveOptions, Tracing},
    folder::{self, Folder, file_name, is_being_written, spools_in},
    sudo::SudoUser,
};
use anyhow::{Context, Result, bail};
use rtrace_recorder::Membership;
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// A recorder whose ranks were killed closes its spool within this time.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes a job's id or a host's name safe as a part of a file name.
fn sanitized(text: &str) -> String {
    text.chars()
        .map(|character| if character.is_ascii_alphanumeric() || "-.".contains(character) { character } else { '_' })
        .take(100)
        .collect()
}

/// Checks the options, and prepares the folder before any host starts. Under `sudo`, the folder belongs to the user.
pub fn prepare_folder(tracing: &Tracing, user: Option<&SudoUser>) -> Result<PathBuf> {
    tracing.selection(user)?;
    SudoUser::act_as(user, || Ok(folder::prepare(tracing.output.clone(), tracing.archive.force, None)?.0))
}

/// A job's spools, as seen from the host of one rank.
pub struct HostSpools<'a> {
    pub rank: &'a RankInfo,
    pub folder: &'a Path,
}

impl HostSpools<'_> {
    /// The start of the names of all the job's spools.
    fn prefix(&self) -> String {
        format!("{}@", sanitized(&self.rank.job).trim_start_matches('.'))
    }

    /// The host of each spool, and its number of ranks if it is closed.
    fn list(&self) -> Vec<(String, Option<u32>)> {
        let parse = |path: &PathBuf| {
            let name = file_name(path);
            let (host, rest) = name.strip_prefix(&self.prefix())?.strip_suffix(".spool")?.split_once('@')?;
            Some((host.into(), rest.split_once('+').and_then(|(_, ranks)| ranks.parse().ok())))
        };
        spools_in(self.folder).iter().filter_map(parse).collect()
    }

    /// The job's hosts are those that the launcher names, and those that have a spool.
    pub fn membership(&self) -> Membership {
        let RankInfo { job, host, hosts, .. } = self.rank;
        let hosts = hosts.iter().map(|host| sanitized(host)).chain(self.list().into_iter().map(|(host, _)| host));
        let hosts: std::collections::BTreeSet<_> = hosts.collect();
        Membership { job: job.clone(), host: sanitized(host), hosts: hosts.into_iter().collect() }
    }

    /// The hosts whose spools are still open.
    pub fn recording_hosts(&self) -> Vec<String> {
        self.list().into_iter().filter(|(_, ranks)| ranks.is_none()).map(|(host, _)| host).collect()
    }

    /// Creates this host's spool.
    pub fn create(&self, force: bool) -> Result<Folder> {
        // Other hosts may be about to use the folder, so it does not count as new, and a failure does not remove it.
        let (folder, _) = folder::prepare(Some(self.folder.into()), force, Some(&self.prefix()))?;
        let name = format!("{}{}@{}.spool", self.prefix(), sanitized(&self.rank.host), self.rank.rank);
        Folder::with_spool((folder, false), &name)
    }

    /// Merges the spools if all ranks have ended and no other host has begun to. Returns whether it has.
    pub fn merge_if_last(&self, options: ArchiveOptions) -> Result<bool> {
        let ranks: Option<Vec<u32>> = self.list().into_iter().map(|(_, ranks)| ranks).collect();
        let claim = self.folder.join(format!(".{}merging", self.prefix()));
        if self.rank.size.is_none_or(|size| ranks.unwrap_or_default().into_iter().fold(0, u32::saturating_add) < size)
            || File::create_new(&claim).is_err()
        {
            return Ok(false);
        }
        let merged = archive::merge(self.folder, ArchiveOptions { force: false, ..options });
        _ = fs::remove_file(claim);
        merged.map(|()| true)
    }
}

/// Gives a complete spool its final name. `local` is where it was written, if that is not in the folder.
pub fn close(folder: Folder, local: Option<&Path>, ranks: u32) -> Result<()> {
    let (open, mut file) = (folder.spools[0].clone(), folder.spool_writer()?);
    if let Some(local) = local {
        let copied =
            File::open(local).and_then(|mut local| io::copy(&mut local, &mut file)).and_then(|_| file.sync_data());
        copied
            .with_context(|| format!("cannot move {} to {}; copy it there by hand", local.display(), open.display()))?;
        fs::remove_file(local)?;
    }
    // Over NFS, other hosts see all of a file only once it is closed.
    drop(file);
    folder.unlock();
    let closed = open.with_file_name(format!("{}+{ranks}.spool", open.file_stem().unwrap_or_default().display()));
    fs::rename(&open, closed).with_context(|| format!("cannot rename {}", open.display()))
}

/// Merges the spools after the launcher has ended. If there are none, the folder goes back to its earlier recording.
pub fn merge_all(folder: &Path, options: ArchiveOptions) -> Result<()> {
    let start = Instant::now();
    while spools_in(folder).iter().any(|spool| is_being_written(spool)) && start.elapsed() < CLOSE_TIMEOUT {
        std::thread::sleep(Duration::from_millis(20));
    }
    if spools_in(folder).is_empty() {
        folder::cancel_replacement(folder)
            .with_context(|| format!("cannot move the earlier spools back to {}", folder.display()))?;
        bail!(
            "no rank was traced; all hosts must see {} and rtrace at the same paths, and the program must be linked \
             dynamically and get LD_AUDIT from its launcher; or launch as `mpirun ... rtrace exec -o DIR -- PROGRAM`, \
             and copy the spools together for `rtrace merge`",
            folder.display()
        );
    }
    archive::merge(folder, options)
}
