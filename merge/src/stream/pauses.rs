//! Tracks whether a process's recording is paused. The probes do not always know that themselves, so the merge hides
//! what they have recorded meanwhile.

use super::item::Item;
use crate::{
    call::Moment,
    tree::{Process, Switch, Tree},
};
use rtrace_spool::Event;

pub struct Pauses<'a> {
    /// The switches of the whole job that are still to come.
    coming: &'a [Switch],
    last: Switch,
}

impl<'a> Pauses<'a> {
    pub fn new(tree: &'a Tree, process: &Process) -> Self {
        Self {
            coming: &tree.recording(process).switches,
            last: process.inherited_switch.unwrap_or(Switch { time: 0, on: true }),
        }
    }

    #[inline]
    pub fn is_on(&mut self, time: u64) -> bool {
        while let Some((&switch, later)) = self.coming.split_first().filter(|(switch, _)| switch.time <= time) {
            (self.last, self.coming) = (self.last.max(switch), later);
        }
        self.last.on
    }

    /// Applies the switches that the process's own annotations make.
    #[inline(always)]
    pub fn note(&mut self, item: &Item<'_>) {
        match item {
            Item::Event(event, moment) => self.note_event(event, *moment),
            Item::Call(call) if !call.inner.is_empty() => {
                _ = call.for_each_inner(|event, moment| {
                    self.note_event(event, moment);
                    anyhow::Ok(())
                })
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn note_event(&mut self, event: &Event<'_>, Moment { time, .. }: Moment<'_>) {
        if let Event::Switch { on } = *event {
            self.last = self.last.max(Switch { time, on });
        }
    }
}
