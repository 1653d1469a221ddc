//! The spool, shared by the recorder's threads. Once a write has failed, it takes nothing more and the job goes on.

use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use rtrace_spool::{Fact, Stream, Writer};
use std::{io, time::Duration};

pub struct Journal(Mutex<io::Result<Writer>>);

impl Journal {
    pub fn new(writer: Writer) -> Self {
        Self(Mutex::new(Ok(writer)))
    }

    pub fn append(&self, stream: Stream, records: &[u8]) {
        self.write(|writer| writer.append(stream, records));
    }

    pub fn append_packed(&self, stream: Stream, piece: &[u8]) {
        self.write(|writer| writer.append_packed(stream, piece));
    }

    pub fn state(&self, fact: &Fact) {
        self.write(|writer| writer.state(fact));
    }

    pub fn warn(&self, text: String) {
        self.state(&Fact::Warning { text });
    }

    /// The archive then does not claim to have all communication.
    pub fn warn_of_missing_calls(&self, text: String) {
        self.warn(text);
        self.state(&Fact::MissingCalls);
    }

    /// Its length so far.
    pub fn bytes(&self) -> u64 {
        self.0.lock().as_ref().map_or(0, Writer::bytes)
    }

    pub fn failure(&self) -> Option<String> {
        self.0.lock().as_ref().err().map(ToString::to_string)
    }

    fn write(&self, write: impl FnOnce(&mut Writer) -> io::Result<()>) {
        let mut state = self.0.lock();
        if let Ok(Err(error)) = state.as_mut().map(write) {
            *state = Err(error);
        }
    }
}

/// The time on the probes' clock.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
