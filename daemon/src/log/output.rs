//! Decides which log lines are wanted, and writes or queues them.

use super::line::Line;
use nix::poll::{PollFd, PollFlags, poll};
use std::{
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};
use tracing::Level;
use tracing_subscriber::filter::Targets;

/// The target of the daemon's audit log. No filter turns it off, and its lines never go to a user.
pub const AUDIT: &str = "audit";
/// Beyond this size, lines are counted and not queued. A full queue fits in a socket's buffer, so sending it does not
/// have to wait for the peer.
const MAX_QUEUED_BYTES: usize = 128 << 10;
/// How long the first line waits for a full stderr. Later ones do not wait until it has had room again.
const STDERR_TIMEOUT_MS: u16 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Stderr,
    Queue,
    /// For a helper of the daemon. The daemon's filter chooses the lines for stderr. All lines down to `DEBUG` are
    /// queued for the user, whose recorder applies the user's filter.
    Both,
}

struct Output {
    destination: Destination,
    queue: Vec<Line>,
    queued_bytes: usize,
    dropped: u64,
}

pub(super) static FILTER: OnceLock<Targets> = OnceLock::new();
static OUTPUT: Mutex<Output> =
    Mutex::new(Output { destination: Destination::Stderr, queue: vec![], queued_bytes: 0, dropped: 0 });

fn output() -> MutexGuard<'static, Output> {
    OUTPUT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's filter, or `None` if logging is off.
pub fn filter() -> Option<&'static Targets> {
    FILTER.get()
}

fn passes_filter(target: &str, level: Level) -> bool {
    filter().is_some_and(|filter| filter.would_enable(target, &level))
}

pub(super) fn is_wanted(target: &str, level: Level) -> bool {
    target == AUDIT
        || passes_filter(target, level)
        || level <= Level::DEBUG && output().destination == Destination::Both
}

/// Writes or queues a line, if it is wanted. The line may be another process's.
pub fn emit(line: Line) {
    let (is_audit, passes) = (line.target == AUDIT, passes_filter(&line.target, line.level()));
    let mut output = output();
    let (is_written, is_queued) = match output.destination {
        Destination::Stderr => (passes || is_audit, false),
        Destination::Queue => (false, passes && !is_audit),
        Destination::Both => (passes || is_audit, !is_audit),
    };
    if is_written {
        write(&line);
    }
    if is_queued && output.queued_bytes < MAX_QUEUED_BYTES {
        output.queued_bytes += line.bytes();
        output.queue.push(line);
    } else if is_queued {
        output.dropped += 1;
    }
}

/// The job may be in a ptrace stop while a line is written, so a stderr that nobody reads must not block: the line is
/// dropped and counted. A closed or broken stderr must not end a recording either.
fn write(line: &Line) {
    static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
    let (stderr, unwritten) = (io::stderr(), UNWRITTEN.load(Relaxed));
    let timeout = if unwritten > 0 { 0 } else { STDERR_TIMEOUT_MS };
    if poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], timeout) == Ok(0) {
        UNWRITTEN.fetch_add(1, Relaxed);
    } else if unwritten > 0 {
        UNWRITTEN.store(0, Relaxed);
        let message = format!("{unwritten} log lines were dropped, since stderr was blocked");
        [&Line::new(Level::WARN, module_path!(), &message), line].into_iter().for_each(write);
    } else {
        _ = stderr.lock().write_all(line.printed().as_bytes());
    }
}

pub fn set_destination(destination: Destination) {
    output().destination = destination;
    tracing::callsite::rebuild_interest_cache();
}

/// From here on, lines wait in the queue.
pub fn queue_lines() {
    set_destination(Destination::Queue);
}

/// Writes the queued lines to stderr, and all further ones as they come.
pub fn write_lines_to_stderr() {
    set_destination(Destination::Stderr);
    take_queued().iter().for_each(write);
}

/// Empties the queue. If lines have been dropped, the last line says how many.
pub fn take_queued() -> Vec<Line> {
    let mut output = output();
    let mut lines = std::mem::take(&mut output.queue);
    if output.dropped > 0 {
        let message = format!("{} log lines were dropped, since the queue was full", output.dropped);
        lines.push(Line::new(Level::WARN, module_path!(), &message));
    }
    (output.queued_bytes, output.dropped) = (0, 0);
    lines
}
