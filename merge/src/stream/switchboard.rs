//! Whether a process's recording is on. The kernel's probes know that themselves, and those in the process do not.

use super::Item;
use crate::{
    call::UserEvent,
    tree::{Process, Switch, Tree},
};
use rtrace_probes::layout::{Annotation, Kind};

pub struct Switchboard<'a> {
    /// Those of the whole job that are still to come.
    coming: &'a [Switch],
    last: Switch,
}

impl<'a> Switchboard<'a> {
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

    #[inline]
    pub fn see(&mut self, item: Item<'_>) {
        let mut see = |UserEvent { record, .. }: UserEvent<'_>| {
            if let (Kind::NOTE, switch @ (Annotation::ON | Annotation::OFF)) =
                (record.header.kind, record.header.detail)
            {
                self.last = self.last.max(Switch { time: record.header.time, on: switch == Annotation::ON });
            }
        };
        match item {
            Item::UserEvent(user_event) => see(user_event),
            Item::Call(call) => {
                _ = call.for_each_user_event(|user_event| {
                    see(user_event);
                    anyhow::Ok(())
                })
            }
            _ => {}
        }
    }
}
