//! The MPI call that a thread was in when the recording began.

use super::{
    names::{Attribute, Region},
    timeline::{Timeline, What},
};
use anyhow::Result;
use rtrace_probes::{
    layout::{Frame, Step},
    nesting::Ending,
};
use rtrace_spool::Blocked;

impl Timeline<'_> {
    /// It ends as a tail call does, when the thread goes on at its return address.
    pub fn enter_blocked(&mut self, blocked: &Blocked, site: Option<usize>) -> Result<()> {
        let (refs, moment) = (self.stage.refs, self.later(0));
        let events = self.location.at(moment.time)?;
        let numbers = [
            (Attribute::BeginUnseen, Some(1)),
            (Attribute::Peer, blocked.source.or(blocked.destination)),
            (Attribute::Tag, blocked.tag),
        ];
        for (attribute, number) in numbers {
            number
                .and_then(|number| u64::try_from(number).ok())
                .map_or(Ok(()), |number| events.attribute(attribute.into(), number))?;
        }
        site.map_or(Ok(()), |at| {
            events.text_attribute(Attribute::Caller.into(), refs.code.call_sites[self.stage.process.host][at])
        })?;
        let visit = self.visit(What::Blocked, Some(refs.region(&Region::of_call(&blocked.call))), moment)?;
        let frame = Frame { place: blocked.place, subject: 0, goroutine: 0 };
        self.nesting.enter(&frame, visit);
        self.nesting.step(Step::JUMPED, &frame);
        self.has_blind_call = self.stage.host.functions.unwatched.contains(&blocked.return_address);
        Ok(())
    }

    /// If its return address has no probe, it is over by the thread's next call.
    #[inline]
    pub fn end_blocked(&mut self, time: u64) -> Result<()> {
        if std::mem::take(&mut self.has_blind_call)
            && self.nesting.innermost().is_some_and(|visit| visit.what == What::Blocked)
        {
            self.nesting.close_innermost(Ending::CutOff);
            self.write_closed(self.later(time))?;
        }
        Ok(())
    }
}
