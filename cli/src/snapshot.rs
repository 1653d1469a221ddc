//! `rtrace snapshot`: copies the spools of a running recording, and merges the copies.

use crate::{
    archive,
    arguments::Snapshot,
    folder::{self, Folder, file_name, spools_in},
};
use anyhow::{Context, Result, ensure};
use rtrace_spool::{Metadata, Spool};
use std::{
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
};

pub fn snapshot(Snapshot { folder, output, archive }: Snapshot) -> Result<ExitCode> {
    let spools = spools_in(&folder);
    ensure!(
        spools.iter().any(|spool| spool.metadata().is_ok_and(|file| file.len() > 0)),
        "nothing is being recorded to {}; give the folder of a running `rtrace run` or `attach`, or with --spool-dir that folder",
        folder.display()
    );
    let mut numbered = (1..).map(|number| folder.join(format!("snapshot-{number}")));
    let output = output.or_else(|| numbered.find(|path| path.symlink_metadata().is_err()));
    let is_own = |output: &Path| output.canonicalize().ok() == folder.canonicalize().ok();
    ensure!(!output.as_deref().is_some_and(is_own), "the snapshot needs a folder of its own; leave out -o");

    let mut copies = Folder::with_spool(folder::prepare(output, archive.force, None)?, &file_name(&spools[0]))?;
    let mut copy = |(nth, spool): (usize, &PathBuf)| {
        let path = copies.path.join(&*file_name(spool));
        let file = if nth == 0 { copies.spool_writer()? } else { File::create_new(&path)? };
        copies.spools.extend((nth > 0).then_some(path));
        rtrace_spool::copy_live(spool, &file)??;
        let is_profile = |entry: &Metadata| matches!(entry, Metadata::Options { is_profile: true, .. });
        let has_events = nth > 0 || !Spool::open(&copies.spools[0])?.metadata.iter().any(is_profile);
        ensure!(has_events, "--profile writes its totals only at the end; with --last, a snapshot has totals too");
        Ok(())
    };
    if let Err(error) = spools.iter().enumerate().try_for_each(&mut copy) {
        let context = format!("cannot copy the recording from {} to {}", folder.display(), copies.path.display());
        copies.discard();
        return Err(error).context(context);
    }
    archive::write_snapshot(&copies, archive).map(|()| ExitCode::SUCCESS)
}
