//! Task graphs: gives each task's region its number, its order of submission, its iteration and its predecessors. The
//! region itself is written by `scripts` or `openmp`.

mod graph;
mod handles;
mod iterations;
mod openmp;
mod transfers;

use crate::{
    call::Moment,
    job::Job,
    output::{Attribute, Parameter, ProcessContext, Registry, Timeline, Timelines},
    source::{Source, SurveyContext},
    summary::Summary,
};
use anyhow::Result;
use graph::{Graph, ProcessTasks};
use iterations::Iterations;
use rtrace_otf2::{AttributeRef, ParameterRef, Type};
use rtrace_probes::layout::{Act, Part, Relation, Step, Title};
use rtrace_spool::{Event, Role};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::mem::{offset_of, take};
use transfers::{Receive, Writers};

pub struct Tasks {
    processes: Vec<ProcessTasks>,
    /// For each process, the number of tasks in the processes before it.
    earlier: Vec<u64>,
    writers: FxHashMap<Receive, Writers>,
    /// `None` if the job has no task.
    predecessor: Option<ParameterRef>,
    /// `None` if no task has an iteration.
    iteration: Option<AttributeRef>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    #[serde(skip)]
    graph: Graph,
    #[serde(skip)]
    iterations: Iterations,
    #[serde(skip)]
    openmp: openmp::OpenMp,
    tasks: ProcessTasks,
}

impl Survey {
    fn relate(&mut self, thread: usize, time: u64, relation: Relation::Type, words: &[u64]) {
        match (relation, words) {
            (Relation::BEGIN_ITERATION, &[number]) => self.iterations.begin(thread, number),
            (Relation::END_ITERATION, _) => self.iterations.end(thread),
            _ => {
                self.graph.iteration = self.iterations.outermost(thread);
                self.graph.relate(time, relation, words);
            }
        }
    }
}

/// The runtime's key for the task that this event starts, if it starts one.
#[inline(always)]
fn started_task(event: &Event<'_>) -> Option<u64> {
    let Event::Script { act: Act::ENTER | Act::ENTER_ONCE, script, title } = event else { return None };
    (title.get(offset_of!(Title, part)) == Some(&Part::TASK)).then_some(script.key)
}

impl Source for Tasks {
    type Survey = Survey;
    type State<'a> = ();

    #[inline(always)]
    fn survey(survey: &mut Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, time: u64) {
        if let Event::Graph { relation, words } = event {
            survey.relate(context.thread, time, *relation, &words.to_vec());
        } else if let Some(key) = started_task(event) {
            survey.graph.start(time, key);
        } else if let Event::OpenMp { call, record } = event {
            survey.openmp.record(&mut survey.graph, context.thread, *call, record.get(), time);
        } else if let Event::Frame { step, frame } = event {
            survey.openmp.step(&mut survey.graph, context, *step, frame, time);
        }
    }

    fn end_survey(survey: &mut Survey) {
        survey.openmp = openmp::OpenMp::default();
        survey.tasks = take(&mut survey.graph).finish();
    }

    fn define(job: &Job<'_>, surveys: Vec<Survey>, registry: &mut Registry) -> Self {
        let processes: Vec<_> = surveys.into_iter().map(|survey| survey.tasks).collect();
        let (mut earlier, mut count) = (vec![], 0);
        for process in &processes {
            earlier.push(count);
            count += process.tasks.len() as u64;
        }
        let has_iterations = processes.iter().flat_map(|own| own.tasks.values()).any(|task| task.iteration.is_some());
        let description = "The iteration of the program's outer loop that submitted the task";
        Self {
            writers: transfers::find_writers(job, &processes),
            processes,
            earlier,
            predecessor: (count > 0).then(|| registry.add_parameter(Parameter::Number("Predecessor"))),
            iteration: has_iterations.then(|| registry.add_attribute("Iteration", description, Type::UINT64)),
        }
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    #[inline(always)]
    fn write<'a>(
        &'a self,
        _: &mut (),
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Some(predecessor) = self.predecessor else { return Ok(()) };
        let key = match event {
            Event::Frame { step: Step::ENTERED, frame } => {
                (timeline.context.host.functions.get(frame.function()).role == Role::Task).then_some(frame.place)
            }
            _ => started_task(event),
        };
        key.into_iter().for_each(|key| self.describe(timeline, (moment.time, key), predecessor));
        Ok(())
    }

    fn report(&self, _: &Job<'_>, summary: &mut Summary) {
        let incomplete_in = |(process, own): (usize, &ProcessTasks)| {
            let is_incomplete = |&nth: &usize| self.writers[&(process, nth)].is_incomplete;
            own.tasks.values().filter(|task| task.receives.iter().any(is_incomplete)).count()
        };
        let count: usize = self.processes.iter().enumerate().map(incomplete_in).sum();
        if count > 0 {
            summary.warnings.push(format!(
                "{count} of the tasks may lack predecessors in other processes: to match StarPU-MPI's transfers, \
                 rtrace must record both ranks and their MPI calls from the start, and lose no event"
            ));
        }
    }
}

impl Tasks {
    fn describe(&self, timeline: &mut Timeline<'_>, start: (u64, u64), predecessor: ParameterRef) {
        let process = timeline.context.process.index.0;
        let (Some(task), details) = (self.processes[process].tasks.get(&start), &mut timeline.details) else { return };
        let id = |(process, number): (usize, u64)| self.earlier[process] + number;
        details.attributes.push((Attribute::TaskId.into(), id((process, task.number))));
        if let Some(submitted) = task.submitted {
            details.attributes.push((Attribute::SubmitOrder.into(), task.number));
            details.attributes.push((Attribute::SinceSubmission.into(), start.0.saturating_sub(submitted)));
        }
        details.attributes.extend(self.iteration.zip(task.iteration));
        let own = task.predecessors.iter().map(|&number| (process, number));
        let remote = task.receives.iter().flat_map(|&nth| &self.writers[&(process, nth)].tasks).copied();
        let mut ids: Vec<u64> = own.chain(remote).map(id).collect();
        ids.sort_unstable();
        ids.dedup();
        details.parameters.extend(ids.into_iter().map(|other| (predecessor, other)));
    }
}
