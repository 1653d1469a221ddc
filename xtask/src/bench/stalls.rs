//! Where a job waits for rtrace, what memory that takes, and whether the summary's overhead tells the truth.

use super::{
    Bench, UNPRIVILEGED, by_turns,
    mpi::{LAUNCHER, OPEN_MPI},
};
use anyhow::Result;

/// How far the summary's overhead may be from the measured one, in percentage points.
const MAX_ERROR: f64 = 15.0;

impl Bench<'_> {
    pub(super) fn stalls(&mut self) -> Result<()> {
        for (user, before) in [("as root", ""), ("without privilege", UNPRIVILEGED)] {
            println!("\nStalls and memory, {user}");
            let compare = |options: &str, work: &str| {
                let job = format!("{LAUNCHER} -n 1 ./stalls {work}");
                by_turns(|| {
                    Ok([
                        self.execute(&job)?.figure()?,
                        self.trace_under(before, &format!("{options} -- {job}"))?.figure()?,
                    ])
                })
            };
            let [plain_load, load] = compare("-f plugged", "loads 50")?;
            let [plain_thread, thread] = compare("", "threads 5000")?;
            let [plain_memory, memory] = compare("-f exchange", "memory 1000000")?;
            let verdict = self.judge(load.median() <= 2000.0, "2,000");
            println!("  a load and unload of a traced library, µs: untraced {plain_load}, traced {load}; {verdict}");
            let ratio = thread.median() / plain_thread.median();
            let verdict = self.judge(ratio <= 3.0, "3");
            println!(
                "  a thread with one MPI call, µs: untraced {plain_thread}, traced {thread}, {ratio:.1} times; {verdict}"
            );
            let added = (memory.median() - plain_memory.median()) * 1024.0 / 1e6;
            println!("  a rank's peak memory grows by {added:.1} MB; {}", self.judge(added <= 8.0, "8"));
        }
        self.overheads()
    }

    fn overheads(&mut self) -> Result<()> {
        println!("\nThe share of the traced job's time that tracing takes, in percent");
        let cases = [
            ("MPI calls", "", format!("{OPEN_MPI} ./flood pairs 2000000")),
            ("a hot function", "-f opaque", "./shapes opaque 10000000".into()),
            ("the same with uprobes", "--probes uprobes -f closed", "./shapes closed 500000".into()),
            ("short threads", "", format!("{LAUNCHER} -n 1 ./stalls threads 20000")),
            ("loads of a library", "-f plugged", format!("{LAUNCHER} -n 1 ./stalls loads 2000")),
            ("short processes", "-f step", "./crowd exec 100 1".into()),
            ("a long computation", "", "./hot 100 10000000".into()),
        ];
        for (title, options, job) in cases {
            let [measured, estimated] = by_turns(|| {
                let (plain, traced) = (self.execute(&job)?.seconds, self.trace(&format!("{options} -- {job}"))?);
                Ok([100.0 * (1.0 - plain / traced.job_seconds()?), traced.overhead()?])
            })?;
            let verdict = self.judge((measured.median() - estimated.median()).abs() <= MAX_ERROR, "within 15 points");
            println!("  {title}: measured {measured}, in the summary {estimated}; {verdict}");
        }
        Ok(())
    }
}
