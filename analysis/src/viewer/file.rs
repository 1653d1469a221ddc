//! The index as a file: the blocks, the description as JSON, and a trailer. It is only a cache, so an index that another
//! version has written is made again.

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::{
    fs::{self, File},
    hash::BuildHasher,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::Path,
};

const MAGIC: &[u8; 16] = b"rtrace index\n\0\0\0";
const FORMAT: u32 = 3;

/// An anchor file has a random id, and so differs between any two archives.
fn fingerprint(anchor: &Path) -> io::Result<u64> {
    Ok(FxBuildHasher.hash_one((fs::read(anchor)?, FORMAT, env!("CARGO_PKG_VERSION"))))
}

pub struct Blocks<'a>(Mutex<(BufWriter<&'a File>, i64)>);

impl<'a> Blocks<'a> {
    pub fn new(file: &'a File) -> Result<Self> {
        let blocks = Self(Mutex::new((BufWriter::with_capacity(1 << 20, file), 0)));
        blocks.append(MAGIC).map(|_| blocks)
    }

    /// Returns the offset.
    pub fn append(&self, bytes: &[u8]) -> Result<i64> {
        let (file, end) = &mut *self.0.lock();
        file.write_all(bytes).context("cannot write the index")?;
        Ok(std::mem::replace(end, *end + bytes.len() as i64))
    }

    pub fn finish(self, description: &[u8], anchor: &Path) -> Result<()> {
        let offset = self.append(description)?;
        self.append([offset.to_le_bytes(), fingerprint(anchor)?.to_le_bytes()].as_flattened())?;
        self.0.into_inner().0.flush().context("cannot write the index")
    }
}

pub struct Index {
    file: File,
    /// Where the blocks end.
    end: u64,
    pub description: Vec<u8>,
}

impl Index {
    /// Whether a file is an index, of any archive.
    pub fn is_index(path: &Path) -> bool {
        let mut start = [0; MAGIC.len()];
        path.is_file()
            && File::open(path).is_ok_and(|file| file.read_exact_at(&mut start, 0).is_ok())
            && start == *MAGIC
    }

    /// Fails unless the file is the whole index of the archive with this anchor.
    pub fn open(file: File, anchor: &Path) -> Result<Self> {
        let (mut trailer, length) = ([[0; 8]; 2], file.metadata()?.len().saturating_sub(16));
        file.read_exact_at(trailer.as_flattened_mut(), length)?;
        let [end, known] = trailer.map(u64::from_le_bytes);
        ensure!(known == fingerprint(anchor)? && end <= length, "the index is not that of {}", anchor.display());
        let mut description = vec![0; (length - end) as usize];
        file.read_exact_at(&mut description, end)?;
        Ok(Self { file, end, description })
    }

    /// Appends a block to `bytes`.
    pub fn read(&self, offset: u64, length: u32, bytes: &mut Vec<u8>) -> Result<()> {
        ensure!(offset.saturating_add(length.into()) <= self.end, "the index has no such block");
        let start = bytes.len();
        bytes.resize(start + length as usize, 0);
        self.file.read_exact_at(&mut bytes[start..], offset).context("cannot read the index")
    }
}
