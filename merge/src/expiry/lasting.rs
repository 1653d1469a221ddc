//! The events other than calls and open regions whose effect lasts beyond a checkpoint.

use super::records::Kept;
use crate::functions::Functions;
use rtrace_probes::layout::{Act, Annotation, Frame, Kind, Lost, Note, Step};
use rtrace_spool::{Event, Role, ThreadTotals};
use rustc_hash::FxHashMap;
use zerocopy::{FromZeros, IntoBytes};

/// The maps are by thread.
#[derive(Default)]
pub struct Lasting {
    /// The first resumption keeps the open regions out of the pause before it.
    first_on: Option<Kept>,
    last_switch: Option<Kept>,
    names: FxHashMap<usize, Kept>,
    /// All losses of a thread become one, at the time of the first.
    losses: FxHashMap<usize, (u64, Lost)>,
    /// The last entry into an OpenMP team's function.
    teams: FxHashMap<usize, (u64, Frame)>,
}

impl Lasting {
    #[inline]
    pub fn add(&mut self, functions: &Functions, thread: usize, time: u64, event: &Event<'_>) {
        match *event {
            Event::Frame { step: Step::ENTERED, frame } if functions.get(frame.function()).role == Role::Parallel => {
                self.teams.insert(thread, (time, frame));
            }
            Event::Switch { on } => {
                let detail = if on { Annotation::ON } else { Annotation::OFF };
                let is_first_on = on && self.first_on.is_none();
                let kept = Some(Kept::event(thread, time, (Kind::NOTE, detail), Note::new_zeroed().as_bytes()));
                if is_first_on { (self.first_on, self.last_switch) = (kept, None) } else { self.last_switch = kept }
            }
            Event::Script { act: Act::NAME_THREAD, script, title } => {
                let body = [script.as_bytes(), title].concat();
                self.names.insert(thread, Kept::event(thread, time, (Kind::SCRIPT, Act::NAME_THREAD), &body));
            }
            Event::Lost(lost) => {
                let (_, all) = self.losses.entry(thread).or_insert((time, Lost { events: 0, ..lost }));
                all.events = all.events.saturating_add(lost.events);
            }
            _ => {}
        }
    }

    /// `has_ended` says whether a thread has.
    pub fn into_kept(
        self,
        functions: &Functions,
        threads: &[ThreadTotals],
        has_ended: impl Fn(usize) -> bool,
    ) -> Vec<Kept> {
        let loss =
            |(thread, (time, lost)): (usize, (u64, Lost))| Kept::event(thread, time, (Kind::LOST, 0), lost.as_bytes());
        let names = self.names.into_values().filter(|name| !has_ended(name.thread));
        let mut all: Vec<_> = self
            .first_on
            .into_iter()
            .chain(self.last_switch)
            .chain(names)
            .chain(self.losses.into_iter().map(loss))
            .collect();

        // A thread that has returned from its team's function waits in the implicit barrier until the team ends.
        let forks =
            threads.iter().flat_map(ThreadTotals::open_functions).filter(|&(id, _)| functions.get(id).role.is_fork());
        let forked = forks.map(|(_, entered)| entered).min().unwrap_or(u64::MAX);
        for (thread, (time, frame)) in self.teams.into_iter().filter(|&(_, (time, _))| time >= forked) {
            if threads[thread].open_functions().all(|open| open != (frame.function(), time)) {
                all.push(Kept::event(thread, time, (Kind::FRAME, Step::ENTERED), frame.as_bytes()));
                let (end, frame) = (threads[thread].counted_until(), Frame { subject: 0, ..frame });
                all.push(Kept::event(thread, end, (Kind::FRAME, Step::RETURNED), frame.as_bytes()));
            }
        }
        all
    }
}
