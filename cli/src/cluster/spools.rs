//! The hosts' spools in their folder. Each is `JOB@HOST@RANK.spool`, and gets `+RANKS` before the dot when it is
//! closed, so that a listing tells who is the last.

use super::place::Place;
use crate::{
    archive,
    arguments::ArchiveOptions,
    folder::{self, Folder, file_name, is_being_written, spools_in},
};
use anyhow::{Context, Result, ensure};
use rtrace_recorder::Membership;
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// A recorder whose ranks were killed closes its spool within this time.
const CLOSING: Duration = Duration::from_secs(30);

fn harmless(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_ascii_alphanumeric() || "-.".contains(letter) { letter } else { '_' })
        .take(100)
        .collect()
}

impl Place {
    fn kin(&self) -> String {
        format!("{}@", harmless(&self.job).trim_start_matches('.'))
    }

    /// The host of each of the job's spools, and its ranks if it is closed.
    fn spools(&self, folder: &Path) -> Vec<(String, Option<u32>)> {
        let parse = |path: &PathBuf| {
            let name = file_name(path);
            let (host, rest) = name.strip_prefix(&self.kin())?.strip_suffix(".spool")?.split_once('@')?;
            Some((host.into(), rest.split_once('+').and_then(|(_, ranks)| ranks.parse().ok())))
        };
        spools_in(folder).iter().filter_map(parse).collect()
    }

    pub fn membership(&self, folder: &Path) -> Membership {
        let hosts =
            self.hosts.iter().map(|host| harmless(host)).chain(self.spools(folder).into_iter().map(|(host, _)| host));
        let hosts: std::collections::BTreeSet<_> = hosts.collect();
        Membership { job: self.job.clone(), host: harmless(&self.host), hosts: hosts.into_iter().collect() }
    }

    pub fn create_spool(&self, folder: &Path, force: bool) -> Result<Folder> {
        // Other hosts may be about to use the folder, so it does not count as this one's own.
        let (folder, _) = folder::prepare(Some(folder.into()), force, Some(&self.kin()))?;
        Folder::with_spool((folder, false), &format!("{}{}@{}.spool", self.kin(), harmless(&self.host), self.rank))
    }

    /// Returns false if that is for another host to do.
    pub fn merge_if_last(&self, folder: &Path, options: ArchiveOptions) -> Result<bool> {
        let ranks: Option<Vec<u32>> = self.spools(folder).into_iter().map(|(_, ranks)| ranks).collect();
        let claim = folder.join(format!(".{}merging", self.kin()));
        if self.size.is_none_or(|size| ranks.unwrap_or_default().into_iter().fold(0, u32::saturating_add) < size)
            || File::create_new(&claim).is_err()
        {
            return Ok(false);
        }
        let merged = archive::merge(folder, ArchiveOptions { force: false, ..options });
        _ = fs::remove_file(claim);
        merged.map(|()| true)
    }
}

/// `local` is where it was written, if that is not in the folder.
pub fn close(folder: Folder, local: Option<&Path>, ranks: u32) -> Result<()> {
    let (open, mut file) = (folder.spools[0].clone(), folder.spool_writer()?);
    if let Some(local) = local {
        let copied =
            File::open(local).and_then(|mut local| io::copy(&mut local, &mut file)).and_then(|_| file.sync_data());
        copied
            .with_context(|| format!("cannot move {} to {}; copy it there by hand", local.display(), open.display()))?;
        fs::remove_file(local)?;
    }
    // Over NFS, closing it is what lets other hosts see all of it.
    drop(file);
    folder.unlock();
    let closed = open.with_file_name(format!("{}+{ranks}.spool", open.file_stem().unwrap_or_default().display()));
    fs::rename(&open, closed).with_context(|| format!("cannot rename {}", open.display()))
}

/// For a launcher that has ended.
pub fn merge_all(folder: &Path, options: ArchiveOptions) -> Result<()> {
    let start = Instant::now();
    while spools_in(folder).iter().any(|spool| is_being_written(spool)) && start.elapsed() < CLOSING {
        std::thread::sleep(Duration::from_millis(20));
    }
    ensure!(
        !spools_in(folder).is_empty(),
        "no rank was traced; all hosts must see {} and rtrace at the same paths, and the program must be linked \
         dynamically and get LD_AUDIT from its launcher; or launch as `mpirun ... rtrace exec -o DIR -- PROGRAM`, and copy \
         the spools together for `rtrace merge`",
        folder.display()
    );
    archive::merge(folder, options)
}
