//! Derives the dependencies between a process's tasks from what the process has told its task runtime.
//!
//! Tags, and tasks that no worker runs, are nodes too. A task's predecessors are the nearest nodes that have run.

use rtrace_probes::layout::{Relation, Sharing};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// Its number within the process, and its time.
type Submission = (usize, u64);

#[derive(Default)]
struct Node {
    after: Vec<usize>,
    submitted: Option<Submission>,
    /// The index in `Graph::runs` of the node's latest run.
    run: Option<usize>,
}

/// The recent accesses to one piece of data.
#[derive(Default)]
struct Accesses {
    sharing: Sharing::Type,
    /// `current` are the accesses that may run alongside the next one of the same kind. They wait for `earlier`.
    current: Vec<usize>,
    earlier: Vec<usize>,
}

struct Run {
    start: (u64, u64),
    submitted: Option<Submission>,
    predecessors: Vec<usize>,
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
}

/// Tasks are numbered from 1 within the process, in the order of submission, or else of their starts.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub number: u64,
    pub submitted: Option<u64>,
    pub predecessors: Vec<u64>,
}

/// Keyed by a task's start time and its runtime's key for it.
pub type Tasks = FxHashMap<(u64, u64), Task>;

impl Graph {
    pub fn relate(&mut self, time: u64, relation: Relation::Type, words: &[u64]) {
        match (relation, words) {
            (Relation::CREATED, [task]) => _ = self.tasks.remove(task),
            (Relation::SUBMITTED, &[task]) => {
                let node = self.unsubmitted(task);
                self.submissions += 1;
                self.nodes[node].submitted = Some((self.submissions, time));
            }
            (Relation::ACCESS, &[first, last, data, sharing]) => self.access([first, last], data, sharing),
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
        let node = self.tasks.get(&key).copied();
        let mut pending = node.map_or(vec![], |node| self.nodes[node].after.clone());
        let (mut seen, mut predecessors): (FxHashSet<_>, _) = (node.into_iter().collect(), vec![]);
        while let Some(next) = pending.pop() {
            match self.nodes[next].run {
                _ if !seen.insert(next) => {}
                Some(run) => predecessors.push(run),
                None => pending.extend(&self.nodes[next].after),
            }
        }
        let submitted = node.and_then(|node| {
            self.nodes[node].run = Some(self.runs.len());
            self.nodes[node].submitted
        });
        self.runs.push(Run { start: (time, key), submitted, predecessors });
    }

    pub fn finish(self) -> Tasks {
        let (mut order, mut numbers): (Vec<usize>, _) = ((0..self.runs.len()).collect(), vec![0; self.runs.len()]);
        order.sort_by_key(|&run| self.runs[run].submitted);
        (1..).zip(order).for_each(|(number, run)| numbers[run] = number);
        let task = |(run, &number): (&Run, &u64)| {
            let mut predecessors: Vec<_> = run.predecessors.iter().map(|&other| numbers[other]).collect();
            predecessors.sort_unstable();
            (run.start, Task { number, submitted: run.submitted.map(|(_, time)| time), predecessors })
        };
        self.runs.iter().zip(&numbers).map(task).collect()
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

    fn access(&mut self, tasks: [u64; 2], data: u64, sharing: Sharing::Type) {
        let [first, last] = tasks.map(|task| self.task(task));
        let accesses = self.data.entry(data).or_default();
        if sharing == Sharing::EXCLUSIVE || accesses.sharing != sharing {
            (accesses.earlier, accesses.sharing) = (std::mem::take(&mut accesses.current), sharing);
        }
        accesses.current.push(last);
        self.nodes[first].after.extend(&accesses.earlier);
        self.nodes[last].after.extend((first != last).then_some(first));
    }
}
