//! Collects the processes in which the in-process probes could not start, for some or all threads.

use super::control_block::ControlBlock;
use crate::{arch::READ_SHARED, process, shared_memory::SharedMemory, spool::SpoolWriter};
use indexmap::IndexMap;
use nix::unistd::Pid;
use rtrace_probes::layout;
use rustc_hash::FxHashMap;
use std::{io, mem::offset_of, path::Path};

#[derive(Default)]
pub struct Failures {
    /// Names for the warnings, read while the processes live. The key is a process's id in its own PID namespace.
    names: FxHashMap<u32, String>,
    /// The first cause of failure, by process name.
    causes: IndexMap<String, String>,
}

fn cause_in_process(errno: u32) -> String {
    format!("recording could not start in the process: {}", io::Error::from_raw_os_error(errno.cast_signed()))
}

impl Failures {
    pub fn learn_name(&mut self, inner_pid: u32, pid: Pid) {
        let launch = process::describe_launch(pid);
        let program = launch.arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
        let rank = launch.placement.rank.map_or(String::new(), |rank| format!(", rank {rank}"));
        self.names.insert(inner_pid, format!("{} (process {pid}{rank})", program.unwrap_or("a program")));
    }

    pub fn add(&mut self, inner_pid: u32, cause: String) {
        let name = self.names.get(&inner_pid).cloned().unwrap_or_else(|| format!("process {inner_pid}"));
        self.causes.entry(name).or_insert(cause);
    }

    pub fn add_errno(&mut self, inner_pid: u32, errno: u32) {
        self.add(inner_pid, cause_in_process(errno));
    }

    /// Adds the failures that processes wrote to the control block, and writes one warning for each cause.
    pub fn report(mut self, control_block: &ControlBlock, spool: &SpoolWriter) -> io::Result<()> {
        let memory = SharedMemory::map(&control_block.file, size_of::<layout::ControlBlock>(), 0)?;
        let count = memory.u32_at(offset_of!(layout::ControlBlock, fault_count)).load(READ_SHARED);
        for nth in 0..count.min(layout::MAX_FAULTS) as usize {
            let fault: layout::Fault =
                memory.copy(offset_of!(layout::ControlBlock, faults) + nth * size_of::<layout::Fault>());
            self.add_errno(fault.pid, fault.error);
        }
        if count > layout::MAX_FAULTS {
            spool.warn_of_missing_calls(format!("calls of {} more processes are missing", count - layout::MAX_FAULTS));
        }
        let losses = [
            (
                offset_of!(layout::ControlBlock, nested_losses),
                "events are lost in signal handlers that interrupted each other",
            ),
            (offset_of!(layout::ControlBlock, unreadable_names), "annotations are lost: their names could not be read"),
        ];
        for (count, what) in losses.map(|(at, what)| (memory.u32_at(at).load(READ_SHARED), what)) {
            (count > 0).then(|| spool.warn(format!("{what} ({count} in all)")));
        }
        let mut by_cause = IndexMap::<_, Vec<_>>::new();
        self.causes.into_iter().for_each(|(name, cause)| by_cause.entry(cause).or_default().push(name));
        for (cause, names) in by_cause {
            spool.warn_of_missing_calls(format!("calls of {} are missing: {cause}", names.join(", ")));
        }
        Ok(())
    }
}
