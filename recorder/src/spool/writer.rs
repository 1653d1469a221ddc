//! The writer that all of the recorder's threads share.

use super::disk_space::DiskSpace;
use parking_lot::Mutex;
use rtrace_spool::{Metadata, Stream, Writer};
use std::{
    fs::File,
    io::{self, ErrorKind},
    time::{Duration, Instant},
};
use tracing::info;

/// The last bytes below the spool's size limit are reserved for the closing metadata.
const RESERVE_BYTES: u64 = 128 << 10;
/// A shorter wait for the recorder is not worth a warning.
const NOTABLE_WAIT: Duration = Duration::from_millis(250);

/// After a failed write it discards everything, so that the job can go on. `failure` returns the error.
pub struct SpoolWriter {
    writer: Mutex<io::Result<Writer>>,
    disk_space: Mutex<DiskSpace>,
    max_bytes: Option<u64>,
    /// When the probes' last calls or functions were written.
    last_calls: Mutex<Option<Instant>>,
}

impl SpoolWriter {
    pub fn new(file: File, max_bytes: Option<u64>) -> io::Result<Self> {
        let disk_space = Mutex::new(DiskSpace::new(file.try_clone()?, max_bytes.is_none()));
        Ok(Self { writer: Mutex::new(Ok(Writer::new(file)?)), disk_space, max_bytes, last_calls: Mutex::new(None) })
    }

    pub fn append(&self, stream: Stream, records: &[u8]) {
        self.note(stream);
        self.write(|writer| writer.append(stream, records));
    }

    pub fn append_packed(&self, stream: Stream, piece: &[u8]) {
        self.note(stream);
        self.write(|writer| writer.append_packed(stream, piece));
    }

    fn note(&self, stream: Stream) {
        if let Stream::Calls(_) = stream {
            *self.last_calls.lock() = Some(Instant::now());
        }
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
        if let Err(error) = write(writer) {
            info!("cannot write the spool: {error}");
            // NFS, Lustre and GPFS do not report quotas in advance. Free a tenth of the spool for the job's own files.
            if matches!(error.kind(), ErrorKind::QuotaExceeded | ErrorKind::StorageFull) {
                _ = writer.truncate(writer.bytes() - writer.bytes() / 10);
            }
            *state = Err(error);
        }
    }
}
