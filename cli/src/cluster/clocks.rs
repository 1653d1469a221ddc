//! `attach --job`: measures how far each host's wall clock is off, through the step's stdin and stdout.
//!
//! The first rtrace asks all tasks for their dates, several times. Each date was read between the question and the
//! answer's arrival, which bounds the task's offset. Then it tells the tasks their offsets.

use anyhow::Result;
use rtrace_recorder::DateOffset;
use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, PipeReader, PipeWriter, Write, stdin, stdout},
    sync::mpsc::channel,
    thread,
    time::{Duration, Instant, SystemTime},
};

const QUESTION: &str = "?";
const MAX_ROUNDS: usize = 50;
/// Counted from the first answers.
const MAX_TIME: Duration = Duration::from_secs(1);
/// A host that takes this much longer than the others to answer keeps its own clock.
const TIMEOUT: Duration = Duration::from_secs(20);

fn date() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

/// Returns early if the step fails, whose own messages then say why.
pub fn measure(mut questions: PipeWriter, answers: PipeReader, tasks: usize) -> Option<()> {
    let (sender, arrivals) = channel();
    let parse = |line: String| {
        let (task, own) = line.split_once(' ')?;
        Some((task.parse::<u32>().ok()?, own.parse::<i64>().ok()?, date()))
    };
    // A site's task prolog may print other lines.
    thread::spawn(move || {
        BufReader::new(answers).lines().map_while(Result::ok).filter_map(parse).try_for_each(|it| sender.send(it))
    });
    let (mut bounds, mut start) = (BTreeMap::new(), None::<Instant>);
    for _ in 0..MAX_ROUNDS {
        let asked = date();
        writeln!(questions, "{QUESTION}").ok()?;
        let (first, others) = (arrivals.recv().ok()?, std::iter::from_fn(|| arrivals.recv_timeout(TIMEOUT).ok()));
        let round: Vec<_> = [first].into_iter().chain(others).take(tasks).collect();
        for &(task, own, arrived) in &round {
            let (least, most) = bounds.entry(task).or_insert((i64::MIN, i64::MAX));
            (*least, *most) = ((*least).max(own.saturating_sub(arrived)), (*most).min(own.saturating_sub(asked)));
        }
        // A late answer would be taken for one to the next question.
        if round.len() < tasks || start.get_or_insert_with(Instant::now).elapsed() > MAX_TIME {
            break;
        }
    }
    let offset = |(task, (least, most)): (u32, (i64, i64))| {
        format!("{task} {} {}\n", least.midpoint(most), least.abs_diff(most) / 2)
    };
    questions.write_all(bounds.into_iter().map(offset).collect::<String>().as_bytes()).ok()
}

/// One task's part.
pub fn answer(task: u32) -> Result<Option<DateOffset>> {
    for line in stdin().lines() {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            [QUESTION] => writeln!(stdout(), "{task} {}", date())?,
            [whose, ahead, error] if whose == task.to_string() => {
                return Ok(Some(DateOffset { ahead: ahead.parse()?, error: error.parse()? }));
            }
            _ => {}
        }
    }
    Ok(None)
}
