//! Says why a job that is being recorded hangs: at once for `--on-hang`, and in the summary if it is ended then.
//!
//! Each host of a job on several leaves its part in the output folder, and the supervisor of rank 0 reads those.

use crate::{folder::replace_file, inspect::as_text, message::tell};
use rtrace_hang::{Diagnosis, Job, Length, Verdict};
use rtrace_recorder::inspect::Listener;
use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::Duration,
};

const PART_PREFIX: &str = ".rtrace-hang@";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// `None` if the job only computes.
fn diagnose(job: &Job) -> Option<Diagnosis> {
    Some(Diagnosis::of(job)).filter(|diagnosis| diagnosis.verdict != Verdict::Progressing)
}

/// `parts` are from the spools. Unless every host has one, the job was making progress somewhere.
pub fn in_summary(parts: &[serde_json::Value], hosts: usize) -> Option<String> {
    let parts: Vec<Job> = parts.iter().filter_map(|part| serde_json::from_value(part.clone()).ok()).collect();
    let diagnosis = (parts.len() >= hosts.max(1)).then(|| diagnose(&Job::join(parts, hosts)))??;
    Some(as_text(&diagnosis, Length::OneScreen))
}

/// Prints a diagnosis once for each hang, and again if its verdict or its culprits change.
#[derive(Default)]
struct Printer(Option<(Verdict, Vec<u32>)>);

impl Printer {
    fn update(&mut self, job: Option<Job>) {
        let diagnosis = job.as_ref().and_then(diagnose);
        let state = diagnosis.as_ref().map(|it| (it.verdict, it.culprits.clone()));
        let has_changed = std::mem::replace(&mut self.0, state) != self.0;
        if let Some(diagnosis) = diagnosis.filter(|_| has_changed) {
            let text = as_text(&diagnosis, Length::OneScreen);
            tell(format_args!(
                "the job has made no progress for {:.1} s, and is left running\n\n{text}\n",
                diagnosis.seconds
            ));
        }
    }
}

/// For a job on one host.
pub fn printer() -> Listener {
    let printer = Mutex::new(Printer::default());
    Box::new(move |part| _ = printer.lock().map(|mut it| it.update(part.map(|part| Job::join(vec![part], 1)))))
}

/// One host's part in the output folder.
#[derive(Clone)]
pub struct PartFile(PathBuf);

impl PartFile {
    pub fn new(folder: &Path, host: &str) -> Self {
        Self(folder.join(format!("{PART_PREFIX}{host}")))
    }

    /// A part that cannot be written is still in the spool.
    pub fn writer(self) -> Listener {
        Box::new(move |part| match part {
            Some(part) => _ = replace_file(&self.0, |new| Ok(fs::write(new, serde_json::to_vec(&part)?)?)),
            None => self.remove(),
        })
    }

    pub fn remove(&self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Starts a thread that prints a diagnosis whenever each of the `hosts` that are recording has left a part.
pub fn print_parts(folder: PathBuf, hosts: impl Fn() -> Vec<String> + Send + 'static) {
    thread::spawn(move || {
        let (mut printer, mut seen) = (Printer::default(), None);
        loop {
            thread::sleep(POLL_INTERVAL);
            let files: Vec<_> = hosts().iter().map(|host| PartFile::new(&folder, host).0).collect();
            let times: Option<Vec<_>> = files.iter().map(|file| file.metadata().ok()?.modified().ok()).collect();
            if std::mem::replace(&mut seen, times) != seen {
                let read = |file: &PathBuf| serde_json::from_slice(&fs::read(file).ok()?).ok();
                printer
                    .update(files.iter().map(read).collect::<Option<_>>().map(|parts| Job::join(parts, files.len())));
            }
        }
    });
}
