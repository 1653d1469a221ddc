//! Derives the dependencies between a process's tasks from what the process has told its task runtime.
//!
//! Tags, receives, and tasks that no worker runs are nodes too. A task's predecessors are the nearest nodes that have
//! run, and the tasks in other processes that are behind the nearest receives.

use rtrace_probes::layout::{Relation, Sharing};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::mem::take;

#[derive(Clone, Copy)]
struct Submission {
    /// Counts within the process.
    number: usize,
    time: u64,
    iteration: Option<u64>,
}

#[derive(Default)]
struct Node {
    after: Vec<usize>,
    submitted: Option<Submission>,
    /// The index in `Graph::runs` of the node's latest run.
    run: Option<usize>,
    /// The index in `Graph::receives` of the receive that the node stands for.
    receive: Option<usize>,
}

/// The recent accesses to one piece of data.
#[derive(Default)]
struct Accesses {
    sharing: Sharing::Type,
    /// `current` are the accesses that may run alongside the next one of the same kind. They wait for `earlier`.
    current: Vec<usize>,
    earlier: Vec<usize>,
}

impl Accesses {
    fn writers(&self) -> Vec<usize> {
        if self.sharing == Sharing::READ { self.earlier.clone() } else { self.current.clone() }
    }
}

struct Run {
    start: (u64, u64),
    submitted: Option<Submission>,
    predecessors: Vec<usize>,
    receives: Vec<usize>,
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    tasks: FxHashMap<u64, usize>,
    /// Two nodes for each tag: the one that the tagged task waits for, and the one that the tag's dependents wait for.
    tags: FxHashMap<u64, [usize; 2]>,
    data: FxHashMap<u64, Accesses>,
    submissions: usize,
    runs: Vec<Run>,
    /// Each with the nodes that have written the data.
    sends: Vec<(Transfer, Vec<usize>)>,
    receives: Vec<Transfer>,
    /// The iteration that the next submissions belong to.
    pub iteration: Option<u64>,
}

/// Tasks are numbered from 1 within the process, in the order of submission, or else of their starts.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub number: u64,
    pub submitted: Option<u64>,
    pub iteration: Option<u64>,
    pub predecessors: Vec<u64>,
    /// The indices in `ProcessTasks::receives` of the receives that the task waited for.
    pub receives: Vec<usize>,
}

/// One end of a transfer of data between processes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Transfer {
    pub time: u64,
    /// The handle of the communicator, and a rank in it.
    pub comm: u64,
    pub peer: u64,
    pub tag: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Send {
    pub transfer: Transfer,
    /// The numbers of the tasks that have written the data.
    pub writers: Vec<u64>,
    /// If the process passes on what it has received: the indices of those receives.
    pub receives: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ProcessTasks {
    /// Keyed by a task's start time and its runtime's key for it.
    pub tasks: FxHashMap<(u64, u64), Task>,
    /// Both are in the order of their submission.
    pub sends: Vec<Send>,
    pub receives: Vec<Transfer>,
}

impl Graph {
    pub fn relate(&mut self, time: u64, relation: Relation::Type, words: &[u64]) {
        match (relation, words) {
            (Relation::CREATED, [task]) => _ = self.tasks.remove(task),
            (Relation::SUBMITTED, &[task]) => {
                let node = self.unsubmitted(task);
                self.submissions += 1;
                self.nodes[node].submitted =
                    Some(Submission { number: self.submissions, time, iteration: self.iteration });
            }
            (Relation::ACCESS, &[first, last, data, sharing]) => {
                let nodes = [first, last].map(|task| self.task(task));
                self.access(nodes, data, sharing);
            }
            (Relation::SEND, &[data, peer, tag, comm, is_ordered]) => {
                let writers = self.data.get(&data).filter(|_| is_ordered != 0).map_or(vec![], Accesses::writers);
                self.sends.push((Transfer { time, comm, peer, tag }, writers));
            }
            (Relation::RECEIVE, &[data, peer, tag, comm, is_ordered]) => {
                if is_ordered != 0 {
                    let node = self.add(vec![]);
                    self.nodes[node].receive = Some(self.receives.len());
                    self.access([node; 2], data, Sharing::EXCLUSIVE);
                }
                self.receives.push(Transfer { time, comm, peer, tag });
            }
            (Relation::AFTER_TASKS, [task, others @ ..]) => {
                let (others, node): (Vec<_>, _) =
                    (others.iter().map(|&other| self.task(other)).collect(), self.unsubmitted(*task));
                self.nodes[node].after.extend(others);
            }
            (Relation::TAGGED, &[task, tag]) => {
                let (node, [gate, done]) = (self.task(task), self.tag(tag));
                self.nodes[node].after.push(gate);
                self.nodes[done].after = vec![node];
            }
            (Relation::AFTER_TAGS, [tag, others @ ..]) => {
                let (others, [gate, _]): (Vec<_>, _) =
                    (others.iter().map(|&other| self.tag(other)[1]).collect(), self.tag(*tag));
                self.nodes[gate].after.extend(others);
            }
            (Relation::FORGET_TAG, [tag]) => _ = self.tags.remove(tag),
            (Relation::FORGET_DATA, [data]) => _ = self.data.remove(data),
            _ => {}
        }
    }

    /// Records that a worker starts the task, which means that all its dependencies have finished.
    pub fn start(&mut self, time: u64, key: u64) {
        self.start_as(time, key, key);
    }

    /// The result has the task under its time and `name`.
    pub fn start_as(&mut self, time: u64, key: u64, name: u64) {
        let node = self.tasks.get(&key).copied();
        let mut seen = node.into_iter().collect();
        let mut nearest = self.nearest(node.map_or(vec![], |node| self.nodes[node].after.clone()), &mut seen);
        let receives = self.receives_among(&nearest);
        // A receive waits for the tasks that use the old value. Where that value came from no longer matters.
        let mut predecessors = vec![];
        while let Some(next) = nearest.pop() {
            match self.nodes[next].run {
                Some(run) => predecessors.push(run),
                None => nearest.extend(self.nearest(self.nodes[next].after.clone(), &mut seen)),
            }
        }
        let submitted = node.and_then(|node| {
            self.nodes[node].run = Some(self.runs.len());
            self.nodes[node].submitted
        });
        self.runs.push(Run { start: (time, name), submitted, predecessors, receives });
    }

    pub fn finish(mut self) -> ProcessTasks {
        let (mut order, mut numbers): (Vec<usize>, _) = ((0..self.runs.len()).collect(), vec![0; self.runs.len()]);
        order.sort_by_key(|&run| self.runs[run].submitted.map(|submission| submission.number));
        (1..).zip(order).for_each(|(number, run)| numbers[run] = number);
        let sends = take(&mut self.sends).into_iter().map(|(transfer, writers)| {
            let nearest = self.nearest_with_shortcuts(writers);
            let writers = nearest.iter().filter_map(|&node| Some(numbers[self.nodes[node].run?])).collect();
            Send { transfer, writers, receives: self.receives_among(&nearest) }
        });
        let sends = sends.collect();
        let task = |(run, &number): (Run, &u64)| {
            let task = Task {
                number,
                submitted: run.submitted.map(|submission| submission.time),
                iteration: run.submitted.and_then(|submission| submission.iteration),
                predecessors: run.predecessors.iter().map(|&other| numbers[other]).collect(),
                receives: run.receives,
            };
            (run.start, task)
        };
        ProcessTasks { tasks: self.runs.into_iter().zip(&numbers).map(task).collect(), sends, receives: self.receives }
    }

    /// The first node that has run, or is a receive, on each path back from `pending`.
    fn nearest(&self, mut pending: Vec<usize>, seen: &mut FxHashSet<usize>) -> Vec<usize> {
        let mut found = vec![];
        while let Some(next) = pending.pop() {
            match &self.nodes[next] {
                _ if !seen.insert(next) => {}
                Node { run: None, receive: None, after, .. } => pending.extend(after),
                _ => found.push(next),
            }
        }
        found
    }

    /// Like `nearest`, once no more tasks start. Without the shortcuts, a program that writes and sends its data in
    /// turn, with no task, would have its whole history searched for each send.
    fn nearest_with_shortcuts(&mut self, nodes: Vec<usize>) -> Vec<usize> {
        for &node in &nodes {
            if let Node { run: None, receive: None, .. } = self.nodes[node] {
                self.nodes[node].after = self.nearest(vec![node], &mut FxHashSet::default());
            }
        }
        self.nearest(nodes, &mut FxHashSet::default())
    }

    fn receives_among(&self, nodes: &[usize]) -> Vec<usize> {
        nodes.iter().filter_map(|&node| self.nodes[node].receive).collect()
    }

    fn add(&mut self, after: Vec<usize>) -> usize {
        self.nodes.push(Node { after, ..Node::default() });
        self.nodes.len() - 1
    }

    fn task(&mut self, key: u64) -> usize {
        let node = self.tasks.get(&key).copied().unwrap_or_else(|| self.add(vec![]));
        self.tasks.insert(key, node);
        node
    }

    /// The task's node. A task that was submitted before is being reused, and gets a new node.
    fn unsubmitted(&mut self, key: u64) -> usize {
        if self.tasks.get(&key).is_some_and(|&node| self.nodes[node].submitted.is_some()) {
            self.tasks.remove(&key);
        }
        self.task(key)
    }

    fn tag(&mut self, tag: u64) -> [usize; 2] {
        let nodes = self.tags.get(&tag).copied().unwrap_or_else(|| {
            let gate = self.add(vec![]);
            [gate, self.add(vec![gate])]
        });
        self.tags.insert(tag, nodes);
        nodes
    }

    fn access(&mut self, [first, last]: [usize; 2], data: u64, sharing: Sharing::Type) {
        let accesses = self.data.entry(data).or_default();
        if sharing == Sharing::EXCLUSIVE || accesses.sharing != sharing {
            (accesses.earlier, accesses.sharing) = (take(&mut accesses.current), sharing);
        }
        accesses.current.push(last);
        self.nodes[first].after.extend(&accesses.earlier);
        self.nodes[last].after.extend((first != last).then_some(first));
    }
}
