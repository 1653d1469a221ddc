//! A helper's session: one recording, from the recorder's first message to its last.

mod connection;
mod event_loop;
mod job;
mod opening;
mod stop_handler;

use crate::{access::Caller, audit, bpf::are_freed, message_socket::MessageSocket, protocol::Reply, threads::join};
use anyhow::Result;
use connection::Connection;
use job::Job;
use std::{os::unix::net::UnixStream, thread, time::Duration};
use tracing::{debug, info};

/// Enough for some 400,000 probe sites.
const MAX_REQUEST_BYTES: u32 = 8 << 20;
/// How long a user of the daemon may take to send the first message, or the rest of a message that has begun.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Serves the recorder at the other end of `socket`. All signals must be blocked.
pub fn run(socket: UnixStream, caller: Caller) -> Result<()> {
    let (max_bytes, timeout) =
        if caller.is_restricted() { (MAX_REQUEST_BYTES, Some(TIMEOUT)) } else { (u32::MAX, None) };
    let requests = MessageSocket::new(socket, max_bytes).with_timeout(timeout)?.forwarding_log();
    let (mut probes, events) = match opening::open(&requests, &caller) {
        Ok(Some(opened)) => opened,
        Ok(None) => return Ok(()),
        Err(error) => {
            let reason = format!("{error:#}");
            audit::refused(&caller, &reason);
            send_last_reply(&requests, &Reply::Refused(reason));
            requests.shut_down();
            return Ok(());
        }
    };
    let events = MessageSocket::new(events, 0).with_timeout(timeout)?.forwarding_log();
    let (connection, job) = (Connection::new(&requests, events, &caller)?, Job::new(caller, &mut probes));
    // The tracer is a thread of its own, because the kernel detaches all tracees when their tracer thread ends.
    let outcome = thread::scope(|scope| join(scope.spawn(|| event_loop::run(job, connection))));
    let error = outcome.err().map(|error| format!("{error:#}"));
    audit::ended(&caller, error.as_deref());
    info!(error, "the session has ended");
    send_last_reply(&requests, &error.map_or(Reply::Done, Reply::Refused));
    let shared_maps = probes.into_shared_maps();
    requests.shut_down();
    // A ring buffer takes memory for as long as the recorder keeps it open. The daemon limits that memory through the
    // number of helpers, so this one must stay until its buffers are gone.
    while caller.is_restricted() && !are_freed(&shared_maps) {
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn send_last_reply(requests: &MessageSocket, reply: &Reply) {
    if let Err(error) = requests.send(reply, &[]) {
        debug!(%error, "the recorder has not waited for the last reply");
    }
}
