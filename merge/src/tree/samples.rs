//! Gives each stream of samples to its thread.

use super::{host_tree::HostTree, pids::Pids, process::SampleStream};
use rtrace_probes::layout::Creation;
use rtrace_spool::{Metadata, ThreadId};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

/// Turns a stream's number into a thread id that has no records.
const SAMPLED_ONLY: u32 = 1 << 29;
/// Without eBPF, a thread that records no call is known only from its samples. It is added if it has run for this many
/// nanoseconds, and for a twentieth of its time. MPI's own threads hardly run.
const MIN_RUNNING: u64 = 20_000_000;

impl HostTree {
    pub(super) fn assign_samples(&mut self, metadata: &[Metadata]) {
        let ends: FxHashMap<_, _> = (metadata.iter())
            .filter_map(|entry| match entry {
                Metadata::SamplingEnded { id, time, scheduling } => Some((*id, (*time, scheduling))),
                _ => None,
            })
            .collect();
        let pids = Pids::new(&self.processes);
        let mut by_tid = FxHashMap::<_, Vec<_>>::default();
        for (at, thread) in self
            .processes
            .iter()
            .flat_map(|process| process.threads.iter().enumerate().map(|(at, thread)| ((process.index, at), thread)))
        {
            by_tid.entry((at.0, thread.tid)).or_default().push(at.1);
        }
        for entry in metadata {
            let &Metadata::SampledThread { id, pid, tid, time } = entry else { continue };
            let Some(process) = pids.find(0, pid, time) else { continue };
            let (ended, scheduling) = ends.get(&id).copied().unzip();
            let threads = &self.processes[process.0].threads;
            // Without eBPF, a thread's creation is recorded at its first call, which may come after its first sample.
            let known = by_tid
                .get(&(process, tid))
                .and_then(|all| all.iter().rfind(|&&at| threads[at].created <= time).or(all.first()).copied());
            let has_worked = ended.zip(scheduling).is_some_and(|(ended, scheduling)| {
                scheduling.running >= MIN_RUNNING.max(ended.saturating_sub(time) / 20)
            });
            let at = known.unwrap_or(threads.len());
            if known.is_none() {
                if !has_worked {
                    continue;
                }
                let first = threads[0].id.0;
                let creation = Creation { parent: first, process: first, pid, tid, ..Creation::new_zeroed() };
                self.add(ThreadId(id | SAMPLED_ONLY), time, &creation);
                by_tid.insert((process, tid), vec![at]);
            }
            let Some(thread) = self.processes[process.0].threads.get_mut(at) else { continue };
            if thread.id.0 & SAMPLED_ONLY != 0 {
                thread.ended = ended;
            }
            thread.samples.push(SampleStream { id, scheduling: scheduling.cloned() });
        }
    }
}
