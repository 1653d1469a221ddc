//! Follows OpenMP's tasks from their creation to their start, and tells the graph of their dependences.
//!
//! A task's function gets a pointer to the runtime's memory for the task, which says which task it is. A task that
//! libgomp runs at once has no such memory, and starts inside the call that creates it.

use super::graph::Graph;
use crate::source::SurveyContext;
use rtrace_probes::layout::{Frame, Openmp, OpenmpCall, Relation, Step};
use rtrace_spool::Role;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The keys in the graph are numbers above all addresses, which other runtimes use as keys.
const FIRST_KEY: u64 = 1 << 63;
/// libgomp puts a task's data after its own fields and an entry for each dependence. These are upper bounds, with room
/// for the data's alignment.
const TASK_BYTES: u64 = 8192;
const DEPENDENCE_BYTES: u64 = 64;

/// A call that is creating tasks.
struct Creation {
    place: u64,
    call: OpenmpCall::Type,
    key: u64,
    dependences: u64,
}

#[derive(Default)]
struct Thread {
    /// The tasks and parallel regions that it is in, each with its stack address and a key. The innermost is last.
    parents: Vec<(u64, u64)>,
    creations: Vec<Creation>,
    arguments: [u64; 3],
}

#[derive(Default)]
pub struct OpenMp {
    threads: FxHashMap<usize, Thread>,
    keys: u64,
    /// libgomp's tasks that have not started, by the start of their memory: their keys, and the end of that.
    allocated: BTreeMap<u64, (u64, u64)>,
    /// The same for the other runtimes, by the task's address and by that of its shared variables.
    submitted: FxHashMap<u64, (u64, [u64; 2])>,
    /// A key for each address that the children of one parent depend on. Only siblings depend on each other.
    data: FxHashMap<(u64, u64), u64>,
}

fn next_key(keys: &mut u64) -> u64 {
    *keys += 1;
    FIRST_KEY + *keys
}

impl OpenMp {
    #[inline(never)]
    pub fn record(
        &mut self,
        graph: &mut Graph,
        thread: usize,
        call: OpenmpCall::Type,
        Openmp { place, words }: Openmp,
        time: u64,
    ) {
        let Self { threads, keys, allocated, submitted, data, .. } = self;
        let own = threads.entry(thread).or_default();
        let submit = |graph: &mut Graph, keys: &mut u64| {
            let key = next_key(keys);
            graph.relate(time, Relation::SUBMITTED, &[key]);
            key
        };
        match call {
            OpenmpCall::ARGUMENTS => own.arguments = words,
            OpenmpCall::DEPENDENCE => {
                let Some(creation) = own.creations.last_mut().filter(|creation| creation.place == place) else {
                    return;
                };
                creation.dependences += 1;
                let parent = own.parents.last().map_or(thread as u64, |&(_, key)| key);
                let datum = *data.entry((parent, words[0])).or_insert_with(|| next_key(keys));
                graph.relate(time, Relation::ACCESS, &[creation.key, creation.key, datum, words[1]]);
            }
            OpenmpCall::GOMP_ALLOCATED => {
                let Some(&Creation { call, key, dependences, .. }) = own.creations.last() else { return };
                let key = if call == OpenmpCall::GOMP_TASKLOOP { submit(graph, keys) } else { key };
                own.creations.pop_if(|_| call != OpenmpCall::GOMP_TASKLOOP);
                allocated.insert(words[0], (key, words[0].saturating_add(TASK_BYTES + DEPENDENCE_BYTES * dependences)));
            }
            OpenmpCall::GOMP_TASK
            | OpenmpCall::GOMP_TASKLOOP
            | OpenmpCall::KMP_AWAIT..=OpenmpCall::KMP_UNDEFERRED_TASK => {
                let is_awaited =
                    |it: &&Creation| call == OpenmpCall::KMP_UNDEFERRED_TASK && it.call == OpenmpCall::KMP_AWAIT;
                let key = match own.creations.iter().rfind(|it| it.place == place).filter(is_awaited) {
                    Some(awaited) => awaited.key,
                    None if call == OpenmpCall::GOMP_TASKLOOP => 0,
                    None => submit(graph, keys),
                };
                own.creations.retain(|earlier| earlier.place > place);
                own.creations.push(Creation { place, call, key, dependences: 0 });
                if call >= OpenmpCall::KMP_TASK {
                    let addresses = [words[0], words[1]];
                    submitted.extend(addresses.into_iter().filter(|&it| it != 0).map(|it| (it, (key, addresses))));
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn step(&mut self, graph: &mut Graph, context: &SurveyContext<'_>, step: Step::Type, frame: &Frame, time: u64) {
        // Until a task is created, no parent matters but the regions that are open by then, which their threads stand for.
        if !self.threads.is_empty() {
            self.follow(graph, context, step, frame, time);
        }
    }

    #[inline(never)]
    fn follow(&mut self, graph: &mut Graph, context: &SurveyContext<'_>, step: Step::Type, frame: &Frame, time: u64) {
        let own = self.threads.entry(context.thread).or_default();
        if matches!(step, Step::ENTERED | Step::RETURNED | Step::CONTINUED | Step::UNWOUND) {
            // A function that makes a tail call keeps its frame's address.
            let has_ended = |place: u64| place < frame.place || place == frame.place && step == Step::RETURNED;
            while own.parents.pop_if(|&mut (place, _)| has_ended(place)).is_some() {}
            while own.creations.pop_if(|creation| creation.place < frame.place).is_some() {}
        }
        let role = if step == Step::ENTERED { context.host.functions.get(frame.function()).role } else { return };
        if !matches!(role, Role::Parallel | Role::Task) {
            return;
        }
        own.parents.push((frame.place, next_key(&mut self.keys)));
        if role == Role::Task {
            let [first, second, _] = own.arguments;
            let submitted = [first, second].into_iter().find_map(|address| self.submitted.get(&address).copied());
            submitted
                .iter()
                .flat_map(|(_, addresses)| addresses)
                .for_each(|address| _ = self.submitted.remove(address));
            let allocated = || {
                let (&start, _) = self.allocated.range(..=first).next_back().filter(|(_, (_, end))| first < *end)?;
                self.allocated.remove(&start).map(|(key, _)| key)
            };
            let at_once = || own.creations.pop_if(|it| it.call == OpenmpCall::GOMP_TASK).map(|creation| creation.key);
            let key = submitted.map(|(key, _)| key).or_else(allocated).or_else(at_once);
            let key = key.unwrap_or_else(|| next_key(&mut self.keys));
            graph.start_as(time, key, frame.place);
        }
    }
}
