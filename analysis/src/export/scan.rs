//! Goes through the selected events of each location on its own.

use crate::{
    events::{Attributes, Note, Reader, Sink},
    replay::Value,
    survey::{Source, Survey},
    trace::{CallPath, FileCall, NONE, Region, RegionKind, Sample, Trace, Visit},
};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use rtrace_otf2::read::Files;

/// A region that reaches beyond the selected time is cut off.
pub enum Item {
    /// A task has its number among those of the location.
    Enter(i64, u32, Option<u64>),
    Leave(Visit),
    /// It comes just after the Leave of its call.
    File(FileCall),
    Sample(Sample),
    Value(Value),
}

/// Consecutive locations that one thread reads.
pub struct Group<'a> {
    pub number: usize,
    trace: &'a Trace,
    files: &'a Files,
    sources: Vec<&'a Source>,
}

/// Divides the selected locations into groups of at least `events`, and writes those in parallel.
pub fn in_groups(survey: &Survey<'_>, events: u64, write: impl Fn(&Group<'_>) -> Result<()> + Sync) -> Result<()> {
    let (Survey { trace, files, sources, .. }, progress) = (survey, survey.options.progress);
    let (mut groups, mut room) = (vec![], 0);
    for source in sources.iter().filter(|source| trace.is_selected(source.location)) {
        if room == 0 {
            groups.push(Group { number: groups.len(), trace, files, sources: vec![] });
            room = events;
        }
        groups.last_mut().into_iter().for_each(|group| group.sources.push(source));
        room = room.saturating_sub(trace.summaries[source.location as usize].events);
    }
    groups
        .par_iter()
        .with_max_len(1)
        .try_for_each(|group| write(group).map(|()| progress.advance(1.0 / groups.len() as f64)))
}

impl Group<'_> {
    pub fn for_each(&self, mut visit: impl FnMut(u32, Item) -> Result<()>) -> Result<()> {
        for &&Source { location, ref file, .. } in &self.sources {
            let (trace, visit) = (self.trace, |item| visit(location, item));
            let mut scan =
                Scan { trace, visit, open: vec![], tasks: 0, has_begun: false, has_changed: false, outcome: Ok(()) };
            Reader::new(&trace.definitions, location, file).read(&mut scan)?;
            ensure!(!scan.has_changed, self.files.changed(trace.definitions.locations[location as usize].id));
            while let Some((start, path)) = scan.open.pop() {
                scan.emit(Item::Leave(Visit { start, end: trace.end, path }));
            }
            scan.outcome?;
        }
        Ok(())
    }
}

struct Scan<'a, F> {
    trace: &'a Trace,
    visit: F,
    /// The start and the call path of each open region.
    open: Vec<(i64, u32)>,
    tasks: u64,
    /// The selected time has begun.
    has_begun: bool,
    has_changed: bool,
    outcome: Result<()>,
}

impl<F: FnMut(Item) -> Result<()>> Scan<'_, F> {
    fn emit(&mut self, item: Item) {
        if self.has_begun && !self.has_changed && self.outcome.is_ok() {
            self.outcome = (self.visit)(item);
        }
    }
}

impl<F: FnMut(Item) -> Result<()>> Sink for Scan<'_, F> {
    fn takes_event(&mut self, time: i64) -> bool {
        if !self.has_begun && time >= self.trace.start {
            self.has_begun = true;
            self.open.clone().into_iter().for_each(|(start, path)| self.emit(Item::Enter(start, path, None)));
        }
        time <= self.trace.end && self.outcome.is_ok()
    }

    fn path(&mut self, path: CallPath) -> u32 {
        let number = self.trace.paths.find(path);
        self.has_changed |= number.is_none();
        number.unwrap_or(NONE)
    }

    fn enter(&mut self, time: i64, path: u32, region: &Region, _: &Attributes) {
        let task = (region.kind == RegionKind::Task).then_some(self.tasks);
        self.tasks += u64::from(task.is_some());
        self.open.push((time.max(self.trace.start), path));
        self.emit(Item::Enter(time, path, task));
    }

    fn leave(&mut self, visit: Visit, _: u32, _: &Region) {
        self.open.pop().into_iter().for_each(|(start, _)| self.emit(Item::Leave(Visit { start, ..visit })));
    }

    fn note(&mut self, _: i64, note: Note) {
        if let Note::File(call) = note {
            self.emit(Item::File(call));
        }
    }

    fn sample(&mut self, sample: Sample) {
        self.emit(Item::Sample(sample));
    }

    fn value(&mut self, time: i64, counter: u32, value: f64, _: u32) {
        self.emit(Item::Value(Value { time, counter, value }));
    }
}
