//! What tracing a program's own functions costs.

use super::{Bench, by_turns};
use anyhow::{Result, ensure};

const CALLS: u32 = 200_000;
/// Each function of `shapes.cpp`, how rtrace probes it, and whether a return probe is safe on it.
const SHAPES: [(&str, &str, bool); 4] = [
    ("closed", "a return probe", true),
    ("tiny", "one single step", true),
    ("checked", "exits on branches", false),
    ("opaque", "a single-stepped exit", false),
];

impl Bench<'_> {
    pub(super) fn cost_of_a_function(&mut self) -> Result<()> {
        println!("\nA function, {CALLS} calls, ns a call");
        for (function, method, is_return_probe_safe) in SHAPES {
            let work = format!("./shapes {function} {CALLS}");
            // bpftrace only keeps a total, so it does less work than the tracers that record each call.
            let script = format!(
                "uprobe:./shapes:{function} {{ @start[tid] = nsecs; }} \
                 uretprobe:./shapes:{function} {{ @time = sum(nsecs - @start[tid]); }}"
            );
            let [plain, traced, bpftrace, uftrace, ratio] = by_turns(|| {
                self.execute("rm -rf uf")?;
                let [plain, traced, bpftrace, uftrace] = [
                    self.execute(&work)?.figure()?,
                    self.trace(&format!("-f {function} {work}"))?.figure()?,
                    self.execute(&format!("bpftrace -e '{script}' -c '{work}'"))?.figure()?,
                    self.execute(&format!("uftrace record -d uf -D 1 -F {function} ./shapes.pg {function} {CALLS}"))?
                        .figure()?,
                ];
                Ok([plain, traced, bpftrace, uftrace, traced / bpftrace])
            })?;
            let verdict =
                if is_return_probe_safe { self.judge(ratio.median() < 1.0, "below 1") } else { "no target".into() };
            println!("  {function}, by {method}\n    untraced {plain}, uftrace {uftrace}, bpftrace {bpftrace}");
            println!("    rtrace {traced}, {ratio:.2} times bpftrace; {verdict}");
        }
        Ok(())
    }

    pub(super) fn many_functions(&mut self) -> Result<()> {
        let [traced] = by_turns(|| Ok([self.trace("-f 'function_*' ./many")?.seconds]))?;
        let verdict = self.judge(traced.median() < 2.0, "2");
        println!("\n10,000 functions, each called once, with 1,024 descriptors: {traced:.2} s in all; {verdict}");
        Ok(())
    }

    pub(super) fn budget(&mut self) -> Result<()> {
        let work = "./hot 200 10000000";
        let [plain, ratio] = by_turns(|| {
            let plain = self.execute(work)?;
            let traced = self.trace(&format!("-f leaf -f '*round*' --budget 5% {work}"))?;
            ensure!(traced.stderr.matches("over budget").count() == 1, "{}", traced.stderr);
            Ok([plain.figure()? / 1e9, traced.figure()? / plain.figure()?])
        })?;
        let verdict = self.judge(ratio.median() < 1.1, "1.1");
        println!("\nA hot leaf under --budget 5%: {ratio:.3} times the untraced {plain:.1} s; {verdict}");
        Ok(())
    }
}
