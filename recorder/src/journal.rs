//! The spool, shared by the recorder's threads. Once a write has failed, it takes nothing more and the job goes on.

use crate::room::Room;
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;
use rtrace_spool::{Metadata, Stream, Writer};
use std::{
    fs::File,
    io::{self, ErrorKind},
    time::Duration,
};

/// Of a spool that has a limit, this much is kept for the last metadata.
const RESERVE_BYTES: u64 = 128 << 10;
/// A shorter wait for the recorder is not worth a note.
const NOTABLE_WAIT: Duration = Duration::from_millis(250);

pub struct Journal {
    writer: Mutex<io::Result<Writer>>,
    room: Mutex<Room>,
    max_bytes: Option<u64>,
}

impl Journal {
    pub fn new(file: File, max_bytes: Option<u64>) -> io::Result<Self> {
        let room = Mutex::new(Room::new(file.try_clone()?, max_bytes.is_none()));
        Ok(Self { writer: Mutex::new(Ok(Writer::new(file)?)), room, max_bytes })
    }

    pub fn append(&self, stream: Stream, records: &[u8]) {
        self.write(|writer| writer.append(stream, records));
    }

    pub fn append_packed(&self, stream: Stream, piece: &[u8]) {
        self.write(|writer| writer.append_packed(stream, piece));
    }

    pub fn state(&self, metadata: &Metadata) {
        self.write(|writer| writer.state(metadata));
    }

    pub fn warn(&self, text: String) {
        self.state(&Metadata::Warning { text });
    }

    /// The archive then does not claim to have all communication.
    pub fn warn_of_missing_calls(&self, text: String) {
        self.warn(text);
        self.state(&Metadata::MissingCalls);
    }

    /// `time` is what the job's threads have waited for room in their rings.
    pub fn note_wait(&self, time: Duration) {
        if time >= NOTABLE_WAIT {
            self.warn(format!(
                "threads waited {time:.1?} in all for the recorder, which lengthens their calls; raise --buffer-size, or \
                 write to a faster disk"
            ));
        }
    }

    fn bytes(&self) -> u64 {
        self.writer.lock().as_ref().map_or(0, Writer::bytes)
    }

    /// How many more bytes of records it may take.
    pub fn room(&self) -> u64 {
        let bytes = self.bytes();
        let limit = self.room.lock().limit(bytes).min(self.max_bytes.unwrap_or(u64::MAX));
        limit.saturating_sub(RESERVE_BYTES).saturating_sub(bytes)
    }

    /// For a recording that has ended for lack of room.
    pub fn state_full(&self) {
        let on_disk = self.room.lock().limit(self.bytes());
        self.state(&Metadata::Full);
        self.warn(match self.max_bytes {
            Some(most) if most <= on_disk => "the recording stopped at --max-size, and the job went on".into(),
            _ => "the recording stopped to leave room on the disk or in your quota, and the job went on; choose a folder \
                  with more room"
                .into(),
        });
    }

    pub fn failure(&self) -> Option<String> {
        self.writer.lock().as_ref().err().map(ToString::to_string)
    }

    fn write(&self, write: impl FnOnce(&mut Writer) -> io::Result<()>) {
        let mut state = self.writer.lock();
        let Ok(writer) = state.as_mut() else { return };
        if let Err(error) = write(writer) {
            // The quotas of NFS, Lustre and GPFS cannot be read ahead, and the job needs room more than the trace does.
            if matches!(error.kind(), ErrorKind::QuotaExceeded | ErrorKind::StorageFull) {
                _ = writer.truncate(writer.bytes() - writer.bytes() / 10);
            }
            *state = Err(error);
        }
    }
}

/// The time on the probes' clock.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
