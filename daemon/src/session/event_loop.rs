//! The tracer thread's main loop, and the order in which it removes the probes and detaches at the end.
//!
//! The loop is synchronous, because all `ptrace` requests must come from the one thread that attached.

use super::{
    connection::{Connection, Phase},
    job::Job,
    stop_handler::StopHandler,
};
use crate::{
    bpf::has_single_probes,
    protocol::Event,
    stops::{has_ended, ptrace},
};
use anyhow::Result;
use nix::{
    poll::PollTimeout,
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use std::{
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

/// How long the end of a session waits for signals that the probes have sent.
const PENDING_STOPS_TIMEOUT: Duration = Duration::from_millis(250);

/// When the thread that runs this function ends, for whatever reason, the kernel detaches the job.
pub fn run(mut job: Job<'_>, mut connection: Connection<'_>) -> Result<()> {
    let (job, connection) = (&mut job, &mut connection);
    let outcome = serve(job, connection);
    connection.phase = Phase::Leaving;
    job.probes.control.configure(|settings| settings.stopped = 1)?;
    if job.tasks.is_empty() && outcome.is_ok() {
        // No job is left, so the recorder need not wait while the probes are removed.
        connection.dismiss_recorder();
    }
    remove_probes(job, connection)?;
    consume_pending_stops(job, connection)?;
    detach_parents(job, connection).and(outcome)
}

/// Handles ptrace stops and requests until the recorder leaves.
fn serve(job: &mut Job<'_>, connection: &mut Connection<'_>) -> Result<()> {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let stops = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
    while connection.phase != Phase::Leaving {
        stops.read_signal()?;
        let has_more = StopHandler { job, connection }.handle_batch()?;
        let mut timeout = if has_more { PollTimeout::ZERO } else { PollTimeout::NONE };
        if timeout.is_none() && !job.throttle.is_empty() {
            timeout = PollTimeout::from(1u8);
        }
        if let Phase::Lingering(until) = connection.phase {
            timeout = PollTimeout::from(1u8);
            if job.tasks.is_empty() || Instant::now() >= until {
                connection.notify(job, &Event::Finished)?;
                connection.phase = if connection.phase == Phase::Leaving { Phase::Leaving } else { Phase::Finished };
            }
        }
        if connection.phase != Phase::Leaving
            && connection.await_request(timeout, &[stops.as_fd(), job.probes.late_notices.as_fd()])?
        {
            connection.answer(job)?;
        }
    }
    Ok(())
}

fn remove_probes(job: &mut Job<'_>, connection: &mut Connection<'_>) -> Result<()> {
    job.links.close_for(None, !has_single_probes());
    if job.caller.is_restricted() && !job.links.have_closed() {
        // The recorder need not wait, but the helper must see each setuid exec until all probes are gone.
        connection.dismiss_recorder();
        while (StopHandler { job, connection }).handle_batch()? || !job.links.have_closed() {
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

/// After the detach, a signal that a probe has sent to stop a thread would be delivered to the job.
fn consume_pending_stops(job: &mut Job<'_>, connection: &mut Connection<'_>) -> Result<()> {
    let start = Instant::now();
    while ((StopHandler { job, connection }).handle_batch()? || job.probes.control.has_pending_stops())
        && start.elapsed() < PENDING_STOPS_TIMEOUT
    {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Detaches from parents before their children. The kernel would detach children first, and the SIGCHLD of a child
/// that has exited would then interrupt its parent's system call, with no tracer left to restart it.
fn detach_parents(job: &mut Job<'_>, connection: &mut Connection<'_>) -> Result<()> {
    let start = Instant::now();
    for parent in job.tasks.parents() {
        if job.tasks.stays_attached(parent) {
            job.tasks.release(parent, None);
        }
        while !job.tasks.threads(parent).all(has_ended) && start.elapsed() < ptrace::STOP_TIMEOUT {
            match ptrace::peek_stop() {
                Some((tid, stop)) => StopHandler { job, connection }.handle(tid, stop)?,
                None => thread::sleep(Duration::from_micros(200)),
            }
        }
    }
    Ok(())
}
