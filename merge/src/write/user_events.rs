//! Writes what happens outside MPI: functions, OpenMP's regions, annotations and joins.

use super::{
    code::{Metric, counter_type},
    names::MARKER,
    timeline::{Fork, Moment, Team, Timeline, What},
};
use crate::call::{Call, End, UserEvent};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{Annotation, Frame, Join, Kind, Note, Step},
    nesting::Ending,
};
use rtrace_spool::Role;

impl Timeline<'_> {
    /// `team` finds the one that a thread joins which begins this work.
    pub fn user_event(
        &mut self,
        UserEvent { record, metrics }: UserEvent<'_>,
        team: impl FnOnce(u32) -> Option<Team>,
    ) -> Result<()> {
        let moment = Moment { time: record.header.time, metrics };
        match (record.header.kind, record.header.detail) {
            (Kind::FRAME, Step::ENTERED) => self.enter(&record.read_padded(), moment, team),
            (Kind::FRAME, step) => {
                let frame: Frame = record.read_padded();
                let is_lost = step == Step::JUMPED && self.stage.host.functions.unwatched.contains(&frame.subject);
                self.step(if is_lost { Step::VANISHED } else { step }, &frame, moment)
            }
            (Kind::NOTE, _) => self.annotate(record, moment),
            (Kind::SCRIPT, _) => self.script(record, moment),
            (Kind::GRAPH, _) => Ok(()),
            _ => self.join(record.read_padded(), moment.time),
        }
    }

    /// Writes what callbacks and signal handlers did during an MPI call, and closes what they have left open.
    pub fn inside_call(&mut self, call: &Call, end: Moment<'_>) -> Result<()> {
        self.nesting.protect();
        call.for_each_user_event(|user_event| self.user_event(user_event, |_| None))?;
        self.nesting.close_inside(if call.end == End::Escaped { Ending::Unwound } else { Ending::CutOff });
        self.write_closed(end)
    }

    /// A function that made the call as its tail call ends with it.
    pub fn after_call(&mut self, call: &Call, frame: &Frame, end: Moment<'_>) -> Result<()> {
        self.nesting.close_innermost(Ending::Seen);
        if matches!(call.end, End::Returned(_)) {
            self.nesting.step(Step::RETURNED, frame);
        }
        self.write_closed(end)
    }

    fn enter(&mut self, frame: &Frame, moment: Moment<'_>, team: impl FnOnce(u32) -> Option<Team>) -> Result<()> {
        let (id, functions) = (frame.function(), &self.stage.host.functions);
        if self.nesting.is_restart(frame, |visit| visit.what == What::Function(id))
            || functions.dropped.get(&id).is_some_and(|&since| since < moment.time)
        {
            return Ok(());
        }
        self.step(Step::ENTERED, frame, moment)?;
        let (role, region) = self.stage.refs.code.functions[&(self.stage.process.host, id)];
        let innermost = self.nesting.innermost().map(|visit| visit.what);
        let visit = match role {
            Role::Function | Role::Probe => self.visit(What::Function(id), region, moment)?,
            // One runtime's barrier may be built on another's.
            Role::Barrier => self.visit(What::Barrier, region.filter(|_| innermost != Some(What::Barrier)), moment)?,
            Role::Fork => {
                self.forks.push(Fork { since: moment.time, work: None, members: 0 });
                self.visit(What::Fork, None, moment)?
            }
            Role::Parallel => {
                if innermost == Some(What::Wait) {
                    self.leave_team(moment)?;
                }
                let own = self.forks.last_mut().filter(|_| innermost == Some(What::Fork)).map(|fork| {
                    fork.work = Some(id);
                    (self.location.nth as usize, fork.since)
                });
                self.teams.push((own.or_else(|| team(id)), id));
                self.begin_region(What::Parallel, region, moment)?;
                self.visit(What::Work, None, moment)?
            }
        };
        self.nesting.enter(frame, visit);
        Ok(())
    }

    fn annotate(&mut self, record: Record<'_>, moment: Moment<'_>) -> Result<()> {
        let (note, refs, time): (Note, _, _) = (record.read_padded(), self.stage.refs, moment.time);
        let name = self.stage.host.functions.annotation_name(&note, record);
        match record.header.detail {
            Annotation::BEGIN => {
                let region = refs.code.annotated[&*name];
                self.begin_region(What::Annotated(region), (note.hidden == 0).then_some(region), moment)?;
            }
            Annotation::END => {
                let what = What::Annotated(refs.code.annotated[&*name]);
                // A forked child ends what its parent began, and a loss ends what is open.
                let may_be_inherited =
                    self.has_gap || self.stage.process.began_unseen_at(time) && self.nesting.innermost().is_none();
                self.counts.misnested +=
                    u64::from(!self.nesting.end_region(|visit| visit.what == what) && !may_be_inherited);
                self.write_closed(moment)?;
            }
            Annotation::MARKER => self.location.at(time)?.text_parameter(time, MARKER, refs.string(&name))?,
            kind => {
                if let Some(values) = counter_type(kind) {
                    let metric = refs.code.metric(&Metric::Counter(name.into(), values));
                    self.location.at(time)?.metric(time, metric, values, [note.value].into_iter())?;
                }
            }
        }
        Ok(())
    }

    /// A handle is used again once its thread has been joined, or has ended detached.
    fn join(&mut self, Join { handle }: Join, time: u64) -> Result<()> {
        let (all, shown) = (&self.stage.process.threads, &self.stage.group.threads);
        let born = &all[..all.partition_point(|thread| thread.born <= time)];
        let place = born.iter().rposition(|thread| thread.handle == handle).filter(|&place| place > 0);
        if let Some(nth) = place.and_then(|place| shown.binary_search(&place).ok())
            && self.last_joined.replace(nth) != Some(nth)
        {
            let threads = self.location.threads;
            self.location.at(time)?.thread_wait(time, threads, nth as u64)?;
        }
        Ok(())
    }
}
