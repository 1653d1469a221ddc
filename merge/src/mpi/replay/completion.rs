//! The calls that start, cancel, free and complete requests.

use super::{
    action::{Action, Delivery, Rma, SendEnd},
    requests::{Request, Template, Work},
    state::Replay,
};
use crate::call::Decoded;
use rtrace_probes::{
    calls::Arg,
    layout::{self, Origin},
};

impl Replay<'_> {
    pub(super) fn start(&mut self, call: &Decoded<'_>) -> Option<()> {
        for named in call.requests() {
            let template = self.requests.with(&named, |request| (request.template.as_deref().copied(), true));
            let work = match template.flatten() {
                Some(Template::Exchange(exchange)) => self.begin_exchange(exchange, true),
                Some(Template::Collective(collective)) => self.begin_collective(collective),
                None => continue,
            };
            self.requests.with(&named, |request| ((request.work, request.is_cancelled) = (Some(work), false), true));
        }
        None
    }

    pub(super) fn cancel(&mut self, call: &Decoded<'_>) -> Option<()> {
        self.requests.with(&call.requests().next()?, |request| (request.is_cancelled = true, true))
    }

    /// A freed request is never seen to complete, so it stays unknown whether an earlier cancel succeeded.
    pub(super) fn free_request(&mut self, call: &Decoded<'_>) -> Option<()> {
        let cancelled = self
            .requests
            .with(&call.requests().next()?, |request| (request.work.filter(|_| request.is_cancelled), false))?;
        if let Work::Exchange(_, Some(receive)) = cancelled? {
            self.actions.push(Action::ReceiveDone(receive, Delivery::Doubtful));
        }
        None
    }

    pub(super) fn complete(&mut self, call: &Decoded<'_>) -> Option<()> {
        for named in call.requests() {
            let take = |request: &mut Request| {
                // An error frees even a persistent request.
                let keep = request.template.is_some() && named.failed == 0;
                (request.work.take().map(|work| (work, request.is_cancelled)), keep)
            };
            if let Some((work, is_cancelled)) = self.requests.with(&named, take).flatten() {
                self.finish(call, &named, work, is_cancelled);
            }
        }
        None
    }

    fn finish(&mut self, call: &Decoded<'_>, named: &layout::Request, work: Work, was_asked_to_cancel: bool) {
        let status = (named.origin != Origin::NONE).then(|| call.abi.read_status(&named.status));
        // Only a call that completes several requests says in each status whether that one failed.
        let has_own_error =
            named.origin == Origin::CALLER && call.signature.has(Arg::RequestCount) && !call.signature.has(Arg::Index)
                || named.origin == Origin::CALLER && call.signature.has(Arg::Indices);
        let failed = named.failed != 0 && !(has_own_error && status.is_some_and(|status| status.error == 0));
        let cancelled = was_asked_to_cancel && status.is_some_and(|status| status.cancelled);
        match work {
            Work::Exchange(send, receive) => {
                let end = if cancelled { SendEnd::Cancelled } else { SendEnd::Completed };
                self.actions.extend(send.map(|send| Action::SendDone(send, end)));
                let delivery = match Delivery::of(call, named) {
                    _ if failed => Delivery::Failed,
                    _ if cancelled => Delivery::Cancelled,
                    _ if was_asked_to_cancel && status.is_none() => Delivery::Doubtful,
                    // MPICH 4.0 does not fill in the status of an Isendrecv.
                    Delivery::Known(envelope) if send.is_some() => Delivery::Hinted(envelope),
                    delivery => delivery,
                };
                self.actions.extend(receive.map(|receive| Action::ReceiveDone(receive, delivery)));
            }
            Work::Matched(receive, probed) => {
                let delivery = if failed { Delivery::Failed } else { Delivery::of(call, named).or(probed) };
                self.actions.push(Action::ReceiveDone(receive, delivery));
            }
            Work::Collective(collective) if !failed => self.actions.push(Action::CollectiveDone(collective)),
            Work::Collective(_) => {}
            Work::Rma(window, id) => self.actions.push(Action::Rma(window, Rma::Done { id, by_request: true })),
            Work::Io(file, access) => self.finish_access(call, file, access, Some(named), failed),
        }
    }
}
