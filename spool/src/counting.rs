//! Adds up calls and times from events that are not kept: for `--profile`, and for what expires under `--last`.

use crate::{
    event::Event,
    format::ThreadId,
    total::{Subject, Total},
};
use indexmap::IndexMap;
use rtrace_probes::{
    Record,
    layout::{Act, Annotation, Frame, Header, Kind, Note, Place, Polls, Script, Step, Title},
    nesting::{Ending, Nesting, Past},
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use zerocopy::IntoBytes;

#[derive(Default)]
pub struct Totals {
    all: IndexMap<Subject, Total, FxBuildHasher>,
    /// The titles of runtimes' regions, each with its index in `all`.
    titles: IndexMap<Box<[u8]>, usize, FxBuildHasher>,
    pub lost: u64,
}

/// The event that began a visit.
#[derive(Clone, Copy)]
enum Opening {
    Call,
    Function(Frame),
    Region(Note),
    /// With an index into `Totals::titles`.
    Script(Script, usize),
}

#[derive(Clone, Copy)]
struct Visit {
    /// An index into `Totals::all`.
    subject: usize,
    entered: u64,
    is_hidden: bool,
    opening: Opening,
}

/// What is open on one thread.
#[derive(Default)]
pub struct ThreadTotals {
    nesting: Nesting<Visit>,
    /// How often each subject is open, so that recursion counts its time once.
    open: FxHashMap<usize, u32>,
    latest: u64,
    /// The stack position of the open MPI call.
    call: Option<Frame>,
    /// The events until this time have been counted before, and only restore what is open.
    counted_until: u64,
}

impl Totals {
    pub fn starting_with(totals: &[Total]) -> Self {
        Self { all: totals.iter().map(|total| (total.subject.clone(), total.clone())).collect(), ..Self::default() }
    }

    pub fn into_list(self) -> Vec<Total> {
        self.all.into_values().filter(|total| total.calls > 0).collect()
    }

    fn place(&mut self, subject: Subject) -> usize {
        let entry = self.all.entry(subject);
        let (place, (calls, regions, instants, inclusive, exclusive)) = (entry.index(), Default::default());
        entry.or_insert_with_key(|key| Total { subject: key.clone(), calls, regions, instants, inclusive, exclusive });
        place
    }

    fn title(&mut self, title: &[u8]) -> usize {
        self.titles.get_index_of(title).unwrap_or_else(|| {
            let (_, [name, _]) = Title::parse(title);
            let subject = self.place(Subject::Region(name.into()));
            self.titles.insert_full(title.into(), subject).0
        })
    }

    pub fn add_polls(&mut self, polls: &Polls) {
        let place = self.place(Subject::Polls(polls.functions));
        let total = &mut self.all[place];
        (total.calls, total.regions) =
            (total.calls.saturating_add(polls.count.into()), total.regions.saturating_add(1));
        if polls.count > 0 {
            [&mut total.inclusive, &mut total.exclusive].into_iter().for_each(|time| add(time, polls.busy));
        }
    }
}

/// Totals may come from a damaged spool.
fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

impl ThreadTotals {
    pub fn resuming(counted_until: u64) -> Self {
        Self { counted_until, ..Self::default() }
    }

    pub fn counted_until(&self) -> u64 {
        self.counted_until.max(self.latest)
    }

    pub fn add(&mut self, time: u64, event: &Event<'_>, totals: &mut Totals) {
        match *event {
            Event::Enter { call, place, .. } => return self.enter_call(time, call, place, totals),
            Event::Leave(_) => return self.leave_call(time, totals),
            Event::Frame { .. } | Event::Annotation { .. } | Event::Script { .. } | Event::Polls(_) => {
                self.pass_time(time, totals)
            }
            _ => {}
        }
        match *event {
            Event::Frame { step: Step::ENTERED, frame } => {
                self.enter(&frame, Subject::Function(frame.function()), Opening::Function(frame), totals)
            }
            Event::Frame { step, frame } => self.nesting.step(step, &frame),
            Event::Annotation { kind: kind @ (Annotation::BEGIN | Annotation::END), note, name } => {
                let named = if note.function == 0 {
                    Subject::Region(name.get().into())
                } else {
                    Subject::Function(note.function)
                };
                let subject = totals.place(named);
                if kind == Annotation::BEGIN {
                    let visit = self.visit(subject, note.hidden != 0, Opening::Region(note), totals);
                    self.nesting.begin_region(visit);
                } else {
                    self.nesting
                        .end_region(|visit| visit.subject == subject && matches!(visit.opening, Opening::Region(_)));
                }
            }
            Event::Script { act, script, title } if act != Act::NAME_THREAD => self.script(act, script, title, totals),
            Event::Polls(polls) => {
                totals.add_polls(&polls);
                self.latest = self.latest.saturating_add(polls.busy);
            }
            Event::Lost(lost) => {
                add(&mut totals.lost, lost.events);
                self.nesting.cut_off();
            }
            _ => {}
        }
        self.close(totals);
    }

    pub fn enter_call(&mut self, time: u64, call: u16, place: u64, totals: &mut Totals) {
        let frame = *self.call.insert(Frame { place, subject: 0, goroutine: 0 });
        self.pass_time(time, totals);
        self.enter(&frame, Subject::Call(call), Opening::Call, totals);
    }

    pub fn leave_call(&mut self, time: u64, totals: &mut Totals) {
        self.pass_time(time, totals);
        self.call.take().into_iter().for_each(|frame| self.nesting.step(Step::RETURNED, &frame));
        self.close(totals);
    }

    /// Closes all that is open.
    pub fn end(&mut self, time: u64, totals: &mut Totals) {
        self.pass_time(time, totals);
        self.nesting.cut_off();
        self.close(totals);
    }

    /// The id of each open function, and when it was entered.
    pub fn open_functions(&self) -> impl Iterator<Item = (u32, u64)> {
        self.nesting.all().filter_map(|visit| {
            if let Opening::Function(it) = visit.opening { Some((it.function(), visit.entered)) } else { None }
        })
    }

    /// The records that open the same regions again, each with its time.
    pub fn reopening(&self, thread: ThreadId, totals: &Totals) -> Vec<(u64, Vec<u8>)> {
        let (mut all, mut time) = (vec![], 0);
        for past in self.nesting.history() {
            let (kind, detail, body) = match past {
                Past::Step(step, place) => {
                    (Kind::FRAME, step, Frame { place, subject: 0, goroutine: 0 }.as_bytes().into())
                }
                Past::Opened(Visit { subject, entered, opening, .. }) => {
                    time = entered;
                    match (opening, &totals.all[subject].subject) {
                        (Opening::Function(frame), _) => (Kind::FRAME, Step::ENTERED, frame.as_bytes().into()),
                        (Opening::Region(note), named) => {
                            let name = if let Subject::Region(name) = named { name } else { "" };
                            (Kind::NOTE, Annotation::BEGIN, [note.as_bytes(), name.as_bytes(), &[0]].concat())
                        }
                        (Opening::Script(script, title), _) => {
                            let title = totals.titles.get_index(title).map_or(&[][..], |(title, _)| title);
                            (Kind::SCRIPT, Act::ENTER, [script.as_bytes(), title].concat())
                        }
                        (Opening::Call, _) => continue,
                    }
                }
            };
            let mut record = vec![];
            Record::encode(Header { time, thread: thread.0, detail, kind, words: 0 }, &body[..], &mut record);
            all.push((time, record));
        }
        all
    }

    /// Closes the runtime's regions at the event's level and deeper, and opens the event's own.
    fn script(&mut self, act: Act::Type, script: Script, title: &[u8], totals: &mut Totals) {
        let own = self.nesting.all().enumerate().filter_map(|(inside, visit)| match visit.opening {
            Opening::Script(open, _) if open.runtime == script.runtime => Some((inside, open)),
            _ => None,
        });
        let mut ended = own.take_while(|(_, open)| open.level >= script.level).peekable();
        if act == Act::ENTER_ONCE
            && ended.peek().is_some_and(|(_, open)| (open.key, open.level) == (script.key, script.level))
        {
            return;
        }
        let count = ended.last().map_or(0, |(inside, _)| inside + 1);
        (0..count).for_each(|_| self.nesting.close_innermost(Ending::Seen));
        if matches!(act, Act::ENTER | Act::ENTER_ONCE) {
            self.close(totals);
            let title = totals.title(title);
            let visit = self.visit(totals.titles[title], false, Opening::Script(script, title), totals);
            self.nesting.begin_region(visit);
        }
    }

    fn enter(&mut self, frame: &Frame, subject: Subject, opening: Opening, totals: &mut Totals) {
        let subject = totals.place(subject);
        if !self.nesting.is_restart(frame, |visit| visit.subject == subject) {
            self.nesting.step(Step::ENTERED, frame);
            self.close(totals);
            let visit = self.visit(subject, frame.place & Place::HIDDEN != 0, opening, totals);
            self.nesting.enter(frame, visit);
        }
    }

    fn visit(&mut self, subject: usize, is_hidden: bool, opening: Opening, totals: &mut Totals) -> Visit {
        if !is_hidden {
            let (total, is_new) = (&mut totals.all[subject], self.latest > self.counted_until);
            [&mut total.calls, &mut total.regions].into_iter().for_each(|count| add(count, is_new.into()));
            *self.open.entry(subject).or_default() += 1;
        }
        Visit { subject, entered: self.latest, is_hidden, opening }
    }

    fn pass_time(&mut self, time: u64, totals: &mut Totals) {
        if let Some(visit) = self.nesting.innermost().filter(|visit| !visit.is_hidden) {
            add(&mut totals.all[visit.subject].exclusive, time.saturating_sub(self.counted_until()));
        }
        self.latest = self.latest.max(time);
    }

    fn close(&mut self, totals: &mut Totals) {
        for (visit, _) in std::iter::from_fn(|| self.nesting.next_closed()).filter(|(visit, _)| !visit.is_hidden) {
            let open = self.open.entry(visit.subject).or_insert(1);
            *open -= 1;
            if self.latest > self.counted_until {
                let total = &mut totals.all[visit.subject];
                add(&mut total.instants, (self.latest == visit.entered).into());
                add(&mut total.inclusive, if *open == 0 { self.latest - visit.entered } else { 0 });
            }
        }
    }
}
