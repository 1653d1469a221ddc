//! Finds the version of CPython in a file, and its variables.

use super::offsets::Offsets;
use crate::{
    memory::Fields,
    variable::{Variable, address_of},
};
use anyhow::{Context, Result, ensure};
use rtrace_binary::{code::variable_returned_by, elf::Image};

/// `Py_Version` came with 3.11. An older version is known by a function that it was the first to export.
const FIRST_EXPORTS: [(u8, &str); 5] =
    [(10, "Py_NewRef"), (9, "PyFrame_GetCode"), (8, "Py_RunMain"), (7, "PyContext_New"), (6, "PyOS_FSPath")];
/// In `_Py_DebugOffsets`.
const FREE_THREADED: u64 = 16;

#[derive(Clone)]
pub struct Layout {
    pub(super) offsets: Offsets,
    pub(super) runtime: Variable,
    /// The types of code objects, strings, bytes and dictionaries.
    pub(super) types: [Variable; 4],
}

impl Layout {
    pub fn find(image: &Image<'_>) -> Result<Self> {
        let initial = |name| image.bytes_from(address_of(image, name)?).map(Fields);
        let [major, minor, ..] = match initial("Py_Version").and_then(|version| version.int(0)) {
            Some(version) => version.to_be_bytes(),
            None => {
                let newest = FIRST_EXPORTS.iter().find(|(_, name)| address_of(image, name).is_some());
                [3, newest.context("it is a Python before 3.6, and rtrace knows CPython 3.6 to 3.15")?.0, 0, 0]
            }
        };
        let runtime = initial("_PyRuntime");
        let offsets = Offsets::of(minor, runtime)
            .filter(|_| major == 3)
            .with_context(|| format!("it is Python {major}.{minor}, and rtrace knows CPython 3.6 to 3.15"))?;
        ensure!(
            minor < 13 || runtime.and_then(|table| table.word(FREE_THREADED)) == Some(0),
            "it is the free-threaded build of Python 3.{minor}, and rtrace knows only the usual one"
        );
        Self::with_variables(image, offsets).with_context(|| format!("it is an unusual build of Python 3.{minor}"))
    }

    fn with_variables(image: &Image<'_>, offsets: Offsets) -> Result<Self> {
        let find = |name| Variable::find(image, name);
        let runtime = match offsets.minor {
            6 => Variable::At(interp_head(image).context("its list of interpreters was not found")?),
            _ => find("_PyRuntime")?,
        };
        let types = [find("PyCode_Type")?, find("PyUnicode_Type")?, find("PyBytes_Type")?, find("PyDict_Type")?];
        Ok(Self { offsets, runtime, types })
    }
}

/// The variable is static, so a stripped file has no symbol for it.
fn interp_head(image: &Image<'_>) -> Option<u64> {
    let function = address_of(image, "PyInterpreterState_Head")?;
    variable_returned_by(image, function)
}
