//! Finds the children and descendants of processes.

use nix::unistd::Pid;
use procfs::process::all_processes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs;

/// The children of all its threads.
pub fn children_of(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists
        .iter()
        .flat_map(|list| list.split_whitespace())
        .filter_map(|child| child.parse().ok())
        .map(Pid::from_raw)
        .collect()
}

/// The processes and all their descendants, each after its parent. This process and its descendants are left out.
pub fn with_descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children = FxHashMap::<Pid, Vec<Pid>>::default();
    for stat in all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
        children.entry(Pid::from_raw(stat.ppid)).or_default().push(Pid::from_raw(stat.pid));
    }
    let mut seen = FxHashSet::from_iter([Pid::this()]);
    let mut all: Vec<_> = roots.iter().copied().filter(|&pid| seen.insert(pid)).collect();
    let mut next = 0;
    while let Some(parent) = all.get(next) {
        all.extend(children.remove(parent).into_iter().flatten().filter(|&child| seen.insert(child)));
        next += 1;
    }
    all
}
