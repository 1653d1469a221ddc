//! Compiled functions, and the steps on the machine's stack that end them: returns, tail calls, exceptions and switches
//! of fibers and goroutines.

use crate::{
    call::Moment,
    hosts::Host,
    job::Job,
    output::{Class, ProcessContext, Region, Registry, Timeline, Timelines, Visit},
    source::{Source, SurveyContext},
    summary::Summary,
};
use anyhow::Result;
use rtrace_otf2::{Paradigm, RegionRef, RegionRole};
use rtrace_probes::layout::{Frame, Step};
use rtrace_spool::{Event, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, time::Duration};

/// The key is the function's id.
static FUNCTION: Class = Class::USER_CODE;

pub struct Functions {
    /// By host and id: the region, and the time at which `--budget` removed the probes. OpenMP's are not among them.
    known: FxHashMap<(usize, u32), (RegionRef, u64)>,
}

impl Source for Functions {
    /// The ids of the functions that the process has entered.
    type Survey = FxHashSet<u32>;
    type State<'a> = ();

    #[inline(always)]
    fn survey(called: &mut Self::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        if let Event::Frame { step: Step::ENTERED, frame } = event {
            called.insert(frame.function());
            context.show_thread();
        }
    }

    fn define(job: &Job<'_>, surveys: Vec<Self::Survey>, registry: &mut Registry) -> Self {
        let all = job.input.tree.processes.iter().zip(surveys);
        let called: BTreeSet<_> = all.flat_map(|(process, ids)| ids.into_iter().map(|id| (process.host, id))).collect();
        let mut known = FxHashMap::default();
        for (host, id) in called {
            let functions = &job.input.hosts[host].functions;
            if let Role::Function | Role::Probe = functions.get(id).role {
                let region =
                    registry.add_region(Region::of_function(functions, id, Paradigm::COMPILER, RegionRole::FUNCTION));
                known.insert((host, id), (region, functions.dropped.get(&id).copied().unwrap_or(u64::MAX)));
            }
        }
        Self { known }
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    #[inline(always)]
    fn write<'a>(
        &'a self,
        _: &mut (),
        timeline: &mut Timeline<'a>,
        others: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Event::Frame { step, frame } = event else { return Ok(()) };
        if frame.goroutine != 0 && !timeline.is_in_call {
            // If the goroutine has moved to this thread, its functions end on the thread that ran it before.
            others.try_for_each(|other| match other.nesting.goroutine() {
                Some(goroutine) if goroutine == frame.goroutine => other.cut_off(moment.time),
                _ => Ok(()),
            })?;
        }
        match *step {
            Step::ENTERED => self.enter(timeline, frame, moment),
            Step::JUMPED if timeline.context.host.functions.unwatched.contains(&frame.subject) => {
                timeline.step(Step::JUMPED_UNSEEN, frame, moment)
            }
            step => timeline.step(step, frame, moment),
        }
    }

    fn keeps_open(_: &(), timeline: &Timeline<'_>) -> bool {
        timeline.nesting.goroutine().is_some()
    }

    fn report(&self, job: &Job<'_>, summary: &mut Summary) {
        let start = job.start();
        for (nth, Host { functions, .. }) in job.input.hosts.iter().enumerate() {
            let after = |time: u64| Duration::from_nanos(job.clocks.global(nth, time).saturating_sub(start));
            summary.over_budget.extend(functions.dropped.iter().map(|(&id, &time)| (after(time), functions.name(id))));
        }
        summary.over_budget.sort();
        let mut named = FxHashSet::default();
        summary.over_budget.retain(|(_, name)| named.insert(name.clone()));
    }
}

impl Functions {
    #[inline]
    fn enter(&self, timeline: &mut Timeline<'_>, frame: &Frame, moment: Moment<'_>) -> Result<()> {
        let id = frame.function();
        let Some(&(region, dropped)) = self.known.get(&(timeline.context.process.host, id)) else { return Ok(()) };
        if dropped < moment.time
            || timeline.nesting.is_restart(frame, |visit| visit.is(&FUNCTION) && visit.key == u64::from(id))
        {
            return Ok(());
        }
        timeline.step(Step::ENTERED, frame, moment)?;
        timeline.enter_frame(Visit::new(&FUNCTION, id.into(), Some(region)).expiring(dropped), frame, moment)
    }
}
