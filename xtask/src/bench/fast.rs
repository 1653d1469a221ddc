//! Compares the in-process probes with EZTrace, and measures both kinds of probe in real applications.

use super::{
    Bench, Ran, by_turns,
    mpi::{CALLS, LAUNCHER, OPEN_MPI},
    until_clear,
};
use anyhow::{Context, Result, ensure};

const EZTRACE: &str = "eztrace -t openmpi -o ez";
const MELT: &str = "cp /usr/share/lammps/examples/melt/in.melt .";
const HPCC: &str = "sed -E 's/^2( +Ps)/1\\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt";

impl Bench<'_> {
    fn eztrace(&self, work: &str) -> Result<Ran> {
        self.execute("rm -rf ez")?;
        self.execute(&format!("{OPEN_MPI} {EZTRACE} {work}"))
    }

    pub(super) fn cost_in_process(&mut self) -> Result<()> {
        for (title, mode, calls) in
            [("MPI_Send to MPI_PROC_NULL, ns a call", "null", 1.0), ("Ping-pong, ns a round trip", "pairs", 2.0)]
        {
            let work = format!("./flood {mode} {CALLS}");
            let [plain, fast, eztrace] = by_turns(|| {
                let all = [
                    self.execute(&format!("{OPEN_MPI} {work}"))?,
                    self.trace(&format!("{OPEN_MPI} {work}"))?,
                    self.eztrace(&work)?,
                ];
                Ok([calls * all[0].figure()?, calls * all[1].figure()?, calls * all[2].figure()?])
            })?;
            let ratio = (fast.median() - plain.median()) / (eztrace.median() - plain.median());
            println!("\n{title}, 2 ranks of {CALLS} calls\n  untraced {plain}, EZTrace {eztrace}");
            println!(
                "  rtrace {fast}, which adds {ratio:.2} of what EZTrace does; {}",
                self.judge(ratio <= 0.33, "0.33")
            );
        }
        Ok(())
    }

    pub(super) fn hpcc(&mut self) -> Result<()> {
        self.execute(HPCC)?;
        let [plain, fast, uprobes, eztrace] = by_turns(|| {
            let job = format!("{OPEN_MPI} hpcc");
            Ok([
                self.execute(&job)?,
                self.trace(&job)?,
                self.trace(&format!("--probes uprobes {job}"))?,
                self.eztrace("hpcc")?,
            ]
            .map(|ran| ran.seconds))
        })?;
        println!(
            "\nhpcc, N=1000, the whole command, seconds\n  untraced {plain:.2}, EZTrace {eztrace:.2}, uprobes {uprobes:.2}"
        );
        println!("  rtrace {fast:.2}; {}", self.judge(fast.median() <= eztrace.median(), "at most EZTrace's"));
        Ok(())
    }

    pub(super) fn lammps(&mut self) -> Result<()> {
        self.execute(MELT)?;
        let job = format!("{OPEN_MPI} lmp -in in.melt -log none");
        let loop_time = |ran: Ran| {
            let time =
                ran.stdout.split_once("Loop time of ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            time.context("LAMMPS gave no loop time")
        };
        let mut round = 0;
        let [fast_target, uprobes_target] = [1.02, 1.04];
        let [plain, fast, uprobes] = until_clear([None, Some(fast_target), Some(uprobes_target)], || {
            let mut times = [0.0; 3];
            round += 1;
            // Rotates the order, so that each variant runs first, second and third equally often.
            for mode in (0..3).map(|turn| (turn + round) % 3) {
                times[mode] = loop_time(match mode {
                    0 => self.execute(&job)?,
                    1 => self.trace(&job)?,
                    _ => self.trace(&format!("--probes uprobes {job}"))?,
                })?;
            }
            Ok([times[0], times[1] / times[0], times[2] / times[0]])
        })?;
        println!("\nLAMMPS melt, {round} rounds, loop time against that of the untraced run beside it, {plain:.2} s");
        for (title, ratio, target) in [("default", fast, fast_target), ("uprobes", uprobes, uprobes_target)] {
            let (low, high) = ratio.confidence().into_inner();
            let verdict = self.judge(ratio.median() <= target, &target.to_string());
            println!("  {title:7} {ratio:.3}, the median within {low:.3} to {high:.3}; {verdict}");
        }
        self.size_of_archive("its archive", &self.trace(&job)?)
    }

    pub(super) fn size_of_archive(&mut self, title: &str, ran: &Ran) -> Result<()> {
        let bytes = self.execute("cat out/traces/* out/traces.* | wc -c")?.figure()? / ran.events()?;
        println!("  {title} takes {bytes:.1} bytes an event; {}", self.judge(bytes <= 15.0, "15"));
        Ok(())
    }

    pub(super) fn wide_nodes(&mut self) -> Result<()> {
        println!("\nUprobes among many ranks, ns a call in the slower of the first and the last");
        for (title, options, mode) in [("MPI_Send", "", "mpi"), ("a function", "-f step", "function")] {
            let [two, many] = by_turns(|| {
                let slower = |ranks: u32| {
                    let figures = self
                        .trace(&format!("--probes uprobes {options} -- {LAUNCHER} -n {ranks} ./wide {mode} 200000"))?
                        .figures();
                    ensure!(figures.len() == 2, "two ranks print a figure");
                    Ok(figures[0].max(figures[1]))
                };
                Ok([slower(2)?, slower(128)?])
            })?;
            let ratio = many.median() / two.median();
            println!(
                "  {title}: among 2 {two}, among 128 {many}, {ratio:.2} times; {}",
                self.judge(ratio <= 1.5, "1.5")
            );
        }
        Ok(())
    }
}
