//! Lists that grow with the trace, and are therefore kept on disk.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PAGE_ENTRIES: usize = 512;

/// A file without a name, shared by all lists.
pub struct Scratch {
    file: File,
    end: AtomicU64,
}

impl Scratch {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, end: AtomicU64::new(0) })
    }
}

pub trait Entry: Copy + FromBytes + IntoBytes + Immutable {}
impl<T: Copy + FromBytes + IntoBytes + Immutable> Entry for T {}

pub struct List<T> {
    /// Offsets in the file.
    pages: Vec<u64>,
    unwritten: Vec<T>,
    length: usize,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { pages: vec![], unwritten: vec![], length: 0 }
    }
}

impl<T: Entry> List<T> {
    #[inline(always)]
    pub fn push(&mut self, scratch: &Scratch, entry: T) -> io::Result<()> {
        if self.unwritten.len() == PAGE_ENTRIES {
            self.write_page(scratch)?;
        }
        self.unwritten.push(entry);
        self.length += 1;
        Ok(())
    }

    /// Replaces an entry that has been pushed.
    #[inline(always)]
    pub fn set(&mut self, scratch: &Scratch, index: usize, entry: T) -> io::Result<()> {
        let within = index % PAGE_ENTRIES;
        match self.pages.get(index / PAGE_ENTRIES) {
            Some(page) => scratch.file.write_all_at(entry.as_bytes(), page + (within * size_of::<T>()) as u64)?,
            None => self.unwritten[within] = entry,
        }
        Ok(())
    }

    /// Makes the list readable, and frees its memory. Nothing is pushed afterwards.
    pub fn finish(&mut self, scratch: &Scratch) -> io::Result<()> {
        self.write_page(scratch)?;
        self.unwritten = vec![];
        Ok(())
    }

    pub fn read<'a>(&'a self, scratch: &'a Scratch) -> Reader<'a, T> {
        Reader { scratch, list: self, page: vec![], start: 0, within: 0 }
    }

    #[inline(never)]
    fn write_page(&mut self, scratch: &Scratch) -> io::Result<()> {
        let bytes = self.unwritten.as_bytes();
        let offset = scratch.end.fetch_add(bytes.len() as u64, Relaxed);
        scratch.file.write_all_at(bytes, offset)?;
        self.pages.push(offset);
        self.unwritten.clear();
        Ok(())
    }
}

pub struct Reader<'a, T> {
    scratch: &'a Scratch,
    list: &'a List<T>,
    page: Vec<T>,
    /// Where `page` starts in the list.
    start: usize,
    within: usize,
}

impl<T: Entry> Reader<'_, T> {
    /// How many entries have been passed.
    pub fn index(&self) -> usize {
        self.start + self.within
    }

    #[inline(always)]
    pub fn peek(&mut self) -> io::Result<Option<T>> {
        if self.within == self.page.len() {
            self.turn_page()?;
        }
        Ok(self.page.get(self.within).copied())
    }

    #[inline(always)]
    pub fn next(&mut self) -> io::Result<Option<T>> {
        Ok(self.peek()?.inspect(|_| self.within += 1))
    }

    #[inline(never)]
    fn turn_page(&mut self) -> io::Result<()> {
        (self.start, self.within) = (self.index(), 0);
        self.page.resize(PAGE_ENTRIES.min(self.list.length - self.start), T::new_zeroed());
        let offset = self.list.pages.get(self.start / PAGE_ENTRIES);
        offset.map_or(Ok(()), |&offset| self.scratch.file.read_exact_at(self.page.as_mut_bytes(), offset))
    }
}
