//! Answers the requests that arrive on the control socket.

use super::{
    control_block::ControlBlock,
    failures::Failures,
    process_table::{self, ProcessTable},
    tables::Tables,
    thread_buffer::ThreadBuffer,
};
use crate::{
    clock::now, commands::PatchRequest, context::SessionContext, process::Mapping, sampling::TimerRing, shared_memory,
};
use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use rtrace_probes::layout::{Answer, Files, Purpose, RecorderReply, RecorderRequest, Table};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::{
    ffi::CStr,
    fs::File,
    io::{self, IoSlice},
    mem::{MaybeUninit, offset_of},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    sync::{Arc, mpsc::Sender},
};
use tracing::{debug, info};
use zerocopy::IntoBytes;

const DEFAULT_RING_BYTES: u32 = 2 << 20;

pub struct RequestHandler<'a> {
    context: SessionContext<'a>,
    pub processes: ProcessTable<'a>,
    tables: Tables<'a>,
    failures: Failures,
    control_block: &'a Arc<ControlBlock>,
    /// The map in which the eBPF probes count each thread's hits. `None` without eBPF.
    marks: Option<&'a Arc<OwnedFd>>,
    /// Passes new thread buffers to the drain.
    thread_buffers: Sender<ThreadBuffer>,
}

impl<'a> RequestHandler<'a> {
    pub fn new(
        context: SessionContext<'a>,
        job: Pid,
        control_block: &'a Arc<ControlBlock>,
        marks: Option<&'a Arc<OwnedFd>>,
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
        }
    }

    /// A request that fails gets no answer, and the process runs on without recording.
    pub fn handle(&mut self, stream: OwnedFd, pid: Pid, request: &RecorderRequest) {
        if matches!(
            request.purpose,
            Purpose::LOADED | Purpose::RETURNS | Purpose::FORKS | Purpose::CREATES_TASK | Purpose::DROPPED
        ) {
            return self.pass_on(stream, pid, request);
        }
        let start = now();
        if let Err(error) = self.answer(stream.as_fd(), pid, request) {
            debug!("cannot answer process {pid}: {error:#}");
            self.failures.add(request.pid, format!("{error:#}"));
        }
        // A thread counts the wait for its buffer itself.
        if request.purpose != Purpose::THREAD_BUFFER {
            self.context.stalls.add(pid, now() - start);
        }
    }

    /// The event loop has the probes, and replies when it has placed them.
    fn pass_on(&mut self, stream: OwnedFd, pid: Pid, request: &RecorderRequest) {
        if (request.purpose, request.detail, request.area) == (Purpose::LOADED, Files::FIRST, 0) {
            self.processes.note_new_program(pid);
        }
        let (control_block, marks) = (self.control_block.clone(), self.marks.cloned());
        let reply = Box::new(move |reply: RecorderReply| {
            let shared = [Some(control_block.file.as_fd()), marks.as_ref().map(AsFd::as_fd)].into_iter().flatten();
            let shared: Vec<_> = shared.filter(|_| reply.answer == Answer::NEEDS_AREA).collect();
            // The process takes a missing reply for a failure.
            _ = send_reply(stream.as_fd(), reply, &shared);
        });
        self.context.remote.patch(PatchRequest { pid, request: Box::new(*request), reply });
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
            Purpose::ATTACH => {
                send(stream, &[self.control_block.file.as_fd(), self.marks.context("there is no eBPF")?.as_fd()])?;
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
                let text = CStr::from_bytes_until_nul(&request.text).unwrap_or_default();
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
        let client = self.processes.identify(pid, request)?;
        let wanted = self.context.options.ring_bytes.unwrap_or(DEFAULT_RING_BYTES);
        let ring_bytes = shared_memory::ring_bytes_within_limits(wanted);
        debug!("thread {} of process {pid} gets a ring of {ring_bytes} bytes", client.tid);
        let (thread_buffer, file) = ThreadBuffer::new(ring_bytes, client, self.context.spool)?;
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
    send_reply(stream, RecorderReply { answer: Answer::DONE, address: 0 }, descriptors)
}

fn send_reply(stream: BorrowedFd<'_>, reply: RecorderReply, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    match sendmsg(stream, &[IoSlice::new(reply.as_bytes())], &mut control, SendFlags::NOSIGNAL) {
        // The process has been killed, or has timed out and reports that itself.
        Ok(_) | Err(rustix::io::Errno::PIPE) => Ok(()),
        Err(error) => Err(error).context("cannot pass it the shared memory"),
    }
}
