//! Writes the records inside an MPI call's region, for those actions whose other sides are known.

use super::{
    kinds::{self, Kinds},
    refs::Refs,
};
use crate::{
    call::Call,
    job::Job,
    mpi::{
        StoredVerdict, Verdict,
        matching::Received,
        replay::{Action, Collective, Effect, Family, FileAccess, Io, LocalComm, Receive, Rma, Send, SendEnd},
        resolve::CommIndex,
    },
    output::{DefinitionWriter, Location, ProcessContext, Registry},
    scratch::Reader,
    summary::Dropped,
    tree::ProcessIndex,
};
use anyhow::Result;
use rtrace_otf2::{self as otf2, CommRef, Events, SyncLevel, SyncType, UNDEFINED_U64};
use rustc_hash::{FxHashMap, FxHashSet};

/// MPI has one lock for each window and rank.
const LOCK: u64 = 0;

pub struct Records<'a> {
    pub dropped: Dropped,
    job: &'a Job<'a>,
    refs: &'a Refs,
    registry: &'a Registry,
    process: ProcessIndex,
    /// Indexed by `LocalComm`, as is `comm_refs`.
    comms: Vec<Option<CommIndex>>,
    comm_refs: Vec<Option<CommRef>>,
    /// One for each send queue.
    received: &'a [Received],
    verdicts: Reader<'a, StoredVerdict>,
    /// The verdicts of the posted receives that will be written, by their numbers.
    expected: FxHashMap<usize, Verdict>,
    /// The latest such receive. It usually ends before another is posted, so it is kept out of the map.
    latest: Option<(usize, Verdict)>,
    /// The ids of the transfers that started while the recording was paused, and have not ended.
    hidden: FxHashSet<u64>,
    kinds: Kinds<'a>,
}

impl<'a> Records<'a> {
    pub fn new(context: ProcessContext<'a>, refs: &'a Refs) -> Self {
        let (ProcessContext { job, registry, host, .. }, process) = (context, context.process.index);
        let membership = |at| job.comms.membership((process, LocalComm(at))).map(|membership| membership.comm);
        let comms: Vec<_> = (0..job.surveys[process.0].objects.comms.len()).map(membership).collect();
        let verdicts = job.verdicts[process.0].receives.read(job.scratch);
        let (dropped, expected, hidden) = Default::default();
        Self {
            dropped,
            job,
            refs,
            registry,
            process,
            comm_refs: comms.iter().map(|comm| comm.map(|comm| refs.comm(comm))).collect(),
            comms,
            received: &job.verdicts[process.0].sends,
            verdicts,
            expected,
            latest: None,
            hidden,
            kinds: Kinds::new(
                &host.calls,
                kinds::rules(&job.input.hosts[0].spool.metadata),
                &job.surveys[process.0].objects.comms,
            ),
        }
    }

    #[inline(always)]
    pub fn write(&mut self, location: &mut Location<'_>, call: &Call, action: &Action) -> Result<()> {
        if call.is_hidden() {
            return self.skip_hidden(call, action);
        }
        let time = if action.is_at_entry() { call.enter } else { call.leave };
        let events = location.at(time)?;
        match *action {
            Action::Send(send) => {
                if let Some(kind) = self.kinds.of(call, &send).filter(|_| self.is_written(&send)) {
                    kinds::label(events, self.registry, kind)?;
                }
                self.send(events, time, send)?;
            }
            Action::SendDone(send, end) => match (send.request.filter(|_| self.is_written(&send)), end) {
                (Some(request), SendEnd::Completed) => events.isend_complete(time, request)?,
                (Some(request), SendEnd::Cancelled) => events.request_cancelled(time, request)?,
                (None, _) => {}
            },
            Action::Post(receive) => self.post(events, time, receive)?,
            Action::ReceiveDone(receive, _) => self.receive(events, time, receive)?,
            Action::CollectiveStart(collective) => self.start_collective(events, time, collective)?,
            Action::CollectiveDone(collective) => self.end_collective(events, time, collective)?,
            Action::Rma(_, Rma::Done { id, .. }) | Action::Io(_, Io::Done { id, .. }) if self.hidden.remove(&id) => {}
            Action::Io(_, Io::Issued { id }) if self.hidden.contains(&id) => {}
            Action::Rma(window, action) => self.one_sided(events, time, window, action)?,
            Action::Io(file, action) => self.file(events, time, file, action)?,
            Action::DeleteFile(name) => {
                let name = &self.job.surveys[self.process.0].objects.file_names[name];
                events.io_delete_file(time, DefinitionWriter::MPI_IO, self.registry.file(name))?;
            }
            Action::Untracked(Family::Message) => self.dropped.messages += 1,
            Action::Untracked(Family::Collective) => self.dropped.collectives += 1,
            Action::Untracked(Family::Access) => self.dropped.accesses += 1,
        }
        Ok(())
    }

    /// Keeps the state up to date for a call that was made while the recording was paused.
    #[inline(never)]
    fn skip_hidden(&mut self, call: &Call, action: &Action) -> Result<()> {
        match *action {
            Action::Send(send) => _ = self.kinds.of(call, &send),
            Action::Post(_) => _ = self.verdicts.next()?,
            Action::Rma(_, Rma::Put { id, .. } | Rma::Get { id, .. } | Rma::Atomic { id, .. })
            | Action::Io(_, Io::Begin(FileAccess { id, .. })) => _ = self.hidden.insert(id),
            Action::Rma(_, Rma::Done { id, .. }) | Action::Io(_, Io::Done { id, .. }) => _ = self.hidden.remove(&id),
            _ => {}
        }
        Ok(())
    }

    fn comm(&self, comm: LocalComm) -> Option<CommRef> {
        self.comm_refs[comm.0]
    }

    #[inline(always)]
    fn is_written(&self, send: &Send) -> bool {
        let is_cancelled = || self.job.surveys[self.process.0].cancelled.contains(&send.place);
        let is_received = self.received[send.place.0].contains(send.place.1);
        send.bytes.is_some() && self.comm(send.queue.comm).is_some() && (is_received || is_cancelled())
    }

    fn send(&mut self, events: &mut Events<'_>, time: u64, send: Send) -> otf2::Result {
        match (self.comm(send.queue.comm).zip(send.bytes).filter(|_| self.is_written(&send)), send.request) {
            (Some((comm, bytes)), None) => events.send(time, send.queue.peer, comm, send.tag, bytes)?,
            (Some((comm, bytes)), Some(request)) => {
                events.isend(time, send.queue.peer, comm, send.tag, bytes, request)?
            }
            (None, _) => self.dropped.messages += 1,
        }
        Ok(())
    }

    fn post(&mut self, events: &mut Events<'_>, time: u64, receive: Receive) -> Result<()> {
        match self.verdicts.next()?.map_or(Verdict::Unmatched, Verdict::from) {
            Verdict::Unmatched => self.dropped.messages += 1,
            Verdict::Ambiguous => self.dropped.ambiguous += 1,
            verdict => {
                if let Some((number, verdict)) = self.latest.replace((receive.number, verdict)) {
                    self.expected.insert(number, verdict);
                }
                receive.request.map_or(Ok(()), |request| events.irecv_request(time, request))?;
            }
        }
        Ok(())
    }

    fn receive(&mut self, events: &mut Events<'_>, time: u64, receive: Receive) -> otf2::Result {
        let latest = self.latest.take_if(|(number, _)| *number == receive.number).map(|(_, verdict)| verdict);
        match (latest.or_else(|| self.expected.remove(&receive.number)).zip(self.comm(receive.comm)), receive.request) {
            (Some((Verdict::Matched(from), comm)), None) => events.recv(time, from.source, comm, from.tag, from.bytes),
            (Some((Verdict::Matched(from), comm)), Some(request)) => {
                events.irecv(time, from.source, comm, from.tag, from.bytes, request)
            }
            (Some((Verdict::Cancelled, _)), Some(request)) => events.request_cancelled(time, request),
            _ => Ok(()),
        }
    }

    fn seen_by_all(&self, collective: &Collective) -> Option<CommIndex> {
        self.comms[collective.comm.0].filter(|&comm| self.job.comms.get(comm).is_complete(collective.number))
    }

    #[inline(never)]
    fn start_collective(&mut self, events: &mut Events<'_>, time: u64, collective: Collective) -> otf2::Result {
        match (self.seen_by_all(&collective), collective.request) {
            (Some(comm), _) if self.refs.window(comm).is_some() => events.rma_collective_begin(time)?,
            (Some(_), Some(request)) => events.collective_request(time, request)?,
            (Some(_), None) => events.collective_begin(time)?,
            (None, _) => self.dropped.collectives += 1,
        }
        Ok(())
    }

    #[inline(never)]
    fn end_collective(&mut self, events: &mut Events<'_>, time: u64, collective: Collective) -> otf2::Result {
        let Some(index) = self.seen_by_all(&collective) else { return Ok(()) };
        let Collective { operation, root, effect, request, .. } = collective;
        let (comm, window, (sent, received)) =
            (self.refs.comm(index), self.refs.window(index), collective.bytes.unwrap_or_default());
        match (effect, window) {
            (Effect::CreateComm(new), _) => self.comm(new).map_or(Ok(()), |new| events.comm_create(time, new))?,
            (Effect::DestroyComm, _) => events.comm_destroy(time, comm)?,
            (Effect::CreateWindow, Some(window)) => events.window_create(time, window)?,
            (Effect::DestroyWindow, Some(window)) => events.window_destroy(time, window)?,
            _ => {}
        }
        let level = SyncLevel::PROCESS.with(SyncLevel::MEMORY, matches!(effect, Effect::Fence));
        match (window, request) {
            (Some(window), _) => events.rma_collective_end(time, operation, level, window, root, sent, received),
            (None, Some(request)) => events.collective_complete(time, operation, comm, root, sent, received, request),
            (None, None) => events.collective_end(time, operation, comm, root, sent, received),
        }
    }

    #[inline(never)]
    fn one_sided(&mut self, events: &mut Events<'_>, time: u64, local: LocalComm, action: Rma) -> otf2::Result {
        let Some(window) = self.comms[local.0].and_then(|comm| self.refs.window(comm)) else {
            self.dropped.accesses += u64::from(!matches!(action, Rma::Done { .. }));
            return Ok(());
        };
        match action {
            Rma::Put { target, bytes, id } => events.rma_put(time, window, target, bytes, id),
            Rma::Get { target, bytes, id } => events.rma_get(time, window, target, bytes, id),
            Rma::Atomic { target, kind, sent, received, id } => {
                events.rma_atomic(time, window, target, kind, sent, received, id)
            }
            Rma::Done { id, by_request: false } => events.rma_complete_blocking(time, window, id),
            Rma::Done { id, by_request: true } => events.rma_complete_non_blocking(time, window, id),
            Rma::Lock { target, kind } => events.rma_request_lock(time, window, target, LOCK, kind),
            Rma::Unlock { target } => events.rma_release_lock(time, window, target, LOCK),
            Rma::Sync { rank } => events.rma_sync(time, window, rank, SyncType::MEMORY),
            Rma::GroupSync { group, closes } => {
                let group = group.and_then(|group| self.refs.group(self.job.comms.group(self.process, group)?));
                self.dropped.accesses += u64::from(group.is_none());
                let level = SyncLevel::NONE.with(SyncLevel::PROCESS, closes).with(SyncLevel::MEMORY, closes);
                group.map_or(Ok(()), |group| events.rma_group_sync(time, level, window, group))
            }
        }
    }

    #[inline(never)]
    fn file(&mut self, events: &mut Events<'_>, time: u64, local: LocalComm, action: Io) -> otf2::Result {
        let Some(handle) = self.comms[local.0].and_then(|comm| self.refs.handle(comm)) else {
            self.dropped.accesses += u64::from(!matches!(action, Io::Issued { .. } | Io::Done { .. }));
            return Ok(());
        };
        match action {
            Io::Open(access, creation, status) => events.io_create_handle(time, handle, access, creation, status),
            Io::Close => events.io_destroy_handle(time, handle),
            Io::Begin(access) => events.io_begin(
                time,
                handle,
                access.mode,
                access.flags,
                access.bytes.unwrap_or(UNDEFINED_U64),
                access.id,
            ),
            Io::Issued { id } => events.io_issued(time, handle, id),
            Io::Done { id, bytes } => events.io_complete(time, handle, bytes.unwrap_or(UNDEFINED_U64), id),
        }
    }
}
