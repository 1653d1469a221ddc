//! `--profile`: adds up calls and times instead of keeping the records.

use crate::{clock::now, spool::SpoolWriter};
use indexmap::IndexMap;
use rtrace_probes::{
    Record, Records,
    layout::{Annotation, Call, Frame, Kind, Lost, Note, Place, Polls, Step, Tally},
    nesting::Nesting,
};
use rtrace_spool::{Metadata, Subject, ThreadId, Total};
use rustc_hash::{FxBuildHasher, FxHashMap};
use zerocopy::FromZeros;

/// This many totals always fit in one frame of the spool.
const TOTALS_PER_FRAME: usize = 1024;

#[derive(Clone, Copy)]
struct Visit {
    /// An index into `Totals::all`.
    subject: usize,
    entered: u64,
    is_hidden: bool,
}

#[derive(Default)]
struct Thread {
    nesting: Nesting<Visit>,
    /// How often each subject is open, so that recursion counts its time once.
    open: FxHashMap<usize, u32>,
    latest: u64,
    /// The stack position of the open MPI call.
    call: Option<Frame>,
    bytes: u64,
    /// The thread's latest EXIT or TALLY record: the exit time or 0, the tally, and the buffered records.
    last: Option<(u64, Tally, Vec<u8>)>,
}

#[derive(Default)]
pub struct Profile {
    totals: Totals,
    threads: FxHashMap<ThreadId, Thread>,
}

#[derive(Default)]
struct Totals {
    all: IndexMap<Subject, Total, FxBuildHasher>,
    lost: u64,
}

impl Profile {
    pub fn add(&mut self, thread: ThreadId, records: &[u8]) {
        let thread = self.threads.entry(thread).or_default();
        thread.bytes += records.len() as u64;
        Records(records).for_each(|record| thread.add(record, &mut self.totals));
    }

    /// The last `counted` bytes that were added stand for `actual` bytes in the thread's tally.
    pub fn recount(&mut self, thread: ThreadId, counted: u64, actual: u64) {
        self.threads.entry(thread).and_modify(|thread| thread.bytes = thread.bytes + actual - counted);
    }

    pub fn end(&mut self, thread: ThreadId, time: u64) {
        self.threads.entry(thread).or_default().last.get_or_insert((0, Tally::new_zeroed(), vec![])).0 = time;
    }

    pub fn add_tree_record(&mut self, record: Record<'_>) {
        let (time, buffered) = match record.header.kind {
            Kind::EXIT => (record.header.time, &[][..]),
            Kind::TALLY => (0, record.body.get(size_of::<Tally>()..).unwrap_or_default()),
            _ => return,
        };
        let last = &mut self.threads.entry(ThreadId(record.header.thread)).or_default().last;
        if last.as_ref().is_none_or(|(ended, ..)| *ended == 0) {
            *last = Some((time, record.read_padded(), buffered.into()));
        }
    }

    pub fn write(mut self, spool: &SpoolWriter) {
        for mut thread in self.threads.into_values() {
            let last = thread.last.take();
            if let Some((_, tally, buffered)) =
                last.as_ref().filter(|(_, tally, _)| tally.written_bytes == thread.bytes)
            {
                Records(buffered).for_each(|record| thread.add(record, &mut self.totals));
                self.totals.add_polls(&tally.polls);
                self.totals.lost += tally.lost.events;
            }
            let ended = last.map(|(ended, ..)| ended).filter(|&ended| ended != 0).unwrap_or_else(now);
            thread.pass_time(ended, &mut self.totals);
            thread.nesting.cut_off();
            thread.close(&mut self.totals);
        }
        let totals: Vec<_> = self.totals.all.into_values().filter(|total| total.calls > 0).collect();
        spool.write_metadata(&Metadata::Totals { totals: vec![], lost: self.totals.lost });
        totals
            .chunks(TOTALS_PER_FRAME)
            .for_each(|totals| spool.write_metadata(&Metadata::Totals { totals: totals.into(), lost: 0 }));
    }
}

impl Totals {
    fn place(&mut self, subject: Subject) -> usize {
        let entry = self.all.entry(subject);
        let place = entry.index();
        entry.or_insert_with_key(|key| Total {
            subject: key.clone(),
            calls: 0,
            regions: 0,
            instants: 0,
            inclusive: 0,
            exclusive: 0,
        });
        place
    }

    fn add_polls(&mut self, polls: &Polls) {
        let place = self.place(Subject::Polls(polls.functions));
        let total = &mut self.all[place];
        (total.calls, total.regions) = (total.calls + u64::from(polls.count), total.regions + 1);
        if polls.count > 0 {
            (total.inclusive, total.exclusive) = (total.inclusive + polls.busy, total.exclusive + polls.busy);
        }
    }
}

impl Thread {
    fn add(&mut self, record: Record<'_>, totals: &mut Totals) {
        let (time, detail) = (record.header.time, record.header.detail);
        if matches!(record.header.kind, Kind::CALL | Kind::LEAVE | Kind::FRAME | Kind::NOTE | Kind::POLLS) {
            self.pass_time(time, totals);
        }
        match record.header.kind {
            Kind::CALL => {
                let frame = Frame { place: record.read_padded::<Call>().place, subject: 0, goroutine: 0 };
                self.call = Some(frame);
                self.enter(&frame, Subject::Call(detail), totals);
            }
            Kind::LEAVE => self.call.take().into_iter().for_each(|frame| self.nesting.step(Step::RETURNED, &frame)),
            Kind::FRAME if detail == Step::ENTERED => {
                let frame: Frame = record.read_padded();
                self.enter(&frame, Subject::Function(frame.function()), totals);
            }
            Kind::FRAME => self.nesting.step(detail, &record.read_padded()),
            Kind::NOTE if matches!(detail, Annotation::BEGIN | Annotation::END) => self.annotate(record, totals),
            Kind::POLLS => {
                let polls: Polls = record.read_padded();
                totals.add_polls(&polls);
                self.latest = self.latest.saturating_add(polls.busy);
            }
            Kind::LOST => {
                totals.lost += record.read_padded::<Lost>().events;
                self.nesting.cut_off();
            }
            _ => {}
        }
        self.close(totals);
    }

    fn annotate(&mut self, record: Record<'_>, totals: &mut Totals) {
        let note: Note = record.read_padded();
        let named =
            if note.function == 0 { Subject::Region(record.name().into()) } else { Subject::Function(note.function) };
        let subject = totals.place(named);
        if record.header.detail == Annotation::BEGIN {
            let visit = self.visit(subject, note.hidden != 0, totals);
            self.nesting.begin_region(visit);
        } else {
            self.nesting.end_region(|visit| visit.subject == subject);
        }
    }

    fn enter(&mut self, frame: &Frame, subject: Subject, totals: &mut Totals) {
        let subject = totals.place(subject);
        if !self.nesting.is_restart(frame, |visit| visit.subject == subject) {
            self.nesting.step(Step::ENTERED, frame);
            self.close(totals);
            let visit = self.visit(subject, frame.place & Place::HIDDEN != 0, totals);
            self.nesting.enter(frame, visit);
        }
    }

    fn visit(&mut self, subject: usize, is_hidden: bool, totals: &mut Totals) -> Visit {
        if !is_hidden {
            let total = &mut totals.all[subject];
            (total.calls, total.regions) = (total.calls + 1, total.regions + 1);
            *self.open.entry(subject).or_default() += 1;
        }
        Visit { subject, entered: self.latest, is_hidden }
    }

    fn pass_time(&mut self, time: u64, totals: &mut Totals) {
        if let Some(visit) = self.nesting.innermost().filter(|visit| !visit.is_hidden) {
            totals.all[visit.subject].exclusive += time.saturating_sub(self.latest);
        }
        self.latest = self.latest.max(time);
    }

    fn close(&mut self, totals: &mut Totals) {
        for (visit, _) in std::iter::from_fn(|| self.nesting.next_closed()).filter(|(visit, _)| !visit.is_hidden) {
            let open = self.open.entry(visit.subject).or_insert(1);
            *open -= 1;
            let total = &mut totals.all[visit.subject];
            total.instants += u64::from(self.latest == visit.entered);
            total.inclusive += if *open == 0 { self.latest - visit.entered } else { 0 };
        }
    }
}
