//! The folder `rtrace-replaced`. It is there from the start of a recording with `--force` until its result is on disk.
//! It tells whichever process or host writes that result that the old one may go, and holds the old recording's spools.

use super::{own_spools_in, unless_gone};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

const NAME: &str = "rtrace-replaced";
/// The folder itself may outlast the recording, with an archive that the user has recovered in it.
const MARKER: &str = "pending";

pub fn is_pending(folder: &Path) -> bool {
    folder.join(NAME).join(MARKER).exists()
}

/// Other hosts may be doing the same. The spool of a still earlier recording moves a level further down.
pub fn begin(folder: &Path, spools: &[PathBuf]) -> io::Result<()> {
    let aside = folder.join(NAME);
    fs::create_dir_all(&aside)?;
    File::options().create(true).append(true).open(aside.join(MARKER))?;
    for spool in spools {
        let place = aside.join(spool.file_name().unwrap_or_default());
        if place.exists() && spool.exists() {
            begin(&aside, std::slice::from_ref(&place))?;
        }
        unless_gone(fs::rename(spool, place))?;
    }
    Ok(())
}

/// Puts the old spools back, when the new recording has not started. The folder must have none of its own.
pub fn undo(folder: &Path) -> io::Result<()> {
    let aside = folder.join(NAME);
    if is_pending(folder) {
        for spool in own_spools_in(&aside) {
            fs::rename(&spool, folder.join(spool.file_name().unwrap_or_default()))?;
        }
        if is_pending(&aside) {
            return undo(&aside);
        }
        remove_marker(&aside)?;
    }
    Ok(())
}

/// Removes the old spools.
pub fn finish(folder: &Path) -> io::Result<()> {
    let aside = folder.join(NAME);
    if is_pending(folder) {
        finish(&aside)?;
        own_spools_in(&aside).iter().try_for_each(fs::remove_file)?;
        remove_marker(&aside)?;
    }
    Ok(())
}

fn remove_marker(aside: &Path) -> io::Result<()> {
    fs::remove_file(aside.join(MARKER)).map(|()| _ = fs::remove_dir(aside))
}
