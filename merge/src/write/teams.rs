//! What one thread's event means for the others: the end of an OpenMP team, or a goroutine that has moved.

use super::{
    process::{Stage, Writer},
    timeline::{Team, Timeline, What},
};
use crate::call::UserEvent;
use anyhow::Result;
use rtrace_probes::layout::{Frame, Kind};
use std::cmp::Reverse;

impl<'a> Writer<'a> {
    /// `timeline` is that of the location `nth`, which has been taken out of the list.
    pub(super) fn user_event(
        &mut self,
        nth: usize,
        timeline: &mut Timeline<'a>,
        user_event: UserEvent<'_>,
    ) -> Result<()> {
        let time = user_event.record.header.time;
        if user_event.record.header.kind == Kind::FRAME && user_event.record.body.len() >= size_of::<Frame>() {
            let goroutine = Some(user_event.record.read_padded::<Frame>().goroutine);
            for &other in &self.open {
                let left = self.timelines[other].as_mut().filter(|other| other.nesting.goroutine() == goroutine);
                left.map_or(Ok(()), |left| left.cut_off(time))?;
            }
        }
        timeline.joined.clear();
        timeline.user_event(user_event, |work| self.join_team(nth, work))?;
        timeline.joined.iter().try_for_each(|&since| self.end_team((nth, since), time))
    }

    fn end_team(&mut self, team: Team, time: u64) -> Result<()> {
        for nth in self.open.clone() {
            let is_member = |member: &mut Box<Timeline<'_>>| member.teams.iter().any(|&(its, _)| its == Some(team));
            let Some(mut member) = self.timelines[nth].take_if(is_member) else { continue };
            let is_waiting = member.nesting.innermost().is_some_and(|visit| visit.what == What::Wait);
            let at = member.teams.iter().position(|&(its, _)| its == Some(team)).unwrap_or(0);
            if is_waiting && at + 1 == member.teams.len() {
                member.leave_team(member.later(time))?;
            } else {
                // It is still at work, so it belongs to another team on the same code.
                member.teams[at].0 = self.join_team(nth, member.teams[at].1);
            }
            self.timelines[nth] = Some(member);
        }
        Ok(())
    }

    /// Among teams on the same code, a thread works for the one that created it, or else for the smallest.
    fn join_team(&mut self, nth: usize, work: u32) -> Option<Team> {
        let Stage { process, group, .. } = self.stage;
        let creator = process.threads[group.threads[nth]].creator;
        let masters = self.open.iter().filter_map(|&master| Some((master, self.timelines[master].as_ref()?)));
        let forks =
            masters.flat_map(|(master, own)| own.forks.iter().enumerate().map(move |(at, fork)| (master, at, fork)));
        let (master, at, _) =
            forks.filter(|(.., fork)| fork.work.is_none_or(|its| its == work)).max_by_key(|&(master, _, fork)| {
                (Some(group.threads[master]) == creator, fork.work.is_some(), Reverse((fork.members, fork.since)))
            })?;
        let fork = &mut self.timelines[master].as_mut()?.forks[at];
        fork.members += 1;
        Some((master, fork.since))
    }
}
