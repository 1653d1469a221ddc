//! Works out which file each of a thread's system calls is about. Both passes do this, with the same result.

use rtrace_probes::layout::{Description, FileType, Io, IoCall, PathPart};
use rtrace_spool::Event;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsStr,
    mem::take,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// A damaged spool must not make a path grow without end.
const MAX_PATH_BYTES: usize = 1 << 15;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum File {
    Named(String),
    /// By its key.
    Pipe(u64),
    /// A connected stream socket. The ends are as in `Description`.
    Stream {
        is_tcp: bool,
        own: u32,
        peer: u32,
    },
    OtherSocket,
    /// The description of this key is not among the thread's earlier events.
    Undescribed(u64),
}

impl File {
    pub fn may_carry_messages(&self) -> bool {
        !matches!(self, Self::Named(_))
    }

    /// The preloaded library shares memory with the recorder through such files.
    pub fn is_tracers(&self) -> bool {
        matches!(self, Self::Named(path) if path.starts_with("/memfd:rtrace") || path.starts_with("/bpf-"))
    }

    pub fn name(&self, descriptor: i32) -> &str {
        match (self, descriptor) {
            (Self::Named(path), _) => path,
            (_, 0) => "standard input",
            (_, 1) => "standard output",
            (_, 2) => "standard error",
            (Self::Pipe(_), _) => "pipe",
            (Self::Undescribed(_), _) => "unknown file",
            _ => "socket",
        }
    }
}

/// A system call, and the number that `intern` has given to its file.
pub struct FileCall {
    pub call: IoCall::Type,
    pub io: Io,
    pub file: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Decoder {
    text: Vec<u8>,
    folder: Vec<u8>,
    known: FxHashMap<u64, Option<u32>>,
}

impl Decoder {
    /// `intern` is given each file with its key, which is 0 for a file that a call names by its path.
    pub fn add(&mut self, event: &Event<'_>, mut intern: impl FnMut(u64, File) -> Option<u32>) -> Option<FileCall> {
        match *event {
            Event::Path { .. } if self.text.len() + self.folder.len() > MAX_PATH_BYTES => {}
            Event::Path { part: PathPart::TEXT, text } => self.text.extend(text.bytes()),
            Event::Path { part: PathPart::FOLDER, text } => self.folder.extend(text.bytes()),
            Event::Path { text, .. } => _ = self.folder.splice(..0, b"/".iter().chain(text.bytes()).copied()),
            Event::File(description) => {
                let Description { file: key, own, peer, type_, .. } = description.get();
                let path = self.take_path();
                let file = match type_ {
                    FileType::FILE => File::Named(path),
                    FileType::PIPE => File::Pipe(key),
                    FileType::UNIX | FileType::TCP => File::Stream { is_tcp: type_ == FileType::TCP, own, peer },
                    _ => File::OtherSocket,
                };
                self.known.insert(key, intern(key, file));
            }
            Event::Io { call, io } => {
                let io = io.get();
                let file = match io.file {
                    0 if call >= IoCall::POLL => None,
                    0 => intern(0, File::Named(self.take_path())),
                    key => *self.known.entry(key).or_insert_with(|| intern(key, File::Undescribed(key))),
                };
                return Some(FileCall { call, io, file });
            }
            Event::Lost(_) => _ = self.take_path(),
            _ => {}
        }
        None
    }

    fn take_path(&mut self) -> String {
        let [folder, text] = [&mut self.folder, &mut self.text].map(take);
        let joined = Path::new("/").join(OsStr::from_bytes(&folder)).join(OsStr::from_bytes(&text));
        let path = PathBuf::from_iter(joined.components());
        path.to_string_lossy().trim_end_matches(" (deleted)").into()
    }
}
