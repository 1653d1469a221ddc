//! The processes in which recording could not start, for all their threads or for some.

use super::{ControlBlock, memory::Shared};
use crate::{journal::Journal, launch};
use indexmap::IndexMap;
use nix::unistd::Pid;
use rtrace_probes::layout;
use rustc_hash::FxHashMap;
use std::{io, mem::offset_of, path::Path, sync::atomic::Ordering::Acquire};

#[derive(Default)]
pub struct Failures {
    /// By the id that a process knows itself by. They are taken while it lives.
    names: FxHashMap<u32, String>,
    /// The first cause of each process.
    causes: IndexMap<String, String>,
}

fn cause_in_process(errno: u32) -> String {
    format!("recording could not start in the process: {}", io::Error::from_raw_os_error(errno.cast_signed()))
}

impl Failures {
    pub fn learn_name(&mut self, own_id: u32, pid: Pid) {
        let launch = launch::describe(pid);
        let program = launch.arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
        let rank = launch.placement.rank.map_or(String::new(), |rank| format!(", rank {rank}"));
        self.names.insert(own_id, format!("{} (process {pid}{rank})", program.unwrap_or("a program")));
    }

    pub fn add(&mut self, own_id: u32, cause: String) {
        let name = self.names.get(&own_id).cloned().unwrap_or_else(|| format!("process {own_id}"));
        self.causes.entry(name).or_insert(cause);
    }

    pub fn add_errno(&mut self, own_id: u32, errno: u32) {
        self.add(own_id, cause_in_process(errno));
    }

    /// One note for each cause.
    pub fn report(mut self, control_block: &ControlBlock, journal: &Journal) -> io::Result<()> {
        let memory = Shared::map(&control_block.file, size_of::<layout::ControlBlock>(), 0)?;
        let count = memory.half_word(offset_of!(layout::ControlBlock, fault_count)).load(Acquire);
        for nth in 0..count.min(layout::MAX_FAULTS) as usize {
            let fault: layout::Fault =
                memory.copy(offset_of!(layout::ControlBlock, faults) + nth * size_of::<layout::Fault>());
            self.add_errno(fault.pid, fault.error);
        }
        if count > layout::MAX_FAULTS {
            journal
                .warn_of_missing_calls(format!("calls of {} more processes are missing", count - layout::MAX_FAULTS));
        }
        let mut by_cause = IndexMap::<_, Vec<_>>::new();
        self.causes.into_iter().for_each(|(name, cause)| by_cause.entry(cause).or_default().push(name));
        for (cause, names) in by_cause {
            journal.warn_of_missing_calls(format!("calls of {} are missing: {cause}", names.join(", ")));
        }
        Ok(())
    }
}
