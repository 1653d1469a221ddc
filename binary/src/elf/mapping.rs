//! Maps a file into memory, so that only the pages that are needed get read.

#![allow(unsafe_code, reason = "a mapped file can change")]

use memmap2::Mmap;
use std::{fs::File, io};

pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: while the job runs this file's code, nobody can change the file without breaking the job as well. Code
    // that reads the mapping later checks `Binary::is_unchanged` first.
    unsafe { Mmap::map(file) }
}
