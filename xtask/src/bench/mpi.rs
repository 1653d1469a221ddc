//! What MPI calls cost, from the probe to the archive.

use super::{Bench, by_turns};
use anyhow::Result;

pub const CALLS: u32 = 2_000_000;
pub const LAUNCHER: &str = "mpirun.openmpi --oversubscribe --mca btl self,vader";
pub const OPEN_MPI: &str = "mpirun.openmpi --oversubscribe --mca btl self,vader -n 2";
const MPICH: &str = "mpirun.mpich -genv UCX_TLS self,sm -n 2";

impl Bench<'_> {
    pub(super) fn cost_of_a_call(&mut self) -> Result<()> {
        let work = format!("./flood null {CALLS}");
        let [plain, empty, traced, eztrace] = by_turns(|| {
            self.execute("rm -rf ez")?;
            Ok([
                self.execute(&format!("{OPEN_MPI} {work}"))?.figure()?,
                // This runs as a single process, so it is a stricter baseline than two ranks would be.
                self.execute(&format!("./empty_probes {CALLS}"))?.figure()?,
                self.trace(&format!("--probes uprobes {OPEN_MPI} {work}"))?.figure()?,
                self.execute(&format!("{OPEN_MPI} eztrace -t openmpi -o ez {work}"))?.figure()?,
            ])
        })?;
        let ratio = traced.median() / empty.median();
        println!("\nMPI_Send to MPI_PROC_NULL, 2 ranks of {CALLS} calls, ns a call");
        println!(
            "  untraced              {plain}\n  a pair of empty probes {empty}\n  EZTrace               {eztrace}"
        );
        println!(
            "  --probes uprobes      {traced}, {ratio:.2} times the empty probes; {}",
            self.judge(ratio <= 1.3, "1.3")
        );
        Ok(())
    }

    pub(super) fn start_and_stop(&mut self) -> Result<()> {
        println!("\nStart and stop of a 2-rank job, with the archive written, seconds");
        for (name, job) in
            [("Open MPI", format!("{OPEN_MPI} ./ring.openmpi")), ("MPICH", format!("{MPICH} ./ring.mpich"))]
        {
            let [plain, traced] = by_turns(|| Ok([self.execute(&job)?.seconds, self.trace(&job)?.seconds]))?;
            let added = traced.median() - plain.median();
            println!(
                "  {name:8}  untraced {plain:.2}, traced {traced:.2}, {added:.2} added; {}",
                self.judge(added < 0.4, "0.4")
            );
        }
        Ok(())
    }

    pub(super) fn archive(&mut self) -> Result<()> {
        println!("\nWriting the archive of a ping-pong with ignored statuses");
        let sizes = [(2_u32, 4), (20, 4), (20, 40)];
        let mut events = vec![];
        for (nth, (millions, ranks)) in sizes.into_iter().enumerate() {
            // Each call gives three events.
            let calls = millions * 1_000_000 / (3 * ranks) / 2 * 2;
            let recorded = self.trace(&format!("--keep-spool {LAUNCHER} -n {ranks} ./flood pairs {calls}"))?;
            events.push(recorded.events()?);
            if ranks == 40 {
                self.size_of_archive("the archive of 40 ranks, with lines,", &recorded)?;
            }
            self.execute(&format!("mkdir -p spools; rm -r out/traces*; mv out spools/{nth}; sync -f spools"))?;
        }
        let recover = |nth: usize| {
            let ran = self.execute(&format!("env time --format %M \"$RTRACE\" recover --keep-spool spools/{nth}"))?;
            self.execute(&format!("rm -r spools/{nth}/traces*"))?;
            anyhow::Ok([events[nth] / 1e6 / ran.seconds, ran.megabytes()?])
        };
        let samples: [_; 6] = by_turns(|| Ok([recover(0)?, recover(1)?, recover(2)?].as_flattened().try_into()?))?;
        let mut seconds = vec![];
        for (((millions, ranks), events), [rate, memory]) in sizes.into_iter().zip(events).zip(samples.as_chunks().0) {
            seconds.push(events / 1e6 / rate.median());
            let verdict = self.judge(rate.median() >= 10.0 && memory.median() < 256.0, "10 million, under 256 MB");
            println!(
                "  {millions:2} million events of {ranks:2} ranks: {rate:.1} million a second, in {memory} MB; {verdict}"
            );
        }
        for (what, ratio) in [("events", seconds[1] / seconds[0]), ("ranks and events", seconds[2] / seconds[0])] {
            println!("  ten times the {what} take {ratio:.1} times as long; {}", self.judge(ratio <= 12.0, "12"));
        }
        Ok(())
    }
}
