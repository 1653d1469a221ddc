//! The source files that an archive names. The viewer gets lines of no others.

use anyhow::Result;
use serde::Deserialize;
use std::{collections::BTreeSet, fs, path::Path};

const LINES_AROUND: usize = 5;
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Sources(BTreeSet<String>);

/// The parts of the index's description that have positions of the form `FILE:LINE`.
#[derive(Deserialize)]
struct Description {
    regions: Vec<Code>,
    functions: Vec<Code>,
    lines: Vec<String>,
}

#[derive(Deserialize)]
struct Code {
    source: Option<String>,
}

impl Sources {
    pub fn new(description: &[u8]) -> Result<Self> {
        let Description { regions, functions, lines } = serde_json::from_slice(description)?;
        let positions = regions.into_iter().chain(functions).filter_map(|code| code.source).chain(lines);
        Ok(Self(positions.filter_map(|position| Some(position.rsplit_once(':')?.0.into())).collect()))
    }

    /// The lines around one, with their numbers. A call site has only the file's name, which must then be unique.
    pub fn around(&self, file: &str, line: usize) -> Option<Vec<(usize, String)>> {
        let mut candidates = self.0.iter().map(Path::new).filter(|path| path.ends_with(file) && path.is_file());
        let path = candidates.next().filter(|_| candidates.next().is_none())?;
        path.metadata().ok().filter(|file| (1..=MAX_FILE_BYTES).contains(&file.len()))?;
        let bytes = fs::read(path).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let near = (1..).zip(text.lines()).filter(|&(number, _)| line.abs_diff(number) <= LINES_AROUND);
        Some(near.map(|(number, text)| (number, text.into())).collect())
    }
}
