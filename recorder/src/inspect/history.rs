//! Follows one thread from look to look, to tell a call that does not return from many that do, and polling from work.

use super::{
    breakpoints::Breakpoint,
    need::{Call, Library, need_of_start_or_end},
    sighting::Sighting,
    stacks::CallSite,
};
use crate::arch::HARDWARE_BREAKPOINTS;
use rtrace_hang::{Need, State, Wait};
use rtrace_probes::calls::POLLS;
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, rc::Rc, time::Instant};

/// Fewer sightings say nothing about a thread.
pub const MIN_SIGHTINGS: usize = 3;
const KEPT_SIGHTINGS: usize = 32;
const MAX_POLLS: usize = 16;
/// A loop of probes has found a message if it calls one of these.
const RECEIVES: [&str; 4] = ["MPI_Recv", "MPI_Irecv", "MPI_Mrecv", "MPI_Imrecv"];
const WATCHED_POLLS: [&str; 6] =
    ["MPI_Test", "MPI_Iprobe", "MPI_Improbe", "MPI_Testall", "MPI_Testany", "MPI_Testsome"];

/// The addresses of MPI's functions in a process.
pub type Functions = FxHashMap<Rc<str>, u64>;

/// A call that is no poll, and that the thread has been in at the latest looks.
struct OpenCall {
    site: CallSite,
    call: Call,
    on_return: Option<Breakpoint>,
}

pub struct History {
    tid: u32,
    is_first: bool,
    /// The last time at which an MPI call of the thread is known to have returned or succeeded.
    pub moved: Option<Instant>,
    /// Those since then, oldest first.
    pub sightings: VecDeque<Sighting>,
    open: Option<OpenCall>,
    /// The distinct polls since it has moved, each with the time at which it was last seen.
    polls: Vec<(Call, Instant)>,
    watches: Vec<(Rc<str>, Breakpoint)>,
    looks: usize,
}

impl History {
    pub fn new(tid: u32, is_first: bool) -> Self {
        let (sightings, polls, watches) = Default::default();
        Self { tid, is_first, moved: None, sightings, open: None, polls, watches, looks: 0 }
    }

    /// Keeps only the latest sighting, and the call that the thread is in.
    pub fn note_move(&mut self) {
        self.moved = Some(Instant::now());
        self.sightings.drain(..self.sightings.len().saturating_sub(1));
        self.polls.clear();
    }

    /// `learn` finds the arguments of the sighting's call.
    pub fn add(&mut self, sighting: Sighting, functions: &Functions, learn: impl FnOnce(&mut Call)) {
        let (poll, site) = match sighting.stack.call.clone() {
            Some(site) if POLLS.contains(&&*site.name) => (Some(site), None),
            site => (None, site),
        };
        let has_returned = |open: &mut OpenCall| {
            Some(&open.site) != site.as_ref() || open.on_return.as_ref().is_some_and(Breakpoint::is_hit)
        };
        let is_new =
            self.open.take_if(has_returned).is_some() || self.open.is_none() && site.is_some() && self.looks > 0;
        self.sightings.drain(..(self.sightings.len() + 1).saturating_sub(KEPT_SIGHTINGS));
        self.sightings.push_back(sighting);
        if is_new {
            self.note_move();
        }
        self.collect_watches();
        match (site, poll) {
            (Some(site), _) => {
                self.watches.clear();
                let tid = self.tid;
                let open = self.open.get_or_insert_with(|| {
                    let on_return = site.return_address.and_then(|address| Breakpoint::set(tid, address));
                    OpenCall { call: Call::new(site.name.clone()), site, on_return }
                });
                learn(&mut open.call);
            }
            (None, poll) => {
                if let Some(mut call) = poll.map(|site| Call::new(site.name)) {
                    learn(&mut call);
                    self.add_poll(call);
                }
                self.set_watches(functions);
            }
        }
        self.looks += 1;
    }

    /// A poll whose arguments are unknown is taken for a known one of the same name.
    fn add_poll(&mut self, call: Call) {
        let includes = |one: &Call, other: &Call| {
            one.name == other.name
                && one.arguments.iter().zip(&other.arguments).all(|(own, its)| its.is_none() || own == its)
        };
        self.polls.retain(|(known, _)| !includes(&call, known));
        match self.polls.iter().position(|(known, _)| includes(known, &call)) {
            Some(nth) => self.polls[nth].1 = Instant::now(),
            None => self.polls.push((call, Instant::now())),
        }
        self.polls.drain(..self.polls.len().saturating_sub(MAX_POLLS));
    }

    fn collect_watches(&mut self) {
        let hit: Vec<_> = self.watches.extract_if(.., |(_, breakpoint)| breakpoint.is_hit()).collect();
        for (name, mut breakpoint) in hit {
            if RECEIVES.contains(&&*name) {
                self.note_move();
                continue;
            }
            let (mut call, arguments) = (Call::new(name), breakpoint.arguments().unwrap_or_default());
            let signature = call.signature();
            call.learn(|arg| *arguments.get(usize::from(signature.as_ref()?.position(arg)?))?);
            self.add_poll(call);
        }
    }

    /// There are too few breakpoints for all polls, so those take turns. Once a probe and its arguments are known, the
    /// receives are watched instead, but for the one breakpoint that shows whether the probing goes on.
    fn set_watches(&mut self, functions: &Functions) {
        if !self.is_first && !self.sightings.iter().any(|sighting| sighting.stack.has_program()) {
            return;
        }
        let probe = self.polls.iter().map(|(call, _)| call).find(|call| call.is_probe() && call.arguments[0].is_some());
        let wanted: Vec<&str> = match probe.map(|call| &*call.name) {
            Some("MPI_Improbe") => vec!["MPI_Improbe", RECEIVES[2], RECEIVES[3]],
            Some(_) => vec!["MPI_Iprobe", RECEIVES[0], RECEIVES[1]],
            None => {
                WATCHED_POLLS.into_iter().cycle().skip(self.looks % 2 * 3).take(HARDWARE_BREAKPOINTS.min(3)).collect()
            }
        };
        self.watches.retain(|(name, _)| wanted.contains(&&**name));
        for (name, &address) in wanted.iter().filter_map(|&name| functions.get_key_value(name)) {
            if self.watches.iter().all(|(known, _)| known != name) {
                self.watches.extend(Breakpoint::set(self.tid, address).map(|breakpoint| (name.clone(), breakpoint)));
            }
        }
    }

    /// Whether the thread has been in one call since `start`, or has polled in vain.
    pub fn may_wait(&self, start: Instant) -> bool {
        self.moved.is_none_or(|moved| moved < start) && (self.open.is_some() || !self.polls.is_empty())
    }

    /// Whether the thread has done little but poll and sleep. An interpreter spends most of a polling loop outside MPI,
    /// but on the line of the poll.
    fn only_polls(&self) -> bool {
        let in_polls = || self.sightings.iter().filter(|sighting| sighting.stack.call.is_some());
        let is_work = |sighting: &&Sighting| {
            let line = sighting.stack.script.first();
            matches!(sighting.state, State::Computing | State::Blocked(_) | State::Stopped)
                && sighting.stack.call.is_none()
                && !in_polls().any(|poll| line.is_some() && poll.stack.script.first() == line)
        };
        2 * self.sightings.iter().filter(is_work).count() < self.sightings.len()
    }

    /// What the thread has been doing since `start`, and the sighting that shows it best.
    pub fn conclude(&self, start: Instant, library: Option<&Library<'_>>) -> (State, Option<&Sighting>) {
        let latest = self.sightings.back();
        let in_call = self.sightings.iter().rev().find(|sighting| sighting.stack.call.is_some());
        let state = match latest {
            Some(Sighting { state: State::Stopped, .. }) => State::Stopped,
            _ if self.moved.is_some_and(|moved| moved >= start) && self.calls_mpi() => State::Communicating,
            _ if self.looks < MIN_SIGHTINGS => State::Unseen,
            _ if let Some(wait) = self.wait(start, library) => return (State::Waiting(wait), in_call.or(latest)),
            _ => return self.state_outside_mpi(),
        };
        (state, latest)
    }

    /// A rank's receives are counted for the whole process, and so make all its threads move.
    fn calls_mpi(&self) -> bool {
        self.is_first || self.sightings.iter().any(|sighting| sighting.stack.call.is_some())
    }

    fn wait(&self, start: Instant, library: Option<&Library<'_>>) -> Option<Wait> {
        let need_of = |call: &Call| {
            need_of_start_or_end(&call.name).or(library.map(|it| it.need_of(call))).unwrap_or(Need::Unknown)
        };
        let is_counted = |call: &Call| {
            library.is_some_and(|it| {
                it.reader.counts_all_receives() || !call.is_probe() && it.reader.activity(it.memory).is_some()
            })
        };
        if let Some(OpenCall { call, on_return, .. }) = &self.open {
            let is_certain = on_return.is_some() || is_counted(call) || need_of_start_or_end(&call.name).is_some();
            return Some(Wait { call: call.name.to_string(), is_polling: false, is_certain, need: need_of(call) });
        }
        let recent: Vec<_> =
            self.polls.iter().filter(|(_, seen)| *seen >= start + start.elapsed() / 2).map(|it| &it.0).collect();
        let last = recent.last().filter(|_| self.only_polls())?;
        let watches_receives = self.watches.iter().any(|(name, _)| RECEIVES.contains(&&**name));
        let is_certain = recent.iter().all(|call| is_counted(call) || call.is_probe() && watches_receives);
        let operations = recent.iter().map(|call| match need_of(call) {
            Need::All(operations) | Need::Any(operations) => Some(operations),
            Need::Collective { .. } | Need::Unknown => None,
        });
        let need = match operations.collect::<Option<Vec<_>>>() {
            Some(all) if recent.len() > 1 => {
                Need::Any(all.concat().into_iter().collect::<indexmap::IndexSet<_>>().into_iter().collect())
            }
            _ if recent.len() > 1 => Need::Unknown,
            _ => need_of(last),
        };
        Some(Wait { call: last.name.to_string(), is_polling: true, is_certain, need })
    }

    /// A thread counts as computing if it was seen to, even once. Threads of libraries that only sleep are idle.
    fn state_outside_mpi(&self) -> (State, Option<&Sighting>) {
        let matters = |sighting: &&Sighting| match sighting.state {
            _ if sighting.stack.is_in_openmp() => false,
            State::Computing => self.is_first || sighting.stack.has_own_code(),
            State::Idle => false,
            _ => self.is_first || sighting.stack.has_program(),
        };
        let outside = || self.sightings.iter().rev().filter(|sighting| sighting.stack.call.is_none()).filter(matters);
        let chosen = outside().find(|sighting| matches!(sighting.state, State::Computing)).or(outside().next());
        (chosen.map_or(State::Idle, |sighting| sighting.state.clone()), chosen.or(self.sightings.back()))
    }
}
