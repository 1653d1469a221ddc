//! Shows on a terminal how far the work on an archive has come.

use indicatif::{ProgressBar, ProgressStyle};
use rtrace_analysis::Progress;
use std::{
    io::IsTerminal,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// Shorter work shows no bar.
const INTERVAL: Duration = Duration::from_millis(300);

/// `work` makes so many passes over the archive.
pub fn showing<T>(activity: &str, passes: f64, is_shown: bool, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::new();
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        let show = move || {
            let style = ProgressStyle::with_template(&format!("rtrace: {activity} {{bar:30}} {{percent}}%"));
            let bar = ProgressBar::new(1000).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                bar.set_position((1000.0 * progress.passes() / passes) as u64);
            }
            bar.finish_and_clear();
        };
        // Without the thread, only the bar is missing.
        _ = (is_shown && std::io::stderr().is_terminal()).then(|| thread::Builder::new().spawn_scoped(scope, show));
        work(progress)
    })
}
