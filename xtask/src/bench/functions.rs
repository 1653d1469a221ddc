//! What tracing a program's own functions costs.

use super::{Bench, UNPRIVILEGED, by_turns};
use anyhow::{Result, ensure};

const CALLS: u32 = 3_000_000;
const UPROBE_CALLS: u32 = 200_000;
/// Each function of `shapes.cpp`, how it ends, and whether a return probe is safe on it.
const SHAPES: [(&str, &str, bool); 5] = [
    ("closed", "after a known callee", true),
    ("tiny", "at once", true),
    ("checked", "after a branch", false),
    ("opaque", "after an unknown callee", false),
    ("passes", "in a tail call", false),
];

impl Bench<'_> {
    pub(super) fn cost_of_a_function(&mut self) -> Result<()> {
        println!("\nA function, ns a call: {CALLS} calls, or {UPROBE_CALLS} with uprobes");
        for (function, ending, is_return_probe_safe) in SHAPES {
            let [work, less] = [CALLS, UPROBE_CALLS].map(|calls| format!("./shapes {function} {calls}"));
            // bpftrace only keeps a total, so it does less work than the tracers that record each call.
            let script = format!(
                "uprobe:./shapes:{function} {{ @start[tid] = nsecs; }} \
                 uretprobe:./shapes:{function} {{ @time = sum(nsecs - @start[tid]); }}"
            );
            let [plain, traced, uftrace, uprobes, bpftrace] = by_turns(|| {
                self.execute("rm -rf uf")?;
                Ok([
                    self.execute(&work)?.figure()?,
                    self.trace(&format!("-f {function} {work}"))?.figure()?,
                    self.execute(&format!("uftrace record -d uf -D 1 -F {function} ./shapes.pg {function} {CALLS}"))?
                        .figure()?,
                    self.trace(&format!("--probes uprobes -f {function} {less}"))?.figure()?,
                    self.execute(&format!("bpftrace -e '{script}' -c '{less}'"))?.figure()?,
                ])
            })?;
            let ratio = (traced.median() - plain.median()) / (uftrace.median() - plain.median());
            println!(
                "  {function}, which ends {ending}\n    untraced {plain:.1}, uftrace {uftrace}, bpftrace {bpftrace}"
            );
            println!(
                "    rtrace {traced}, which adds {ratio:.2} of what uftrace does; {}",
                self.judge(ratio <= 0.67, "0.67")
            );
            let ratio = uprobes.median() / bpftrace.median();
            let verdict = if is_return_probe_safe { self.judge(ratio < 1.0, "below 1") } else { "no target".into() };
            println!("    --probes uprobes {uprobes}, {ratio:.2} times bpftrace; {verdict}");
        }
        Ok(())
    }

    pub(super) fn crowds(&mut self) -> Result<()> {
        println!("\nA function among many processes, ns a call");
        // The daemon ends with the shell that has started it. Its user needs a copy of rtrace, and a folder.
        let as_user = "export RTRACE_SOCKET=$PWD/socket; \"$RTRACE\" daemon 2> /dev/null & trap \"kill $!; wait\" EXIT; \
                       until [ -S socket ]; do sleep 0.02; done; cp \"$RTRACE\" rtrace; RTRACE=./rtrace; chmod 777 .; \
                       setpriv --reuid 65534 --regid 65534 --clear-groups";
        let cases = [
            ("forked", "", "fork"),
            ("each with an exec", "", "exec"),
            ("forked, under the daemon", as_user, "fork"),
            ("forked, without privilege", UNPRIVILEGED, "fork"),
        ];
        for (title, before, way) in cases {
            let among = |count: u32| {
                self.execute("rm -f socket")?;
                let ran = self.trace_under(before, &format!("-f step ./crowd {way} {count} {CALLS}"))?;
                ensure!(ran.stderr.contains("no daemon") == (before == UNPRIVILEGED), "{}", ran.stderr);
                ran.figure()
            };
            let [two, many] = by_turns(|| Ok([among(2)?, among(128)?]))?;
            let ratio = many.median() / two.median();
            println!(
                "  {title}: among 2 {two}, among 128 {many}, {ratio:.2} times; {}",
                self.judge(ratio <= 1.5, "1.5")
            );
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
