//! What `--io` adds to a system call, beside `strace`, and what OpenMP's tasks and locks cost.

use super::{Bench, UNPRIVILEGED, by_turns};
use anyhow::Result;

const CALLS: u32 = 1_000_000;
/// Each call takes `strace` many microseconds.
const CALLS_FOR_STRACE: u32 = 50_000;

impl Bench<'_> {
    pub(super) fn io(&mut self) -> Result<()> {
        println!("\nA system call, ns");
        for call in ["write", "stat"] {
            let [plain, with_ebpf, in_process, strace] = by_turns(|| {
                let job = format!("./short_calls {call} {CALLS}");
                let plain = self.execute(&job)?.figure()?;
                Ok([
                    plain,
                    self.trace(&format!("--io {job}"))?.figure()? - plain,
                    self.trace_under(UNPRIVILEGED, &format!("--io {job}"))?.figure()? - plain,
                    self.execute(&format!("strace -f -y -T -o log ./short_calls {call} {CALLS_FOR_STRACE}"))?
                        .figure()?
                        - plain,
                ])
            })?;
            println!("  {call}: untraced {plain}; strace adds {strace}");
            for (way, added) in [("with eBPF", with_ebpf), ("without privilege", in_process)] {
                let ratio = added.median() / strace.median();
                println!("    --io {way} adds {added}, {ratio:.3} of that; {}", self.judge(ratio < 0.1, "0.1"));
            }
        }
        for (call, option) in [("mutex", "--locks"), ("critical", ""), ("task", "")] {
            let job = format!("./short_calls {call} {}", 5 * CALLS);
            let [plain, traced] =
                by_turns(|| Ok([self.execute(&job)?.figure()?, self.trace(&format!("{option} {job}"))?.figure()?]))?;
            println!("  an uncontended {call}: untraced {plain:.1}, traced {traced:.1}");
        }
        Ok(())
    }
}
