//! `--io`: the system calls on files, and the messages over pipes and sockets.

mod calls;
mod channels;
mod files;
mod records;
mod refs;
mod survey;

use crate::{
    call::Moment,
    job::Job,
    output::{DefinitionWriter, ProcessContext, Registry, Timeline, Timelines, find},
    source::{Source, SurveyContext},
    summary::Summary,
};
use anyhow::Result;
use calls::{Effect, meaning};
use channels::{Message, Messages, Outcome};
use files::{Decoder, FileCall};
use records::Records;
use refs::Refs;
use rtrace_otf2::RegionRef;
use rtrace_probes::layout::IoCall;
use rtrace_spool::Event;
use std::collections::VecDeque;
use survey::Survey;

pub struct Io {
    surveys: Vec<Survey>,
    messages: Messages,
    /// `None` if the job has no system call.
    refs: Option<Refs>,
}

#[derive(Default)]
pub struct State {
    /// One for each location.
    threads: Vec<Thread>,
    records: Records,
}

#[derive(Clone, Default)]
struct Thread {
    decoder: Decoder,
    /// The transfers that are still to come, as indices into the process's.
    transfers: VecDeque<usize>,
}

impl Source for Io {
    type Survey = Survey;
    type State<'a> = State;

    #[inline(always)]
    fn survey(survey: &mut Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, time: u64) {
        if event.is_system_call() || matches!(event, Event::Lost(_)) {
            survey.add(context, event, time);
        }
    }

    fn define(job: &Job<'_>, surveys: Vec<Survey>, registry: &mut Registry) -> Self {
        let messages = Messages::of(job, &surveys);
        let has_calls = surveys.iter().any(|survey| !survey.calls.is_empty());
        Self { refs: has_calls.then(|| Refs::assign(job, &surveys, &messages, registry)), surveys, messages }
    }

    fn begin_process(&self, context: ProcessContext<'_>) -> State {
        if self.refs.is_none() {
            return State::default();
        }
        let mut threads = vec![Thread::default(); context.group.threads.len()];
        for (at, transfer) in self.surveys[context.process.index.0].transfers.iter().enumerate() {
            if let Ok(nth) = context.group.threads.binary_search(&(transfer.thread as usize)) {
                threads[nth].transfers.push_back(at);
            }
        }
        State { threads, records: Records::default() }
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        state: &mut State,
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        match &self.refs {
            Some(refs) if event.is_system_call() || matches!(event, Event::Lost(_)) => {
                self.add(refs, state, timeline, event, moment.time)
            }
            _ => Ok(()),
        }
    }

    fn report(&self, job: &Job<'_>, summary: &mut Summary) {
        let processes = job.locations.groups.iter().filter_map(|group| Some((group, group.process?)));
        let mut asynchronous =
            processes.filter(|(_, process)| self.surveys[process.0].calls.contains(&IoCall::ASYNCHRONOUS));
        summary.warnings.extend(asynchronous.next().map(|(group, _)| {
            format!(
                "{} uses io_uring or the kernel's asynchronous I/O, whose reads and writes are not recorded",
                group.name
            )
        }));
    }

    fn write_definitions(&self, _: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        self.refs.as_ref().map_or(Ok(()), |refs| refs.write(&self.messages, writer))
    }
}

impl Io {
    #[inline(never)]
    fn add(
        &self,
        refs: &Refs,
        state: &mut State,
        timeline: &mut Timeline<'_>,
        event: &Event<'_>,
        end: u64,
    ) -> Result<()> {
        let (process, thread) = (timeline.context.process.index.0, &mut state.threads[timeline.location.nth]);
        let (survey, outcomes) = (&self.surveys[process], &self.messages.outcomes[process]);
        let Some(found) = thread.decoder.add(event, |_, file| find(&survey.files, &file)) else { return Ok(()) };
        let Some((_, effect)) = meaning(found.call) else { return Ok(()) };
        let is_channel = found.file.is_some_and(|file| survey.files[file as usize].may_carry_messages());
        // MPI's own pipes and sockets are part of its calls.
        if timeline.is_in_call && (is_channel || effect == Effect::Poll) {
            return Ok(());
        }
        let outcome = match effect {
            Effect::Read | Effect::Write if is_channel => thread.transfers.pop_front().map(|at| &outcomes[at]),
            // A poll has a region only if it leads to a message.
            Effect::Poll => {
                let leads_to = |&&at: &&usize| !survey.transfers[at].is_write && survey.transfers[at].polled < end;
                let Some(&next) = thread.transfers.front().filter(leads_to) else { return Ok(()) };
                if outcomes[next].messages.is_empty() {
                    return Ok(());
                }
                Some(&Outcome { is_internal: true, messages: vec![] })
            }
            _ => None,
        };
        // A call that copies is shown twice, and its time is that of the second, which writes.
        let start = timeline.start_of_call(end, found.io.elapsed)?;
        let span = (start, if found.call & IoCall::SOURCE != 0 && !is_channel { start } else { end.max(start) });
        match outcome.filter(|outcome| outcome.is_internal) {
            Some(outcome) => {
                write_messages(refs, timeline, refs.message_region(found.call), effect, &outcome.messages, span)
            }
            None => write_file_call(refs, &mut state.records, timeline, &found, effect, span),
        }
    }
}

fn write_messages(
    refs: &Refs,
    timeline: &mut Timeline<'_>,
    region: RegionRef,
    effect: Effect,
    messages: &[Message],
    (start, end): (u64, u64),
) -> Result<()> {
    let (sent, received) = messages.split_at(if effect == Effect::Write { messages.len() } else { 0 });
    let events = timeline.location.at(start)?;
    events.enter(start, region)?;
    sent.iter().try_for_each(|it| events.send(start, it.peer, refs.comm, it.tag, it.bytes))?;
    let events = timeline.location.at(end)?;
    received.iter().try_for_each(|it| events.recv(end, it.peer, refs.comm, it.tag, it.bytes))?;
    timeline.counts.add(region, 1, end - start);
    Ok(events.leave(end, region)?)
}

fn write_file_call(
    refs: &Refs,
    records: &mut Records,
    timeline: &mut Timeline<'_>,
    found @ FileCall { call, io, .. }: &FileCall,
    effect: Effect,
    (start, end): (u64, u64),
) -> Result<()> {
    let Some(target) = found.handle().and_then(|handle| refs.target(timeline.context.process.index, handle)) else {
        return Ok(());
    };
    let (region, events) = (refs.file_region(*call), timeline.location.at(start)?);
    if !Records::names_file(effect, target.handle) {
        events.text_attribute(refs.file_attribute, target.name)?;
    }
    events.enter(start, region)?;
    records.begin(events, start, (*call, effect), io, target.handle)?;
    let events = timeline.location.at(end)?;
    records.end(events, end, effect, io, target)?;
    if io.result < 0 {
        events.attribute(refs.error_attribute, io.result.unsigned_abs())?;
    }
    timeline.counts.add(region, 1, end - start);
    Ok(events.leave(end, region)?)
}
