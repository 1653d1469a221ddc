//! Finds the version of R in a file, and its variables.

use crate::variable::Variable;
use anyhow::{Context, Result, ensure};
use rtrace_binary::elf::Image;
use std::{fs, path::Path};

const VERSIONS: [&str; 5] = ["4.2.", "4.3.", "4.4.", "4.5.", "4.6."];

#[derive(Clone)]
pub struct Layout {
    pub(super) context: Variable,
    pub(super) global: Variable,
    pub(super) base: Variable,
}

impl Layout {
    pub fn find(image: &Image<'_>, path: &Path) -> Result<Self> {
        let version =
            version(path).context("it is R of an unknown version, since library/base/DESCRIPTION is not near it")?;
        ensure!(
            VERSIONS.iter().any(|known| version.starts_with(known)),
            "it is R {version}, and rtrace knows 4.2 to 4.6"
        );
        let find = |name| Variable::find(image, name).with_context(|| format!("it is an unusual build of R {version}"));
        Ok(Self { context: find("R_GlobalContext")?, global: find("R_GlobalEnv")?, base: find("R_BaseNamespace")? })
    }
}

fn version(file: &Path) -> Option<String> {
    let description =
        file.ancestors().take(5).find_map(|home| fs::read_to_string(home.join("library/base/DESCRIPTION")).ok())?;
    description.lines().find_map(|line| line.strip_prefix("Version:")).map(|version| version.trim().into())
}
