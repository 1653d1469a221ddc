//! Says why a job that is being recorded hangs: at once for `--on-hang`, and in the summary if it is ended then.
//!
//! Each host of a job on several leaves its part in the output folder, and the supervisor of rank 0 reads those.

use crate::{
    arguments::Tracing,
    folder::replace_file,
    inspect::as_text,
    message::tell,
    sudo::SudoUser,
    text::{printable, quoted},
};
use anyhow::{Result, ensure};
use rtrace_hang::{Diagnosis, Job, Length, Verdict};
use rtrace_recorder::inspect::Listener;
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::Duration,
};

const PART_PREFIX: &str = ".rtrace-hang@";
const SNAPSHOT: &str = "snapshot-hang";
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

/// What is done about a hang: `--on-hang` prints the diagnosis, and `--last` takes a snapshot before that expires.
#[derive(Clone)]
pub struct Reaction {
    prints: bool,
    takes_snapshot: bool,
    user: Option<SudoUser>,
    /// It is known only after the recorder has been prepared.
    folder: Arc<OnceLock<PathBuf>>,
    /// The verdict and the culprits of the present hang.
    state: Option<(Verdict, Vec<u32>)>,
}

impl Reaction {
    pub fn new(tracing: &Tracing, on_hang: Option<Duration>, user: Option<&SudoUser>) -> Self {
        let (prints, takes_snapshot) = (on_hang.is_some(), tracing.last.is_some());
        Self { prints, takes_snapshot, user: user.cloned(), folder: Arc::default(), state: None }
    }

    pub fn is_wanted(&self) -> bool {
        self.prints || self.takes_snapshot
    }

    pub fn set_folder(&self, folder: &Path) {
        _ = self.folder.set(folder.into());
    }

    /// For a job on one host.
    pub fn listener(&self) -> Listener {
        let own = Mutex::new(self.clone());
        Box::new(move |part| _ = own.lock().map(|mut it| it.update(part.map(|part| Job::join(vec![part], 1)))))
    }

    /// Acts once for each hang, and prints again if its verdict or its culprits change.
    fn update(&mut self, job: Option<Job>) {
        let diagnosis = job.as_ref().and_then(diagnose);
        let before = std::mem::replace(&mut self.state, diagnosis.as_ref().map(|it| (it.verdict, it.culprits.clone())));
        let Some(diagnosis) = diagnosis.filter(|_| before != self.state) else { return };
        if self.prints {
            let (seconds, text) = (diagnosis.seconds, as_text(&diagnosis, Length::OneScreen));
            tell(format_args!("the job has made no progress for {seconds:.1} s, and is left running\n\n{text}\n"));
        }
        let is_due = self.takes_snapshot && before.is_none();
        // A deadlock does not end, so a later snapshot could only have less of what led up to it.
        self.takes_snapshot &= diagnosis.verdict != Verdict::Deadlock;
        if let Some(folder) = self.folder.get().filter(|_| is_due) {
            let (output, is_told) = (folder.join(SNAPSHOT), self.prints || diagnosis.verdict == Verdict::Deadlock);
            match self.snapshot(folder, &output) {
                Ok(()) if is_told => {
                    tell(format_args!("what led up to the hang is in {}", printable(&quoted(&output))))
                }
                Ok(()) => {}
                Err(error) => tell(format_args!("no snapshot of the hang was written: {error:#}")),
            }
        }
    }

    /// The merge runs in a process of its own, as the user and with the lowest priority.
    fn snapshot(&self, folder: &Path, output: &Path) -> Result<()> {
        let mut command = Command::new("nice");
        command
            .args(["-n", "40"])
            .arg(env::current_exe()?)
            .args(["snapshot", "--force", "-o"])
            .arg(output)
            .arg("--")
            .arg(folder);
        self.user.as_ref().inspect(|user| user.run_as(&mut command));
        let outcome = command.stdin(Stdio::null()).output()?;
        ensure!(
            outcome.status.success(),
            "{}",
            String::from_utf8_lossy(&outcome.stderr).trim_start_matches("rtrace: ").trim_end()
        );
        Ok(())
    }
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

/// Starts a thread that reacts whenever each of the `hosts` that are recording has left a part.
pub fn join_parts(folder: PathBuf, mut reaction: Reaction, hosts: impl Fn() -> Vec<String> + Send + 'static) {
    thread::spawn(move || {
        let mut seen = None;
        loop {
            thread::sleep(POLL_INTERVAL);
            let files: Vec<_> = hosts().iter().map(|host| PartFile::new(&folder, host).0).collect();
            let times: Option<Vec<_>> = files.iter().map(|file| file.metadata().ok()?.modified().ok()).collect();
            if std::mem::replace(&mut seen, times) != seen {
                let read = |file: &PathBuf| serde_json::from_slice(&fs::read(file).ok()?).ok();
                reaction
                    .update(files.iter().map(read).collect::<Option<_>>().map(|parts| Job::join(parts, files.len())));
            }
        }
    });
}
