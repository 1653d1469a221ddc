//! The subfolder `rtrace-replaced`, which exists from the start of a recording with `--force` until its result is on
//! disk. It keeps the old recording's spools, and tells whichever process or host writes the new result that the old
//! result may be removed.

use super::spool_files::{ignore_missing, own_spools_in};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

const NAME: &str = "rtrace-replaced";
/// This file marks the replacement. The subfolder itself may stay longer, if the user has recovered an archive in it.
const MARKER: &str = "pending";

pub fn is_pending(folder: &Path) -> bool {
    folder.join(NAME).join(MARKER).exists()
}

/// Moves the old spools to the subfolder, which other hosts may be doing too. A still older spool of the same name
/// moves one level further down.
pub fn begin(folder: &Path, spools: &[PathBuf]) -> io::Result<()> {
    let subfolder = folder.join(NAME);
    fs::create_dir_all(&subfolder)?;
    File::options().create(true).append(true).open(subfolder.join(MARKER))?;
    for spool in spools {
        let target = subfolder.join(spool.file_name().unwrap_or_default());
        if target.exists() && spool.exists() {
            begin(&subfolder, std::slice::from_ref(&target))?;
        }
        ignore_missing(fs::rename(spool, target))?;
    }
    Ok(())
}

/// Puts the old spools back, when the new recording has not started. The folder must have none of its own.
pub fn undo(folder: &Path) -> io::Result<()> {
    let subfolder = folder.join(NAME);
    if is_pending(folder) {
        for spool in own_spools_in(&subfolder) {
            fs::rename(&spool, folder.join(spool.file_name().unwrap_or_default()))?;
        }
        if is_pending(&subfolder) {
            return undo(&subfolder);
        }
        remove_marker(&subfolder)?;
    }
    Ok(())
}

/// Removes the old spools.
pub fn finish(folder: &Path) -> io::Result<()> {
    let subfolder = folder.join(NAME);
    if is_pending(folder) {
        finish(&subfolder)?;
        own_spools_in(&subfolder).iter().try_for_each(fs::remove_file)?;
        remove_marker(&subfolder)?;
    }
    Ok(())
}

fn remove_marker(subfolder: &Path) -> io::Result<()> {
    fs::remove_file(subfolder.join(MARKER)).map(|()| _ = fs::remove_dir(subfolder))
}
