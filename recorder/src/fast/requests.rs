//! Answers the requests that arrive on the control socket.

use super::{
    control_block::ControlBlock,
    failures::Failures,
    process_table::{self, ProcessTable},
    tables::Tables,
    thread_buffer::ThreadBuffer,
};
use crate::{clock::now, context::SessionContext, process::Mapping, sampling::TimerRing, shared_memory};
use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use rtrace_probes::layout::{Purpose, RecorderRequest, Table};
use rtrace_spool::{Metadata, ThreadId};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::{
    ffi::CStr,
    fs::File,
    io::{self, IoSlice},
    mem::{MaybeUninit, offset_of},
    ops::RangeFrom,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    sync::mpsc::Sender,
};
use tracing::{debug, info};

/// Thread buffers are numbered from here, above all ids of threads.
const FIRST_THREAD_BUFFER: u32 = 1 << 30;
const DEFAULT_RING_BYTES: u32 = 2 << 20;

pub struct RequestHandler<'a> {
    context: SessionContext<'a>,
    pub processes: ProcessTable<'a>,
    tables: Tables<'a>,
    failures: Failures,
    control_block: &'a ControlBlock,
    /// The map in which the eBPF probes count each thread's hits. `None` without eBPF.
    marks: Option<&'a OwnedFd>,
    /// Passes new thread buffers to the drain.
    thread_buffers: Sender<ThreadBuffer>,
    buffer_ids: RangeFrom<u32>,
}

impl<'a> RequestHandler<'a> {
    pub fn new(
        context: SessionContext<'a>,
        job: Pid,
        control_block: &'a ControlBlock,
        marks: Option<&'a OwnedFd>,
        thread_buffers: Sender<ThreadBuffer>,
    ) -> Self {
        Self {
            context,
            processes: ProcessTable::new(job, marks.is_none(), context),
            tables: Tables::new(context),
            failures: Failures::default(),
            control_block,
            marks,
            thread_buffers,
            buffer_ids: FIRST_THREAD_BUFFER..,
        }
    }

    /// A request that fails gets no answer, and the process runs on without recording.
    pub fn handle(&mut self, stream: BorrowedFd<'_>, pid: Pid, request: &RecorderRequest) {
        if let Err(error) = self.answer(stream, pid, request) {
            debug!("cannot answer process {pid}: {error:#}");
            self.failures.add(request.pid, format!("{error:#}"));
        }
    }

    pub fn report_failures(self) -> io::Result<()> {
        self.failures.report(self.control_block, self.context.spool)
    }

    fn answer(&mut self, stream: BorrowedFd<'_>, pid: Pid, request: &RecorderRequest) -> Result<()> {
        if matches!(request.purpose, Purpose::TABLE | Purpose::CONTROL_BLOCK | Purpose::FAULT) {
            self.failures.learn_name(request.pid, pid);
        }
        match request.purpose {
            Purpose::TABLE => {
                info!("process {pid} asks for the table of its MPI functions");
                self.processes.end_discovery();
                self.processes.add_or_update(pid)?;
                let table = self.tables.make(pid)?;
                ensure!(has_hooks(&table)? || self.has_uprobes(pid), "rtrace cannot find or read its MPI library");
                let all = [Some(table.as_fd()), Some(self.control_block.file.as_fd()), self.marks.map(AsFd::as_fd)];
                send(stream, &all.into_iter().flatten().collect::<Vec<_>>())?;
            }
            Purpose::THREAD_BUFFER => send(stream, &[self.add_thread_buffer(pid, request)?.as_fd()])?,
            Purpose::CONTROL_BLOCK => {
                self.processes.add_or_update(pid)?;
                send(stream, &[self.control_block.file.as_fd()])?;
            }
            Purpose::SNAPSHOT_RING => match TimerRing::new()
                .map_err(Into::into)
                .and_then(|ring| anyhow::Ok((ring, process_table::thread_id(pid, request)?)))
            {
                Ok(((ring, file), tid)) => {
                    self.context.sampler.add_timer(pid, tid, ring);
                    send(stream, &[file.as_fd()])?;
                }
                // The thread's calls are still recorded, and the report says how much time has no samples.
                Err(error) => debug!("a thread of process {pid} gets no timer: {error:#}"),
            },
            Purpose::WARNING => {
                let text = CStr::from_bytes_until_nul(&request.warning).unwrap_or_default();
                self.context.spool.warn(text.to_string_lossy().into());
            }
            Purpose::EXIT => {
                self.processes.note_exit(pid, request.detail)?;
                self.write_caller_mappings(pid);
            }
            _ => self.failures.add_errno(request.pid, request.detail),
        }
        Ok(())
    }

    /// Returns the buffer's memfd.
    fn add_thread_buffer(&mut self, pid: Pid, request: &RecorderRequest) -> Result<File> {
        let (client, id) = (self.processes.identify(pid, request)?, self.buffer_ids.next().unwrap_or_default());
        let metadata = Metadata::ThreadBuffer { id, pid: pid.as_raw().cast_unsigned(), tid: client.tid, time: now() };
        let wanted = self.context.options.ring_bytes.unwrap_or(DEFAULT_RING_BYTES);
        let ring_bytes = shared_memory::ring_bytes_within_limits(wanted);
        debug!("thread {} of process {pid} gets a ring of {ring_bytes} bytes", client.tid);
        let (thread_buffer, file) = ThreadBuffer::new(ThreadId(id), ring_bytes, client)?;
        self.context.spool.write_metadata(&metadata);
        self.write_caller_mappings(pid);
        _ = self.thread_buffers.send(thread_buffer);
        Ok(file)
    }

    /// The in-process probes cannot redirect calls to an MPI library with an unusual name, so eBPF probes that instead.
    fn has_uprobes(&self, pid: Pid) -> bool {
        let is_named = |mapping: &Mapping| mapping.path.to_string_lossy().contains("/libmpi");
        self.marks.is_some() && !Mapping::all(pid).iter().any(is_named)
    }

    /// With eBPF, placement writes the mappings instead.
    fn write_caller_mappings(&mut self, pid: Pid) {
        if self.processes.writes_tree {
            self.tables.write_caller_mappings(pid);
        }
    }
}

fn has_hooks(table: &File) -> io::Result<bool> {
    let mut count = [0; 4];
    table.read_exact_at(&mut count, offset_of!(Table, hook_count) as u64).map(|()| count != [0; 4])
}

fn send(stream: BorrowedFd<'_>, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    match sendmsg(stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL) {
        // The process has been killed, or has timed out and reports that itself.
        Ok(_) | Err(rustix::io::Errno::PIPE) => Ok(()),
        Err(error) => Err(error).context("cannot pass it the shared memory"),
    }
}
