//! `rtrace top`.

mod screen;
mod view;

use crate::{
    arguments::Top,
    cluster::{SlurmJob, report, tasks_on_this_host},
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_recorder::inspect::{Activity, Meter, Observer};
use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{ErrorKind, IsTerminal, Write, stdin, stdout},
    process::ExitCode,
    sync::mpsc::{Receiver, RecvTimeoutError, channel},
    thread,
    time::{Duration, Instant},
};
use view::View;

/// The number of a host, and its processes.
type Update = Result<(u32, Vec<Activity>)>;

/// `words` is rtrace's own command line.
pub fn top(arguments: &Top, words: &[OsString]) -> Result<ExitCode> {
    let (sender, updates) = channel::<Update>();
    let mut step = arguments.target.job.as_ref().map(|job| SlurmJob::find(job)?.start_step(words)).transpose()?;
    let (reports, pids) = (step.as_mut().map(|step| step.reports()), arguments.target.pid.clone());
    thread::spawn(move || match reports {
        Some(mut reports) => _ = reports.try_for_each(|report| sender.send(Ok(report))),
        None => {
            let pids: Vec<_> = pids.into_iter().map(Pid::from_raw).collect();
            let outcome = measure(&pids, |activities| Ok(sender.send(Ok((0, activities)))?));
            outcome.unwrap_or_else(|error| _ = sender.send(Err(error)));
        }
    });
    let deadline = arguments.duration.and_then(|time| Instant::now().checked_add(time));
    let mut updates = Updates { updates, deadline, hosts: BTreeMap::new() };
    match stdout().is_terminal() && stdin().is_terminal() {
        true => screen::run(&mut updates)?,
        false => print_lines(&mut updates)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// One task of the step that `--job` starts. It reports on stdout.
pub fn measure_this_host() -> Result<ExitCode> {
    let tasks = tasks_on_this_host()?;
    if !tasks.is_empty() {
        measure(&tasks, |activities| report(&activities))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(pids: &[Pid], deliver: impl FnMut(Vec<Activity>) -> Result<()>) -> Result<()> {
    Observer::with(pids, |observer| {
        let mut meter = Meter::default();
        std::iter::repeat_with(|| meter.measure(observer)).take_while(|all| !all.is_empty()).try_for_each(deliver)
    })
}

struct Updates {
    updates: Receiver<Update>,
    deadline: Option<Instant>,
    hosts: BTreeMap<u32, Vec<Activity>>,
}

enum Next {
    View(View),
    Nothing,
    End,
}

impl Updates {
    /// There is a new view whenever the first host has reported.
    fn next(&mut self, timeout: Duration) -> Result<Next> {
        match self.updates.recv_timeout(timeout) {
            Ok(update) => {
                let (host, activities) = update?;
                self.hosts.insert(host, activities);
                let is_first = self.hosts.keys().next() == Some(&host);
                Ok(if is_first {
                    Next::View(View::of(self.hosts.values().flatten().cloned().collect()))
                } else {
                    Next::Nothing
                })
            }
            Err(RecvTimeoutError::Timeout) if self.is_in_time() => Ok(Next::Nothing),
            Err(_) => Ok(Next::End),
        }
    }

    /// There is always at least one view.
    fn is_in_time(&self) -> bool {
        self.hosts.is_empty() || self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }
}

fn print_lines(updates: &mut Updates) -> Result<()> {
    while updates.is_in_time() {
        match updates.next(Duration::from_millis(100))? {
            Next::View(view) => match writeln!(stdout(), "{}\n", view.lines().join("\n")) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written?,
            },
            Next::Nothing => {}
            Next::End => break,
        }
    }
    Ok(())
}
