//! The writer that all of the recorder's threads share.

use super::{
    disk_space::DiskSpace,
    expiry::{Cut, Last, Schedule},
};
use crate::clock::now;
use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use rtrace_spool::{Metadata, Spool, Stream, Writer};
use std::{
    fs::File,
    io::{self, ErrorKind},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};
use tracing::{debug, info};

/// The last bytes below the spool's size limit are reserved for the closing metadata.
const RESERVE_BYTES: u64 = 128 << 10;
/// A shorter wait for the recorder is not worth a warning.
const NOTABLE_WAIT: Duration = Duration::from_millis(250);
const THROTTLE: Duration = Duration::from_millis(10);
const EXPIRY_INTERVAL: Duration = Duration::from_millis(50);

/// After a failed write it discards everything, so that the job can go on. `failure` returns the error.
pub struct SpoolWriter {
    writer: Mutex<io::Result<Writer>>,
    disk_space: Mutex<DiskSpace>,
    max_bytes: Option<u64>,
    /// When the probes' last calls or functions were written.
    last_calls: Mutex<Option<Instant>>,
    /// Set for as long as segments expire. It is locked after `writer`.
    schedule: Mutex<Option<Schedule>>,
    has_expired: Condvar,
}

impl SpoolWriter {
    pub fn new(file: File, max_bytes: Option<u64>, last: Option<Last>) -> io::Result<Self> {
        let disk_space = Mutex::new(DiskSpace::new(file.try_clone()?, max_bytes.is_none()));
        let writer = Mutex::new(Ok(if last.is_some() { Writer::in_segments(file) } else { Writer::new(file) }?));
        let schedule = Mutex::new(last.map(|last| Schedule::new(last.extent)));
        Ok(Self { writer, disk_space, max_bytes, last_calls: Mutex::new(None), schedule, has_expired: Condvar::new() })
    }

    pub fn append(&self, stream: Stream, records: &[u8]) {
        self.note(stream);
        self.write(|writer| writer.append(stream, records));
    }

    pub fn append_packed(&self, stream: Stream, piece: &[u8]) {
        self.note(stream);
        self.write(|writer| writer.append_packed(stream, piece));
    }

    pub fn append_unpacked(&self, stream: Stream, records: &[u8], packed_bytes: usize) {
        self.note(stream);
        self.write(|writer| writer.append_unpacked(stream, records, packed_bytes));
    }

    /// Calls are written slowly while the expiry is behind, as on a slow disk. If they stopped, the probes would give up.
    fn note(&self, stream: Stream) {
        if let Stream::Calls(_) = stream {
            let is_behind = |schedule: &mut Option<Schedule>| schedule.as_ref().is_some_and(|it| it.is_behind(now()));
            let mut schedule = self.schedule.lock();
            self.has_expired.wait_while_for(&mut schedule, is_behind, THROTTLE);
            schedule.iter_mut().for_each(|schedule| schedule.last_calls = Some(now()));
            *self.last_calls.lock() = Some(Instant::now());
        }
    }

    /// Replaces expired segments with checkpoints, until the sender of `end` is dropped. `file` is the spool.
    pub fn expire(&self, last: Last, file: &File, end: &Receiver<()>) {
        scopeguard::defer! {
            *self.schedule.lock() = None;
            self.has_expired.notify_all();
        }
        while end.recv_timeout(EXPIRY_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let start = self.schedule.lock().as_ref().and_then(|schedule| schedule.next_start(now()));
            if let Some(Err(error)) = start.map(|start| self.begin_at(start, last, file)) {
                return self.warn(format!("more than --last asks for was kept: {error:#}"));
            }
        }
    }

    fn begin_at(&self, start: Cut, last: Last, file: &File) -> Result<()> {
        let (began, frames) =
            (Instant::now(), (last.checkpoint)(Spool::open_own(file.try_clone()?)?, start.segment, start.time)?);
        self.write(|writer| writer.segments().map_or(Ok(()), |segments| segments.replace(start.segment, &frames)));
        debug!(start.segment, bytes = frames.len(), elapsed = ?began.elapsed(), "wrote a checkpoint");
        self.schedule.lock().iter_mut().for_each(|schedule| schedule.begin_at(start));
        self.has_expired.notify_all();
        Ok(())
    }

    /// How long no call has been written. `None` before the first.
    pub fn silence(&self) -> Option<Duration> {
        self.last_calls.lock().map(|time| time.elapsed())
    }

    pub fn write_metadata(&self, metadata: &Metadata) {
        self.write(|writer| writer.write_metadata(metadata));
    }

    /// The user sees the warning in the summary after the merge.
    pub fn warn(&self, text: String) {
        info!("warning: {text}");
        self.write_metadata(&Metadata::Warning { text });
    }

    /// Also marks the recording as incomplete, so that the archive does not claim to have all communication.
    pub fn warn_of_missing_calls(&self, text: String) {
        self.warn(text);
        self.write_metadata(&Metadata::MissingCalls);
    }

    /// `time` is the total for which the job's threads were blocked on full rings.
    pub fn warn_of_wait(&self, time: Duration) {
        if time >= NOTABLE_WAIT {
            self.warn(format!(
                "threads waited {time:.1?} in all for the recorder, which lengthens their calls; raise \
                 --buffer-size, or write to a faster disk"
            ));
        }
    }

    fn bytes(&self) -> u64 {
        self.writer.lock().as_ref().map_or(0, Writer::bytes)
    }

    /// How many more bytes of records fit, given `--max-size` and the free disk space.
    pub fn free_bytes(&self) -> u64 {
        let bytes = self.bytes();
        let limit = self.disk_space.lock().limit(bytes).min(self.max_bytes.unwrap_or(u64::MAX));
        limit.saturating_sub(RESERVE_BYTES).saturating_sub(bytes)
    }

    /// Records that the spool reached its limit, and warns which limit that was.
    pub fn mark_full(&self) {
        let on_disk = self.disk_space.lock().limit(self.bytes());
        self.write_metadata(&Metadata::Full);
        self.warn(match self.max_bytes {
            Some(most) if most <= on_disk => "the recording stopped at --max-size, and the job went on".into(),
            _ => "the recording stopped to leave room on the disk or in your quota, and the job went on; choose a \
                  folder with more room"
                .into(),
        });
    }

    pub fn failure(&self) -> Option<String> {
        self.writer.lock().as_ref().err().map(ToString::to_string)
    }

    fn write(&self, write: impl FnOnce(&mut Writer) -> io::Result<()>) {
        let mut state = self.writer.lock();
        let Ok(writer) = state.as_mut() else { return };
        let rotate = |writer: &mut Writer| match writer.segments() {
            Some(segments) => self.schedule.lock().as_mut().map_or(Ok(()), |it| it.rotate_if_due(segments)),
            None => Ok(()),
        };
        if let Err(error) = write(writer).and_then(|()| rotate(writer)) {
            info!("cannot write the spool: {error}");
            // NFS, Lustre and GPFS do not report quotas in advance. Free a tenth of the spool for the job's own files.
            if matches!(error.kind(), ErrorKind::QuotaExceeded | ErrorKind::StorageFull) {
                _ = writer.truncate(writer.bytes() - writer.bytes() / 10);
            }
            *state = Err(error);
        }
    }
}
