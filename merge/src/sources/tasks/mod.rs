//! Task graphs: gives each task's region its number, its order of submission and its predecessors. The region itself is
//! written by `scripts`.

mod graph;

use crate::{
    call::Moment,
    job::Job,
    output::{Attribute, Parameter, ProcessContext, Registry, Timeline, Timelines},
    source::{Source, SurveyContext},
};
use anyhow::Result;
use graph::Graph;
use rtrace_otf2::ParameterRef;
use rtrace_probes::layout::{Act, Part, Title};
use rtrace_spool::Event;
use serde::{Deserialize, Serialize};
use std::mem::{offset_of, take};

pub struct Tasks {
    /// For each process: its tasks, and the number of tasks in the processes before it.
    processes: Vec<(graph::Tasks, u64)>,
    /// `None` if the job has no task.
    predecessor: Option<ParameterRef>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    #[serde(skip)]
    graph: Graph,
    tasks: graph::Tasks,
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
    fn survey(survey: &mut Survey, _: &mut SurveyContext<'_>, event: &Event<'_>, time: u64) {
        if let Event::Graph { relation, words } = event {
            survey.graph.relate(time, *relation, &words.to_vec());
        } else if let Some(key) = started_task(event) {
            survey.graph.start(time, key);
        }
    }

    fn end_survey(survey: &mut Survey) {
        survey.tasks = take(&mut survey.graph).finish();
    }

    fn define(_: &Job<'_>, surveys: Vec<Survey>, registry: &mut Registry) -> Self {
        let (mut processes, mut count) = (vec![], 0);
        for Survey { tasks, .. } in surveys {
            let earlier = count;
            count += tasks.len() as u64;
            processes.push((tasks, earlier));
        }
        Self { processes, predecessor: (count > 0).then(|| registry.add_parameter(Parameter::Number("Predecessor"))) }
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
        if let Some((key, predecessor)) = started_task(event).zip(self.predecessor) {
            self.describe(timeline, (moment.time, key), predecessor);
        }
        Ok(())
    }
}

impl Tasks {
    fn describe(&self, timeline: &mut Timeline<'_>, start: (u64, u64), predecessor: ParameterRef) {
        let (tasks, earlier) = &self.processes[timeline.context.process.index.0];
        let (Some(task), details) = (tasks.get(&start), &mut timeline.details) else { return };
        details.attributes.push((Attribute::TaskId.into(), earlier + task.number));
        if let Some(submitted) = task.submitted {
            details.attributes.push((Attribute::SubmitOrder.into(), task.number));
            details.attributes.push((Attribute::SinceSubmission.into(), start.0.saturating_sub(submitted)));
        }
        details.parameters.extend(task.predecessors.iter().map(|other| (predecessor, earlier + other)));
    }
}
