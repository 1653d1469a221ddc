//! The records of messages, collectives, windows and files.

use super::{
    attributes::Attribute,
    in_progress::{Link, Part, Slot},
    reader::Reader,
    sink::Sink,
};
use crate::trace::{Call, Collective, Envelope, GroupSync, Lock, NONE, Scope, Stealing, Visit, What};
use rtrace_otf2::{
    CollectiveOp, CommRef, IoFlags, IoHandleRef, LockType, Root, WindowRef,
    read::{self, Attributes, Event},
};

/// What a later record names in order to complete an operation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Request {
    Id(u64),
    File(IoHandleRef, u64),
    Lock(WindowRef, u32),
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        sink: &mut impl Sink,
        envelope: &read::Envelope,
        request: Option<u64>,
        attributes: Attributes<'_>,
    ) {
        let (envelope, request) = (self.envelope(envelope), request.map(Request::Id));
        if envelope.peer == NONE {
            return self.begin_in_parts(sink, What::Nothing, request);
        }
        let (kind, stealing) = if attributes.is_empty() { (NONE, None) } else { self.message_kind(attributes) };
        self.begin(sink, What::Send(Envelope { kind, stealing, ..envelope }), request);
    }

    #[cold]
    fn message_kind(&mut self, attributes: Attributes<'_>) -> (u32, Option<Stealing>) {
        let attributes = self.attributes.read(attributes);
        let role = attributes.get(Attribute::MessageRole).and_then(|id| self.definitions.strings.get(&(id as u32)));
        let stealing = match role.map(String::as_str) {
            Some("steal") => Some(Stealing::Request),
            Some("grant") => Some(Stealing::Grant),
            Some("refusal") => Some(Stealing::Refusal),
            _ => None,
        };
        (attributes.get(Attribute::MessageKind).map_or(NONE, |id| id as u32), stealing)
    }

    #[inline(always)]
    pub(super) fn receive(&mut self, sink: &mut impl Sink, envelope: &read::Envelope, request: Option<u64>) {
        self.end_polling(request.is_none());
        let envelope = self.envelope(envelope);
        if request.is_none() && envelope.peer != NONE {
            return self.begin(sink, What::Receive(envelope), None);
        }
        let what = if envelope.peer == NONE { What::Nothing } else { What::Receive(envelope) };
        if !request.is_some_and(|id| self.complete(sink, Request::Id(id), |_| what)) {
            self.begin_in_parts(sink, what, None);
        }
    }

    #[inline(never)]
    pub(super) fn other_mpi_record(&mut self, sink: &mut impl Sink, event: Event<'_>) {
        self.file_record(&event);
        match event {
            Event::ReceiveRequest(id) => {
                self.end_polling(true);
                self.begin(sink, What::Nothing, Some(Request::Id(id)));
            }
            Event::SendComplete(id) => {
                self.end_polling(false);
                let posted = self.requests.get(&Request::Id(id)).and_then(|&slot| self.in_progress.get(slot));
                if let Some(What::Send(Envelope { bytes, .. })) = posted.map(|entry| entry.operation.what) {
                    self.note_size(bytes);
                }
                self.complete(sink, Request::Id(id), |what| what);
            }
            Event::Cancelled(id) => _ = self.complete(sink, Request::Id(id), |_| What::Nothing),
            Event::Collective(operation, comm, root) => {
                let what = self.collective(Scope::Comm, operation, comm, root);
                self.begin(sink, what, None);
            }
            Event::CollectiveRequest(id) => self.begin(sink, What::Nothing, Some(Request::Id(id))),
            Event::CollectiveComplete(operation, comm, root, id) => {
                self.end_polling(false);
                let what = self.collective(Scope::NonBlocking, operation, comm, root);
                self.complete(sink, Request::Id(id), |_| what);
            }
            Event::WindowCollective(operation, window) => {
                let collective = Collective { scope: Scope::Window(window), operation, is_root: false };
                self.begin(sink, What::Collective(collective), None);
            }
            Event::GroupSync(window, group) => {
                self.end_polling(false);
                self.begin(sink, What::GroupSync(GroupSync { window, group }), None);
            }
            // Programs that lock all ranks at once seldom take exclusive locks too.
            Event::Lock(window, target, kind) if target != NONE => {
                let lock = Lock { window, target, is_exclusive: kind == LockType::EXCLUSIVE };
                self.begin(sink, What::Lock(lock), Some(Request::Lock(window, target)));
            }
            Event::Unlock(window, target) => _ = self.complete(sink, Request::Lock(window, target), |what| what),
            Event::FileOpen(handle) | Event::FileClose(handle) => self.file_collective(sink, handle, None),
            Event::FileBegin { handle, flags, id, .. } if flags.has(IoFlags::COLLECTIVE) => {
                self.file_collective(sink, handle, Some(Request::File(handle, id)));
            }
            Event::FileEnd { handle, id, .. } if self.requests.contains_key(&Request::File(handle, id)) => {
                self.end_polling(false);
                self.complete(sink, Request::File(handle, id), |what| what);
            }
            _ => {}
        }
    }

    /// The open call posts an operation. Without a request it also completes it.
    #[inline(always)]
    fn begin(&mut self, sink: &mut impl Sink, what: What, request: Option<Request>) {
        if request.is_none() && self.frames.last().is_some_and(|frame| frame.communicates) {
            self.links.push(Link::Whole(what, self.in_progress.posted, self.events));
            self.in_progress.posted += 1;
        } else {
            // Only this copy needs an address, so the common case keeps its fields in registers.
            let copy = what;
            self.begin_in_parts(sink, copy, request);
        }
    }

    #[inline(never)]
    fn begin_in_parts(&mut self, sink: &mut impl Sink, what: What, request: Option<Request>) {
        let slot = self.post(what);
        self.link(sink, slot, if request.is_some() { Part::Posts } else { Part::Both });
        if let Some(earlier) = request.and_then(|request| self.requests.insert(request, slot)) {
            self.abandon(sink, earlier);
        }
    }

    /// The open call completes a request. Returns whether that was posted.
    #[inline]
    fn complete(&mut self, sink: &mut impl Sink, request: Request, update: impl FnOnce(What) -> What) -> bool {
        let Some(slot) = self.requests.remove(&request) else { return false };
        if let Some(entry) = self.in_progress.get(slot) {
            entry.operation.what = update(entry.operation.what);
        }
        self.link(sink, slot, Part::Completes);
        true
    }

    /// Outside an MPI region, a record is a call that takes no time.
    #[inline]
    fn link(&mut self, sink: &mut impl Sink, slot: Slot, part: Part) {
        if self.frames.last().is_some_and(|frame| frame.communicates) {
            self.links.push(Link::Part(slot, part));
        } else {
            let instant = Call::from(Visit { start: self.now, end: self.now, path: self.open_path() });
            self.fill(sink, slot, part, &instant);
        }
    }

    /// Gives the open call, which has a record, the polls that led to it.
    #[inline(always)]
    fn end_polling(&mut self, posts_receive: bool) {
        let Some(frame) = self.frames.last_mut() else { return };
        frame.has_record = true;
        if let Some(polls) = self.polls.take(frame.start, posts_receive) {
            frame.polls = Some(polls.into());
        }
    }

    #[inline]
    fn note_size(&mut self, bytes: u64) {
        if let Some(frame) = self.frames.last_mut() {
            frame.has_large_message = frame.has_large_message.max(Some(bytes > Envelope::SMALL_BYTES));
        }
    }

    #[inline(always)]
    fn peers(&mut self, comm: CommRef) -> Option<&'a [u32]> {
        if self.last_peers.0 != Some(comm) {
            let peers = *self.peers.entry(comm).or_insert_with(|| self.definitions.peers(comm, self.process));
            self.last_peers = (Some(comm), peers);
        }
        self.last_peers.1
    }

    #[inline(always)]
    fn peer(&mut self, comm: CommRef, rank: u32) -> u32 {
        self.peers(comm).map_or(self.process, |peers| peers.get(rank as usize).copied().unwrap_or(NONE))
    }

    /// Its peer is `NONE` if that is unknown.
    #[inline(always)]
    fn envelope(&mut self, &read::Envelope { peer, comm, tag, bytes }: &read::Envelope) -> Envelope {
        self.note_size(bytes);
        Envelope { time: self.now, bytes, peer: self.peer(comm, peer), comm, tag, kind: NONE, stealing: None }
    }

    fn collective(&mut self, scope: fn(CommRef) -> Scope, operation: CollectiveOp, comm: CommRef, root: Root) -> What {
        if self.peers(comm).is_none() {
            return What::Nothing;
        }
        let is_root = root == Root::SELF || self.peer(comm, root.0) == self.process;
        What::Collective(Collective { scope: scope(comm), operation, is_root })
    }

    /// A read, write or sync has a request, which a later call may complete.
    fn file_collective(&mut self, sink: &mut impl Sink, handle: IoHandleRef, request: Option<Request>) {
        let Some(&(file, comm)) = self.definitions.shared_files.get(&handle) else { return };
        if self.peers(comm).is_some() {
            let (scope, operation) = (Scope::File(file, comm), CollectiveOp::BARRIER);
            self.begin(sink, What::Collective(Collective { scope, operation, is_root: false }), request);
        }
    }
}
