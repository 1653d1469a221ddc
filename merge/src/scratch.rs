//! Lists that grow with the trace, and are therefore kept on disk.

use parking_lot::Mutex;
use rtrace_parallel::World;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PAGE_ENTRIES: usize = 448;
/// The number of entries that stay in memory when a page is written, since recent entries are replaced most often.
const KEPT_ENTRIES: usize = 64;
/// Writes are batched to this size, because a few large writes cost much less than many small ones.
const WRITE_BYTES: usize = 1 << 20;

/// A temporary file for all lists of one process of the world. The others can read those once they are published.
pub struct Scratch {
    file: File,
    tail: Mutex<Tail>,
    writer: u32,
    /// `None` in a world of one, whose file has no name.
    folder: Option<PathBuf>,
    others: Mutex<FxHashMap<u32, Arc<File>>>,
}

/// The buffered bytes that are not in the file yet.
#[derive(Default)]
struct Tail {
    offset: u64,
    bytes: Vec<u8>,
}

impl Tail {
    fn write_to(&mut self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.bytes, self.offset)?;
        self.offset += self.bytes.len() as u64;
        self.bytes.clear();
        Ok(())
    }
}

impl Scratch {
    pub fn new(folder: &Path, world: &World) -> io::Result<Self> {
        let (writer, shared) = (world.rank() as u32, (world.size() > 1).then(|| folder.to_owned()));
        let file =
            if shared.is_some() { File::create_new(path(folder, writer)) } else { tempfile::tempfile_in(folder) }?;
        Ok(Self { file, tail: Mutex::default(), writer, folder: shared, others: Mutex::default() })
    }

    /// All processes must call this before any reads another's new lists. NFS shows new data only to a later `open`.
    pub fn publish(&self) -> io::Result<()> {
        self.others.lock().clear();
        self.folder.iter().try_for_each(|_| self.tail.lock().write_to(&self.file).and_then(|()| self.file.sync_data()))
    }

    /// No process may still be reading any list.
    pub fn remove(self) -> io::Result<()> {
        let Self { file, writer, folder, others, .. } = self;
        drop((file, others));
        folder.map_or(Ok(()), |folder| fs::remove_file(path(&folder, writer)))
    }

    fn file_of(&self, writer: u32, folder: &Path) -> io::Result<Arc<File>> {
        let mut others = self.others.lock();
        let file = others.get(&writer).cloned().map_or_else(|| File::open(path(folder, writer)).map(Arc::new), Ok)?;
        Ok(others.entry(writer).or_insert(file).clone())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let mut tail = self.tail.lock();
        if tail.bytes.len() >= WRITE_BYTES {
            tail.write_to(&self.file)?;
        }
        let offset = tail.offset + tail.bytes.len() as u64;
        tail.bytes.extend_from_slice(bytes);
        Ok(offset)
    }

    fn file_with(&self, page: Page) -> io::Result<&File> {
        let mut tail = self.tail.lock();
        if page.offset >= tail.offset {
            tail.write_to(&self.file)?;
        }
        Ok(&self.file)
    }

    fn read<T: Entry>(&self, page: Page, entries: &mut [T]) -> io::Result<()> {
        let other = self.folder.as_ref().filter(|_| page.writer != self.writer).map(|it| self.file_of(page.writer, it));
        let other = other.transpose()?;
        let file = other.as_deref().map_or_else(|| self.file_with(page), Ok)?;
        let Some(bytes) = page.packed_bytes else { return file.read_exact_at(entries.as_mut_bytes(), page.offset) };
        let mut packed = vec![0; bytes as usize];
        file.read_exact_at(&mut packed, page.offset)?;
        unpack(&packed, entries).ok_or(io::ErrorKind::InvalidData.into())
    }
}

fn path(folder: &Path, writer: u32) -> PathBuf {
    folder.join(format!("scratch-{writer}"))
}

/// A list's element. Its size must be a multiple of 8 bytes, and at most 64.
pub trait Entry: Copy + FromBytes + IntoBytes + Immutable {}
impl<T: Copy + FromBytes + IntoBytes + Immutable> Entry for T {}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Page {
    /// The process of the world that has written it.
    writer: u32,
    offset: u64,
    /// `None` if the page is stored unpacked, as it is once one of its entries has been replaced.
    packed_bytes: Option<u32>,
}

/// Stores each entry as a mask of the words that differ from the previous entry, followed by those words. That is
/// faster than having the kernel write the unchanged words.
fn pack<T: Entry>(entries: &[T]) -> Vec<u8> {
    const { assert!(size_of::<T>().is_multiple_of(8) && size_of::<T>() <= 64) };
    let (mut packed, mut end, mut last) = (vec![0; size_of_val(entries) + entries.len()], 0, &T::new_zeroed());
    for entry in entries {
        let (room, mut used, mut mask) = (&mut packed[end..][..=size_of::<T>()], 1, 0);
        for (nth, (word, known)) in entry.as_bytes().chunks_exact(8).zip(last.as_bytes().chunks_exact(8)).enumerate() {
            if word != known {
                room[used..][..8].copy_from_slice(word);
                (used, mask) = (used + 8, mask | 1 << nth);
            }
        }
        (room[0], end, last) = (mask, end + used, entry);
    }
    packed.truncate(end);
    packed
}

fn unpack<T: Entry>(mut packed: &[u8], entries: &mut [T]) -> Option<()> {
    let mut last = [[0; 8]; 8];
    for entry in entries {
        let mask = *packed.split_off_first()?;
        for (nth, (word, known)) in entry.as_mut_bytes().as_chunks_mut().0.iter_mut().zip(&mut last).enumerate() {
            if mask & 1 << nth != 0 {
                *known = *packed.split_off(..8)?.first_chunk()?;
            }
            *word = *known;
        }
    }
    Some(())
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct List<T> {
    pages: Vec<Page>,
    #[serde(skip, default = "Vec::new")]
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
        if self.unwritten.len() == PAGE_ENTRIES + KEPT_ENTRIES {
            self.write_page(scratch)?;
        }
        self.unwritten.push(entry);
        self.length += 1;
        Ok(())
    }

    /// Replaces an entry that has been pushed.
    #[inline(always)]
    pub fn set(&mut self, scratch: &Scratch, index: usize, entry: T) -> io::Result<()> {
        match index.checked_sub(self.pages.len() * PAGE_ENTRIES) {
            Some(within) => self.unwritten[within] = entry,
            None => self.set_written(scratch, index, entry)?,
        }
        Ok(())
    }

    #[cold]
    fn set_written(&mut self, scratch: &Scratch, index: usize, entry: T) -> io::Result<()> {
        let (page, within) = (&mut self.pages[index / PAGE_ENTRIES], index % PAGE_ENTRIES);
        if page.packed_bytes.is_some() {
            let mut entries = vec![entry; PAGE_ENTRIES];
            scratch.read(*page, &mut entries)?;
            *page = Page { writer: scratch.writer, offset: scratch.append(entries.as_bytes())?, packed_bytes: None };
        }
        scratch.file_with(*page)?.write_all_at(entry.as_bytes(), page.offset + (within * size_of::<T>()) as u64)
    }

    /// Makes the list readable, and frees its memory. Nothing may be pushed or set afterwards.
    pub fn finish(&mut self, scratch: &Scratch) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            self.write_page(scratch)?;
        }
        self.unwritten = vec![];
        Ok(())
    }

    pub fn read<'a>(&'a self, scratch: &'a Scratch) -> Reader<'a, T> {
        Reader { scratch, list: self, page: vec![], start: 0, within: 0 }
    }

    #[inline(never)]
    fn write_page(&mut self, scratch: &Scratch) -> io::Result<()> {
        let packed = pack(self.unwritten.drain(..PAGE_ENTRIES.min(self.unwritten.len())).as_slice());
        self.pages.push(Page {
            writer: scratch.writer,
            offset: scratch.append(&packed)?,
            packed_bytes: Some(packed.len() as u32),
        });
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
    /// The index of the next entry.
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
        let page = self.list.pages.get(self.start / PAGE_ENTRIES).filter(|_| !self.page.is_empty());
        page.map_or(Ok(()), |&page| self.scratch.read(page, &mut self.page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_as_it_was_pushed_and_set() {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Scratch::new(folder.path(), &World::alone()).unwrap();
        for length in [0, 1, PAGE_ENTRIES, PAGE_ENTRIES + 1, 2 * PAGE_ENTRIES + KEPT_ENTRIES, 5000] {
            let (mut list, mut expected) = (List::default(), vec![]);
            for nth in 0..length {
                let entry = [nth, nth / 7, 0, nth % 2, usize::MAX];
                expected.push(entry);
                list.push(&scratch, entry).unwrap();
                for earlier in [nth.saturating_sub(3), nth / 3].into_iter().filter(|_| nth % 100 == 0) {
                    expected[earlier] = entry;
                    list.set(&scratch, earlier, entry).unwrap();
                }
            }
            list.finish(&scratch).unwrap();
            let mut reader = list.read(&scratch);
            assert_eq!(std::iter::from_fn(|| reader.next().unwrap()).collect::<Vec<_>>(), expected);
            assert_eq!((reader.next().unwrap(), reader.index()), (None, length));
        }
    }
}
