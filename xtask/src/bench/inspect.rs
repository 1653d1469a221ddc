//! Looking into a running job: `inspect`, and the space and time that `--last` takes.

use super::{Bench, by_turns};
use anyhow::{Context, Result, ensure};
use rtrace_hang::{
    Diagnosis, Direction, Frame, Job, Length, Match, Need, Operation, Process, State, Text, Thread, Verdict, Wait,
};
use std::time::Instant;

const MPIRUN: &str = "mpirun.openmpi --oversubscribe --mca btl self,vader";
const MADE_UP_RANKS: u32 = 10_000;

/// Each rank waits for its six neighbours in a grid, from one of many places.
fn made_up_job() -> Job {
    let process = |rank: u32| {
        let peers = [1, 20, 400].into_iter().flat_map(|step| [rank + step, rank + MADE_UP_RANKS - step]);
        let receive = |peer| Operation {
            context: Some(0),
            peer: Match::Only(peer % MADE_UP_RANKS),
            tag: Match::Only(1),
            ..Operation::unknown(Direction::Receive)
        };
        let pending: Vec<_> = peers.map(receive).collect();
        let wait =
            Wait { call: "MPI_Waitall".into(), is_polling: false, is_certain: true, need: Need::All(pending.clone()) };
        let frame = |depth: u32| Frame {
            function: format!("level_{depth}"),
            file: Some("solver.f90".into()),
            line: Some(rank % (1 + depth * depth)),
            is_runtime: false,
        };
        let threads = vec![Thread { stack: (0..20).map(frame).collect(), state: State::Waiting(wait) }];
        Process { rank: Some((rank, MADE_UP_RANKS)), threads, pending, ..Process::default() }
    };
    Job { processes: (0..MADE_UP_RANKS).map(process).collect(), seconds: 2.0, is_whole: true, warnings: vec![] }
}

impl Bench<'_> {
    /// Runs `command` once the job has started, and then stops the job. `$job` is its process id.
    fn beside(&self, job: &str, is_ready: &str, command: &str) -> Result<super::Ran> {
        let wait = format!("until {is_ready}; do sleep 0.05; done");
        self.execute(&format!(
            "rm -rf ready stop out; {job} & job=$!; {wait}; {command}; status=$?; touch stop; wait; exit $status"
        ))
    }

    pub(super) fn inspect(&mut self) -> Result<()> {
        println!("\nThe longest time for which a rank does not run, in ms");
        let longest = |command: &str| {
            let ran = self.beside(&format!("{MPIRUN} -n 2 ./longest_gap"), "[ -e ready ]", command)?;
            ran.figures().into_iter().reduce(f64::max).context("the ranks have printed nothing")
        };
        let inspect = "\"$RTRACE\" inspect -p $job > /dev/null";
        let [alone, with_perf, with_stops] =
            by_turns(|| Ok([longest("sleep 1")?, longest(inspect)?, longest(&format!("./forbids_perf {inspect}"))?]))?;
        println!("  left alone            {alone:.1}");
        for (name, sample) in [("inspect", with_perf), ("without perf events", with_stops)] {
            println!(
                "  {name:21} {sample:.1}; {}",
                self.judge(sample.0.iter().all(|&time| time <= 50.0), "50 in every round")
            );
        }

        // The hosts' parts arrive as JSON.
        let input = serde_json::to_vec(&made_up_job())?;
        let [seconds] = by_turns(|| {
            let start = Instant::now();
            let diagnosis = Diagnosis::of(&serde_json::from_slice(&input)?);
            ensure!(diagnosis.verdict == Verdict::Deadlock && Text::of(&diagnosis, Length::OneScreen).0.len() < 40);
            Ok([start.elapsed().as_secs_f64()])
        })?;
        println!(
            "The diagnosis of {MADE_UP_RANKS} made-up ranks, in s: {seconds:.2}; {}",
            self.judge(seconds.median() < 5.0, "5")
        );
        Ok(())
    }

    pub(super) fn last(&mut self) -> Result<()> {
        println!("\n--last 2s: the spool and the recorder's own memory in MB, after two windows and after twelve");
        let job = format!("\"$RTRACE\" run -o out --last 2s -f step -- {MPIRUN} -n 2 ./long_run 100");
        let measure = "stat --format %s out/rtrace.spool; awk '/RssAnon/ { print 1024 * $2 }' /proc/$(pgrep -P $job rt-recorder)/status";
        let [early_disk, early_memory, disk, memory] = by_turns(|| {
            let ran =
                self.beside(&job, "[ -s out/rtrace.spool ]", &format!("sleep 4.5; {measure}; sleep 20; {measure}"))?;
            Ok(<[f64; 4]>::try_from(ran.figures()).ok().context(ran.stderr)?.map(|bytes| bytes / 1e6))
        })?;
        for (name, early, late) in [("spool", early_disk, disk), ("memory", early_memory, memory)] {
            println!(
                "  {name:7} {early:.1}, then {late:.1}; {}",
                self.judge(late.median() <= 1.25 * early.median(), "1.25 times")
            );
        }
        Ok(())
    }
}
