//! Writes the regions of runtimes: functions of scripts, garbage collections, tasks and iterations.

use super::{
    Job,
    names::{Attribute, PREDECESSOR, Region},
    refs::Refs,
    timeline::{Moment, Timeline, What},
};
use crate::languages::{Shade, Treatment, region_name};
use anyhow::Result;
use rtrace_otf2::{Paradigm, RegionRef, RegionRole};
use rtrace_probes::{
    Record,
    layout::{Act, Part, Script, Title},
    nesting::Ending,
};
use rtrace_spool::Source;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scripted {
    key: u64,
    level: u32,
    runtime: u8,
    pub is_function: bool,
    /// With that of the regions around it.
    shade: Shade,
}

#[derive(Clone, Copy)]
struct Known {
    part: Part::Type,
    region: Option<RegionRef>,
    treatment: Treatment,
}

#[derive(Default)]
pub struct ScriptRefs {
    /// By runtime and title.
    known: FxHashMap<u8, FxHashMap<Box<[u8]>, Known>>,
    /// For each process, the number of tasks in those before it.
    earlier_tasks: Vec<u64>,
    /// Each runtime, and each of its functions.
    pub seen: Vec<(u8, String)>,
}

impl ScriptRefs {
    pub fn assign(job: &Job<'_>, refs: &mut Refs) -> Self {
        let counts = job.surveys.iter().map(|survey| survey.tasks.len() as u64);
        let earlier_tasks = counts.scan(0, |all, own| Some(std::mem::replace(all, *all + own))).collect();
        let by_runtime = || job.surveys.iter().flat_map(|survey| &survey.titles);
        let runtimes: BTreeSet<_> = by_runtime().map(|(&runtime, _)| (runtime, String::new())).collect();
        let mut all = Self { earlier_tasks, seen: runtimes.into_iter().collect(), ..Self::default() };
        let titles: BTreeSet<_> =
            by_runtime().flat_map(|(&runtime, own)| own.iter().map(move |title| (runtime, title))).collect();
        for (runtime, bytes) in titles {
            let (title, [name, file]) = Title::parse(bytes);
            let (name, part) = (region_name(&title, &name), title.part);
            let (paradigm, role) = match part {
                Part::TASK => (Paradigm::USER, RegionRole::TASK),
                Part::ITERATION => (Paradigm::USER, RegionRole::LOOP),
                Part::COLLECTION => (Paradigm::USER, RegionRole::ARTIFICIAL),
                _ => (Paradigm::COMPILER, RegionRole::FUNCTION),
            };
            let source = (!file.is_empty()).then(|| Source { file: file.into(), line: title.line });
            let treatment = job.source.languages.treatment(runtime, part, &name);
            let region =
                treatment.shown_under.map(|_| refs.add_region(Region { source, ..Region::new(&name, paradigm, role) }));
            all.known.entry(runtime).or_default().insert(bytes.clone(), Known { part, region, treatment });
            all.seen.extend((part == Part::FUNCTION).then_some((runtime, name)));
        }
        all
    }
}

impl Timeline<'_> {
    pub(super) fn script(&mut self, record: Record<'_>, moment: Moment<'_>) -> Result<()> {
        let (script, act): (Script, _) = (record.read_padded(), record.header.detail);
        let is_again = || {
            self.scripts(script).next().is_some_and(|(_, open)| (open.key, open.level) == (script.key, script.level))
        };
        if act == Act::NAME_THREAD || act == Act::ENTER_ONCE && is_again() {
            return Ok(());
        }
        if let Some((inside, outermost)) =
            self.scripts(script).take_while(|(_, open)| open.level >= script.level).last()
        {
            let ending = if act == Act::CUT { Ending::CutOff } else { Ending::Unwound };
            (0..inside).for_each(|_| self.nesting.close_innermost(ending));
            // An annotated region that had ended inside it has gone with its neighbour.
            if self.nesting.innermost().is_some_and(|visit| visit.what == What::Script(outermost)) {
                self.nesting.close_innermost(if act == Act::LEAVE && outermost.level == script.level {
                    Ending::Seen
                } else {
                    ending
                });
            }
            self.write_closed(moment)?;
        }
        match self.stage.refs.scripts.known.get(&(script.runtime as u8)).and_then(|known| known.get(record.title())) {
            Some(&known) if matches!(act, Act::ENTER | Act::ENTER_ONCE) => self.enter_script(script, known, moment),
            _ => Ok(()),
        }
    }

    /// The open regions of this runtime from the innermost outwards, each with the number of regions inside it.
    fn scripts(&self, script: Script) -> impl Iterator<Item = (usize, Scripted)> {
        self.nesting.all().enumerate().filter_map(move |(inside, visit)| match visit.what {
            What::Script(open) if u32::from(open.runtime) == script.runtime => Some((inside, open)),
            _ => None,
        })
    }

    fn enter_script(
        &mut self,
        script: Script,
        Known { part, region, treatment }: Known,
        moment: Moment<'_>,
    ) -> Result<()> {
        let around = self.scripts(script).next().map_or(Shade::Open, |(_, outer)| outer.shade);
        let (switches, process) = (self.stage.switches, self.stage.process.index.0);
        let is_on = switches[..switches.partition_point(|switch| switch.time <= moment.time)]
            .last()
            .is_none_or(|switch| switch.on);
        let region = region.filter(|_| is_on && Some(around) <= treatment.shown_under);
        let (Script { key, level, runtime }, shade) = (script, around.max(treatment.casts));
        let what =
            What::Script(Scripted { key, level, runtime: runtime as u8, is_function: part == Part::FUNCTION, shade });
        let tasks = (part == Part::TASK && region.is_some()).then(|| &self.stage.job.surveys[process].tasks);
        let Some(task) = tasks.and_then(|tasks| tasks.get(&(moment.time, key))) else {
            return self.begin_region(what, region, moment);
        };
        let (earlier, events) = (self.stage.refs.scripts.earlier_tasks[process], self.edge(moment)?);
        events.attribute(Attribute::TaskId.into(), earlier + task.number)?;
        if task.was_submitted {
            events.attribute(Attribute::SubmitOrder.into(), task.number)?;
        }
        // Its metrics have been written.
        self.begin_region(what, region, Moment { metrics: None, ..moment })?;
        let events = self.location.at(moment.time)?;
        Ok(task
            .predecessors
            .iter()
            .try_for_each(|other| events.number_parameter(moment.time, PREDECESSOR, earlier + other))?)
    }
}
