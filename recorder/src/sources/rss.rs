//! `--metrics rss`: the resident memory of each traced process, read from `/proc` without privilege.

use super::source::Source;
use crate::{clock::now, process::ProcessEvent, spool::SpoolWriter};
use nix::unistd::Pid;
use rtrace_spool::Metadata;
use rustc_hash::FxHashMap;
use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
    time::{Duration, Instant},
};
use tracing::debug;

const NAME: &str = "rss";
const INTERVAL: Duration = Duration::from_millis(100);
/// Readings are written in batches of this age, so a recorder that is killed loses about a second of them.
const BATCH_AGE: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Rss {
    processes: FxHashMap<Pid, Series>,
    /// When the current batch began.
    batch_start: Option<Instant>,
    has_warned: bool,
}

#[derive(Default)]
struct Series {
    latest: Option<u64>,
    /// The changes that are not in the spool yet, as time and bytes.
    unwritten: Vec<(u64, u64)>,
}

impl Source for Rss {
    fn metric(&self) -> Option<&'static str> {
        Some(NAME)
    }

    fn process_event(&mut self, pid: Pid, event: ProcessEvent, spool: &SpoolWriter) {
        if event != ProcessEvent::Ended {
            self.processes.entry(pid).or_default();
        } else if let Some(mut series) = self.processes.remove(&pid) {
            series.write(pid, spool);
        }
    }

    fn sampling_interval(&self) -> Option<Duration> {
        Some(INTERVAL)
    }

    fn sample(&mut self, spool: &SpoolWriter) {
        self.processes.retain(|&pid, series| {
            match resident_bytes(pid) {
                Ok(Some(bytes)) if series.latest.replace(bytes) != Some(bytes) => series.unwritten.push((now(), bytes)),
                Ok(_) => {}
                // No `Ended` comes for a process that the helper has detached from, such as one under a debugger.
                Err(error) if error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH) => {
                    series.write(pid, spool);
                    return false;
                }
                Err(error) if !std::mem::replace(&mut self.has_warned, true) => {
                    spool.warn(format!("readings of {NAME} are missing: cannot read /proc/{pid}/statm: {error}"));
                }
                Err(error) => debug!("cannot read /proc/{pid}/statm: {error}"),
            }
            true
        });
        if self.batch_start.get_or_insert_with(Instant::now).elapsed() >= BATCH_AGE {
            self.write_batch(spool);
        }
    }

    fn pause(&mut self, spool: &SpoolWriter) {
        self.write_batch(spool);
    }

    fn end(&mut self, spool: &SpoolWriter) {
        self.write_batch(spool);
    }
}

impl Rss {
    fn write_batch(&mut self, spool: &SpoolWriter) {
        self.batch_start = None;
        self.processes.iter_mut().for_each(|(&pid, series)| series.write(pid, spool));
    }
}

impl Series {
    fn write(&mut self, pid: Pid, spool: &SpoolWriter) {
        if !self.unwritten.is_empty() {
            let (pid, values) = (pid.as_raw().cast_unsigned(), std::mem::take(&mut self.unwritten));
            spool.write_metadata(&Metadata::Readings { source: NAME.into(), pid, values });
        }
    }
}

/// `None` for a zombie. No descriptor stays open, because a node may have more processes than `ulimit -n` allows.
fn resident_bytes(pid: Pid) -> io::Result<Option<u64>> {
    let process = format!("/proc/{pid}");
    if let Some(bytes) = read_statm(process.as_ref())? {
        return Ok(Some(bytes));
    }
    // If the first thread has ended, only the other threads show the process's memory.
    Ok(fs::read_dir(process + "/task")?.find_map(|thread| read_statm(&thread.ok()?.path()).ok()?))
}

/// The file begins with the total size and the resident size, in pages. The total is 0 for a thread that has ended.
fn read_statm(folder: &Path) -> io::Result<Option<u64>> {
    let text = fs::read_to_string(folder.join("statm"))?;
    let mut pages = text.split_whitespace().map(|number| number.parse::<u64>().ok());
    let resident = pages.next().flatten().filter(|&total| total > 0).and(pages.next().flatten());
    Ok(resident.map(|pages| pages.saturating_mul(procfs::page_size())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_spool::Spool;
    use std::{hint::black_box, process::Command};

    /// Runs `record` on a new source, and returns each batch of readings that is in the spool afterwards.
    fn batches(record: impl FnOnce(&mut Rss, &SpoolWriter)) -> Vec<Vec<(u64, u64)>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        record(&mut Rss::default(), &SpoolWriter::new(file.reopen().unwrap(), None, None).unwrap());
        let values = |metadata: &Metadata| match metadata {
            Metadata::Readings { source, values, .. } if source == NAME => values.clone(),
            other => panic!("unexpected {other:?}"),
        };
        Spool::open(file.path()).unwrap().metadata.iter().map(values).collect()
    }

    #[test]
    fn growth_is_recorded_and_written_at_a_pause() {
        let before = now();
        let all = batches(|rss, spool| {
            rss.process_event(Pid::this(), ProcessEvent::Executed, spool);
            rss.sample(spool);
            let _memory = black_box(vec![1u8; 64 << 20]);
            rss.sample(spool);
            rss.pause(spool);
        });
        let [(first, small), (second, large)] = all.concat()[..] else { panic!("{all:?}") };
        assert!(before <= first && first < second && large >= small + (48 << 20), "{all:?}");
    }

    #[test]
    fn only_changes_are_written_and_a_batch_does_not_wait_for_the_end() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let all = batches(|rss, spool| {
            rss.process_event(Pid::from_raw(child.id().cast_signed()), ProcessEvent::Executed, spool);
            for _ in 0..11 {
                rss.sample(spool);
                std::thread::sleep(INTERVAL);
            }
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        let values = all.concat();
        assert!(!values.is_empty() && values.windows(2).all(|pair| pair[0].1 != pair[1].1), "{all:?}");
    }

    #[test]
    fn a_process_that_has_gone_is_forgotten_without_a_warning() {
        let mut child = Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let all = batches(|rss, spool| {
            rss.process_event(Pid::from_raw(child.id().cast_signed()), ProcessEvent::Executed, spool);
            rss.sample(spool);
            assert!(rss.processes.is_empty());
        });
        assert!(all.is_empty());
    }
}
