//! The regions of runtimes that keep their own stacks: functions of scripts, garbage collections, tasks and iterations.

mod languages;

use crate::{
    call::Moment,
    job::Job,
    output::{Class, ProcessContext, Region, Registry, Timeline, Timelines, Visit},
    source::{Source, SurveyContext},
    summary::Summary,
};
use anyhow::Result;
use languages::{Hiding, Languages, Treatment, region_name};
use rtrace_otf2::{Paradigm, RegionRef, RegionRole};
use rtrace_probes::{
    layout::{Act, Part, Script, Title},
    nesting::Ending,
};
use rtrace_spool::Event;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// The key of both is an index into the thread's `Stack`.
static FUNCTION: Class = Class::USER_CODE;
static OTHER: Class = Class::PLAIN;

/// An open region of a runtime.
#[derive(Clone, Copy)]
pub struct Open {
    script: Script,
    /// What this region and those around it hide of their callees.
    hiding: Hiding,
}

/// One thread's open regions, outermost first. Entries beyond the innermost open visit are stale.
type Stack = Vec<Open>;

#[derive(Clone, Copy)]
struct Known {
    part: Part::Type,
    region: Option<RegionRef>,
    treatment: Treatment,
}

pub struct Scripts {
    /// By runtime and title.
    known: FxHashMap<u8, FxHashMap<Box<[u8]>, Known>>,
    warnings: Vec<String>,
}

impl Source for Scripts {
    /// The titles of the regions that the process has entered, by runtime.
    type Survey = FxHashMap<u8, FxHashSet<Box<[u8]>>>;
    /// One stack for each location.
    type State<'a> = Vec<Stack>;

    #[inline(always)]
    fn survey(survey: &mut Self::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        let &Event::Script { act: act @ (Act::ENTER | Act::ENTER_ONCE | Act::NAME_THREAD), script, title } = event
        else {
            return;
        };
        let titles = survey.entry(script.runtime as u8).or_insert_with_key(|&runtime| {
            context.overview.runtimes.insert(runtime);
            FxHashSet::default()
        });
        if act == Act::NAME_THREAD {
            let (_, [name, _]) = Title::parse(title);
            context.overview.thread_names.insert(context.thread, name.into());
        } else if !titles.contains(title) {
            titles.insert(title.into());
        }
        context.show_thread();
    }

    fn define(job: &Job<'_>, surveys: Vec<Self::Survey>, registry: &mut Registry) -> Self {
        let (languages, by_runtime) = (Languages::new(&job.input.hosts[0].spool.metadata), || surveys.iter().flatten());
        let runtimes: BTreeSet<_> = by_runtime().map(|(&runtime, _)| (runtime, String::new())).collect();
        // Each runtime that was seen, and each of its functions.
        let mut seen = Vec::from_iter(runtimes);
        let mut known = FxHashMap::<_, FxHashMap<_, _>>::default();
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
            let source = (!file.is_empty()).then(|| rtrace_spool::Source { file: file.into(), line: title.line });
            let treatment = languages.treatment(runtime, part, &name);
            let region = treatment
                .max_hiding
                .map(|_| registry.add_region(Region { source, ..Region::new(&name, paradigm, role) }));
            known.entry(runtime).or_default().insert(bytes.clone(), Known { part, region, treatment });
            seen.extend((part == Part::FUNCTION).then_some((runtime, name)));
        }
        Self { known, warnings: languages.warnings(&seen) }
    }

    fn begin_process(&self, context: ProcessContext<'_>) -> Vec<Stack> {
        vec![vec![]; context.group.threads.len()]
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        stacks: &mut Vec<Stack>,
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let &Event::Script { act, script, title } = event else { return Ok(()) };
        self.apply(&mut stacks[timeline.location.nth], timeline, (act, script, title), moment)?;
        // If the event opened no region, its details must not go to a later one.
        timeline.details.clear();
        Ok(())
    }

    fn end_thread<'a>(&'a self, stacks: &mut Vec<Stack>, timeline: &Timeline<'a>) {
        stacks[timeline.location.nth] = vec![];
    }

    fn report(&self, _: &Job<'_>, summary: &mut Summary) {
        summary.warnings.extend_from_slice(&self.warnings);
    }
}

/// The visit's index in its thread's `Stack`, if it is a runtime's region.
fn index(visit: &Visit) -> Option<usize> {
    (visit.is(&FUNCTION) || visit.is(&OTHER)).then_some(visit.key as usize)
}

/// A runtime's open regions, innermost first. Each comes with the number of visits inside it, and with its index.
fn open_regions<'a>(
    stack: &'a Stack,
    timeline: &'a Timeline<'_>,
    runtime: u32,
) -> impl Iterator<Item = (usize, usize, Open)> {
    let all =
        timeline.nesting.all().enumerate().filter_map(|(inside, visit)| index(visit).map(|at| (inside, at, stack[at])));
    all.filter(move |(.., open)| open.script.runtime == runtime)
}

impl Scripts {
    /// Closes the regions at the event's level and deeper, and opens the event's own.
    fn apply(
        &self,
        stack: &mut Stack,
        timeline: &mut Timeline<'_>,
        (act, script, title): (Act::Type, Script, &[u8]),
        moment: Moment<'_>,
    ) -> Result<()> {
        let is_again = || {
            let innermost = open_regions(stack, timeline, script.runtime).next();
            innermost.is_some_and(|(.., open)| (open.script.key, open.script.level) == (script.key, script.level))
        };
        if act == Act::NAME_THREAD || act == Act::ENTER_ONCE && is_again() {
            return Ok(());
        }
        let ended = open_regions(stack, timeline, script.runtime)
            .take_while(|(.., open)| open.script.level >= script.level)
            .last();
        if let Some((inside, at, outermost)) = ended {
            let ending = if act == Act::CUT { Ending::CutOff } else { Ending::Unwound };
            (0..inside).for_each(|_| timeline.nesting.close_innermost(ending));
            // An annotated region that had already ended is closed along with its neighbour, so the count may be high.
            if timeline.nesting.innermost().and_then(index) == Some(at) {
                let is_seen = act == Act::LEAVE && outermost.script.level == script.level;
                timeline.nesting.close_innermost(if is_seen { Ending::Seen } else { ending });
            }
            timeline.write_closed(moment)?;
        }
        if !matches!(act, Act::ENTER | Act::ENTER_ONCE) {
            return Ok(());
        }
        let known = self.known.get(&(script.runtime as u8)).and_then(|known| known.get(title));
        let Some(&Known { part, region, treatment }) = known else { return Ok(()) };
        let around =
            open_regions(stack, timeline, script.runtime).next().map_or(Hiding::Open, |(.., outer)| outer.hiding);
        let region = region.filter(|_| timeline.context.is_on(moment.time) && Some(around) <= treatment.max_hiding);
        let at = timeline.nesting.all().find_map(index).map_or(0, |innermost| innermost + 1);
        stack.truncate(at);
        stack.push(Open { script, hiding: around.max(treatment.hides) });
        let class = if part == Part::FUNCTION { &FUNCTION } else { &OTHER };
        timeline.begin_detailed_region(Visit::new(class, at as u64, region), moment)
    }
}
