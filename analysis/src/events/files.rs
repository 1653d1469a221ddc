//! Finds the calls on files: regions that have I/O records, or that name a file in an attribute.

use super::{
    reader::Reader,
    sink::{Note, Sink},
};
use crate::trace::{Access, File, FileCall, Region, Visit};
use rtrace_otf2::{IoHandleRef, IoMode, UNDEFINED_U64, read::Event};
use rustc_hash::FxHashMap;

/// A handle, and the id of an operation on it.
type OperationId = (IoHandleRef, u64);

#[derive(Clone, Default)]
pub struct Files {
    /// The calls in the open regions, each with the number of those regions and its operation's id.
    open: Vec<(usize, FileCall, Option<OperationId>)>,
    /// The operations that have outlasted the calls that began them.
    non_blocking: FxHashMap<OperationId, Access>,
}

impl Files {
    #[inline]
    pub fn has_call(&self) -> bool {
        !self.open.is_empty()
    }
}

impl Reader<'_> {
    /// The region that has just begun is about this file.
    #[cold]
    pub(super) fn name_file(&mut self, name: u32, region: &Region) {
        let access =
            if region.name.starts_with("open") || region.name == "creat" { Access::Open } else { Access::Other };
        self.begin_file_call(File { name, interface: self.definitions.system_interface }, access, None);
    }

    pub(super) fn file_record(&mut self, event: &Event<'_>) {
        let (Event::FileOpen(handle)
        | Event::FileClose(handle)
        | Event::FileBegin { handle, .. }
        | Event::FileEnd { handle, .. }) = *event
        else {
            return;
        };
        let (Some(&file), depth) = (self.definitions.files.get(&handle), self.frames.len()) else { return };
        // A handle may be made or ended in passing, by a call that is about something else.
        let in_passing = |(at, _, id): &mut (usize, FileCall, Option<_>)| *at == depth && id.is_none();
        let is_named = self.files.open.last_mut().is_some_and(in_passing);
        match *event {
            Event::FileOpen(_) if !is_named => self.begin_file_call(file, Access::Open, None),
            Event::FileClose(_) if !is_named && !self.region_opens_file() => {
                self.begin_file_call(file, Access::Other, None)
            }
            Event::FileBegin { mode, id, .. } => {
                self.files.open.pop_if(in_passing);
                let access = match mode {
                    IoMode::READ => Access::Read,
                    IoMode::WRITE => Access::Write,
                    _ => Access::Sync,
                };
                self.begin_file_call(file, access, Some((handle, id)));
            }
            Event::FileEnd { bytes, id, .. } => {
                let earlier = self.files.non_blocking.remove(&(handle, id));
                earlier.into_iter().for_each(|access| self.begin_file_call(file, access, Some((handle, id))));
                if let Some((_, call, operation)) =
                    self.files.open.iter_mut().rfind(|open| open.2 == Some((handle, id)))
                {
                    (call.bytes, call.is_completion) =
                        (if bytes == UNDEFINED_U64 { 0 } else { bytes }, earlier.is_some());
                    *operation = Some((IoHandleRef::NONE, id));
                }
            }
            _ => {}
        }
    }

    fn region_opens_file(&self) -> bool {
        self.frames.last().is_some_and(|frame| self.definitions.regions[frame.region as usize].name.starts_with("open"))
    }

    fn begin_file_call(&mut self, file: File, access: Access, operation: Option<OperationId>) {
        let Some((frame, outer)) = self.frames.split_last() else { return };
        let is_inner =
            outer.iter().any(|frame| frame.communicates) || self.files.open.iter().any(|&(at, ..)| at <= outer.len());
        let visit = Visit { start: frame.start, end: frame.start, path: frame.path };
        let call = FileCall { visit, file, access, bytes: 0, is_inner, is_completion: false };
        self.files.open.push((self.frames.len(), call, operation));
    }

    /// The region `visit` has ended. If it has several calls, the last gets its time.
    #[inline(never)]
    pub(super) fn end_file_calls(&mut self, sink: &mut impl Sink, mut visit: Visit) {
        while let Some((_, call, operation)) = self.files.open.pop_if(|(at, ..)| *at > self.frames.len()) {
            self.files
                .non_blocking
                .extend(operation.filter(|it| it.0 != IoHandleRef::NONE).map(|it| (it, call.access)));
            sink.note(self.now, Note::File(FileCall { visit, ..call }));
            visit.start = visit.end;
        }
    }
}
