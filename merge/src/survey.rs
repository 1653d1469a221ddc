//! The first pass over each process's events. It writes nothing, and collects what the second pass must know ahead.

use crate::{
    division::Division,
    input::Input,
    mpi::{
        replay::FirstCollectives,
        survey::{Survey, Surveyor},
    },
    overview::Overview,
    scratch::Scratch,
    source::{Source, SurveyContext},
    stream::{self, Item},
    tree::{Process, Switch},
};
use anyhow::Result;
use rayon::prelude::*;
use rtrace_spool::Event;

/// Each list is indexed by `ProcessIndex`.
pub struct Surveys<S: Source> {
    pub overviews: Vec<Overview>,
    pub mpi: Vec<Survey>,
    pub sources: Vec<S::Survey>,
}

/// Surveys the processes in parallel.
pub fn all<S: Source>(
    division: &Division<'_>,
    input: &Input<'_>,
    first_collectives: &[FirstCollectives],
    scratch: &Scratch,
) -> Result<Surveys<S>> {
    let processes =
        input.tree.processes.par_iter().zip(first_collectives).zip(&division.is_own).filter(|it| *it.1).map(|it| it.0);
    let each =
        processes.map(|(process, firsts)| one::<S>(input, process, Surveyor::new(input, process, firsts, scratch)));
    let own = each.collect::<Result<Vec<_>>>().and_then(|own| Ok(scratch.publish().map(|()| own)?));
    let (overviews, mpi, sources) = division.world.share(division.world.agree(own)?)?.into_iter().collect();
    Ok(Surveys { overviews, mpi, sources })
}

fn one<S: Source>(
    input: &Input<'_>,
    process: &Process,
    mut mpi: Surveyor<'_>,
) -> Result<(Overview, Survey, S::Survey)> {
    let (mut survey, mut context) = (S::Survey::default(), SurveyContext::new(input.host(process), process));
    let blocked = (0..process.threads.len()).filter(|&at| process.threads[at].blocked.is_some());
    context.overview.active_threads.extend(blocked);
    let mut future_threads = process.threads.iter().enumerate().peekable();
    stream::for_each(input, process, |thread, item| {
        context.thread = thread;
        match item {
            Item::Call(call) => {
                // A thread that is created inside an MPI call belongs to the library.
                while future_threads.next_if(|(_, other)| other.created <= call.enter).is_some() {}
                if future_threads.peek().is_some_and(|(_, other)| other.created < call.leave) {
                    let during = future_threads.clone().take_while(|(_, other)| other.created < call.leave);
                    let own = during.filter(|(_, other)| other.creator == Some(thread));
                    context.overview.mpi_threads.extend(own.map(|(at, _)| at));
                }
                if !call.inner.is_empty() {
                    context.is_in_call = true;
                    call.for_each_inner(|event, moment| {
                        note::<S>(&mut survey, &mut context, event, moment.time);
                        anyhow::Ok(())
                    })?;
                    context.is_in_call = false;
                }
                mpi.call(call)?;
                context.show_thread();
            }
            Item::Event(event, moment) => {
                mpi.event(event);
                note::<S>(&mut survey, &mut context, event, moment.time);
            }
            Item::Done => {}
        }
        Ok(())
    })?;
    let mut overview = context.overview;
    // A process's first thread is never one of MPI's, even if MPI started the process.
    for (at, thread) in process.threads.iter().enumerate().skip(1) {
        if thread.helper || thread.creator.is_some_and(|creator| overview.mpi_threads.contains(&creator)) {
            overview.mpi_threads.insert(at);
        }
    }
    S::end_survey(&mut survey);
    Ok((overview, mpi.finish()?, survey))
}

#[inline(never)]
fn note<S: Source>(survey: &mut S::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, time: u64) {
    if let Event::Switch { on } = *event {
        context.overview.switches.push(Switch { time, on });
        context.show_thread();
    }
    S::survey(survey, context, event, time);
}
