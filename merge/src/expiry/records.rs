//! Turns calls and events back into records.

use crate::call::{Call, End};
use rtrace_probes::{
    Record,
    layout::{self, Header, Kind, Leave, Outcome, Place, Request},
};
use zerocopy::{Immutable, IntoBytes};

/// The records of one call or event that a checkpoint keeps.
pub struct Kept {
    /// An index into `Process::threads`.
    pub thread: usize,
    pub time: u64,
    pub records: Vec<u8>,
}

impl Kept {
    pub fn event(thread: usize, time: u64, (kind, detail): (Kind::Type, u16), body: &[u8]) -> Self {
        let mut kept = Self { thread, time, records: vec![] };
        kept.add(time, kind, detail, body);
        kept
    }

    /// A call that gets no region, and whose messages and requests are ignored.
    pub fn expired(thread: usize, call: &Call) -> Self {
        Self::call(thread, call, Place::HIDDEN | Place::EXPIRED, call.outputs.requests(), call.leave)
    }

    /// A call that has begun a receive. Of several requests only one is kept, and so the call may be kept many times.
    pub fn pending(thread: usize, call: &Call, only: Option<&Request>) -> Self {
        match only {
            Some(request) => Self::call(thread, call, 0, std::slice::from_ref(request), call.enter),
            None => Self::call(thread, call, 0, call.outputs.requests(), call.leave),
        }
    }

    fn call(thread: usize, call: &Call, flags: u64, requests: &[Request], leave: u64) -> Self {
        let (mut kept, time) = (Self { thread, time: call.enter, records: Vec::with_capacity(256) }, call.enter);
        let mut entry = [0; size_of::<layout::Call>() / 8 + layout::MAX_ARGUMENTS as usize];
        [entry[0], entry[1]] = [call.place | flags, call.caller];
        entry[2..].copy_from_slice(&call.arguments);
        kept.add(time, Kind::CALL, call.id.0, &entry);
        for (position, bytes) in call.outputs.data() {
            let padding = bytes.len().next_multiple_of(8) - bytes.len();
            kept.add(time, Kind::DATA, u16::from_le_bytes([position, padding as u8]), bytes);
        }
        call.outputs.comm.inspect(|comm| kept.add(time, Kind::COMM, 0, comm));
        call.outputs.world.inspect(|world| kept.add(time, Kind::WORLD, 0, world));
        requests.iter().for_each(|request| kept.add(time, Kind::REQUEST, 0, request));
        let (result, outcome) =
            if let End::Returned(result) = call.end { (result, Outcome::RETURNED) } else { (0, Outcome::JUMPED) };
        kept.add(leave, Kind::LEAVE, 0, &Leave { result, outcome });
        kept
    }

    /// Readers take a record's thread from its stream.
    fn add(&mut self, time: u64, kind: Kind::Type, detail: u16, body: &(impl IntoBytes + Immutable + ?Sized)) {
        Record::encode(Header { time, thread: 0, detail, kind, words: 0 }, body, &mut self.records);
    }
}
