//! Point-to-point calls.

use super::{
    action::{Action, Delivery, Envelope, Pattern, QueueKey, Receive, Send},
    ids::LocalComm,
    requests::{Exchange, Template, Work},
    state::Replay,
};
use crate::call::{Decoded, End};
use rtrace_probes::{
    calls::{Arg, Mode, Role},
    layout::{Origin, Request},
};

impl Delivery {
    pub(super) fn of(call: &Decoded<'_>, request: &Request) -> Self {
        let status = call.abi.read_status(&request.status);
        match (status.source.try_into(), status.tag.try_into(), request.origin) {
            (Ok(source), Ok(tag), Origin::CALLER) => Self::Known(Envelope { source, tag, bytes: status.bytes }),
            // Another thread may have reused the freed request meanwhile. A matched probe's request is still alive.
            (Ok(source), Ok(tag), Origin::LIBRARY)
                if !call.call.overlaps_other_thread || call.signature.role == Role::MatchedProbe =>
            {
                Self::Hinted(Envelope { source, tag, bytes: status.bytes })
            }
            (Ok(source), _, Origin::LIBRARY_UNTAGGED) if call.signature.role == Role::MatchedProbe => {
                Self::Hinted(Envelope { source, tag: Envelope::UNKNOWN_TAG, bytes: status.bytes })
            }
            _ => Self::Unreported,
        }
    }

    /// How a blocking receive has ended; `None` if it has not.
    #[inline(always)]
    fn at_return(call: &Decoded<'_>) -> Option<Self> {
        Some(match call.call.end {
            End::Returned(0) => call.requests().next().map_or(Self::Unreported, |status| Self::of(call, &status)),
            End::Returned(_) => Self::Failed,
            End::Escaped => Self::Doubtful,
            End::Unseen => return None,
        })
    }

    /// Prefers what a matched probe reported, which was read while the message was still alive.
    pub(super) fn or(self, probed: Self) -> Self {
        match (self, probed) {
            (Self::Hinted(_) | Self::Unreported, Self::Known(_) | Self::Hinted(_)) => probed,
            _ => self,
        }
    }
}

/// `None` for `MPI_PROC_NULL`, and for arguments that no message can match.
#[inline(always)]
fn pattern(call: &Decoded<'_>) -> Option<Pattern> {
    let unless = |value: i32, wildcard| if value == wildcard { Some(None) } else { value.try_into().ok().map(Some) };
    let source = unless(call.int(Arg::Source)?, call.abi.any_source)?;
    Some(Pattern { source, tag: unless(call.int(Arg::RecvTag)?, call.abi.any_tag)? })
}

#[inline(always)]
fn outgoing(call: &Decoded<'_>) -> Option<(u32, u32, Option<u64>)> {
    let (peer, tag) = (call.int(Arg::Dest)?.try_into().ok()?, call.int(Arg::SendTag)?.try_into().ok()?);
    Some((peer, tag, call.bytes(Arg::SendCount, Arg::SendType)))
}

impl Replay<'_> {
    pub(super) fn message(&mut self, call: &Decoded<'_>) -> Option<()> {
        let mut exchange = Exchange { comm: self.comm(call, Arg::Comm), send: outgoing(call), receive: pattern(call) };
        match call.call.end {
            End::Returned(0) | End::Unseen => {}
            // A truncated message was still transferred, so it counts in the matching order.
            End::Returned(error) if call.abi.is_truncation(error) => {
                exchange.send.iter_mut().for_each(|send| send.2 = None)
            }
            End::Returned(_) => return None,
            End::Escaped => exchange.send = None,
        }
        match call.signature.mode {
            Mode::Persistent => self.requests.add(call, None, Some(Template::Exchange(exchange))),
            Mode::Immediate => {
                let work = self.begin_exchange(exchange, true);
                self.requests.add(call, Some(work), None)
            }
            Mode::Blocking => {
                let Work::Exchange(_, Some(receive)) = self.begin_exchange(exchange, false) else { return None };
                self.actions.push(Action::ReceiveDone(receive, Delivery::at_return(call)?));
                None
            }
        }
    }

    #[inline(always)]
    pub(super) fn begin_exchange(&mut self, Exchange { comm, send, receive }: Exchange, has_request: bool) -> Work {
        // A closure here would not be inlined, and reading its result back would stall on the pending store.
        let mut work = (None, None);
        if let Some((peer, tag, bytes)) = send {
            let (queue, request) = (QueueKey { comm, peer }, has_request.then(|| self.new_id()));
            let place = self.objects.count_send(queue);
            self.actions.push(Action::Send(Send { queue, place, tag, bytes, request }));
            work.0 = Some(Send { queue, place, tag, bytes, request });
        }
        if let Some(pattern) = receive {
            work.1 = Some(self.post(comm, pattern, has_request));
        }
        Work::Exchange(work.0, work.1)
    }

    #[inline(always)]
    fn post(&mut self, comm: LocalComm, pattern: Pattern, has_request: bool) -> Receive {
        let receive = Receive { number: self.receives, comm, pattern, request: has_request.then(|| self.new_id()) };
        self.receives += 1;
        self.actions.push(Action::Post(receive));
        receive
    }

    /// A matched probe takes the message from the queue, so it counts as the posting of the receive.
    pub(super) fn matched_probe(&mut self, call: &Decoded<'_>) -> Option<()> {
        let handle = call.output(Arg::NewHandle)?;
        let receive = pattern(call).map(|pattern| self.post(self.comm(call, Arg::Comm), pattern, true));
        self.matched.define(call, handle, receive.zip(Delivery::at_return(call)));
        None
    }

    pub(super) fn matched_receive(&mut self, call: &Decoded<'_>) -> Option<()> {
        let (receive, probed) = self.matched.free(call)??;
        if call.signature.mode == Mode::Immediate {
            return self.requests.add(call, Some(Work::Matched(receive, probed)), None);
        }
        self.actions.push(Action::ReceiveDone(receive, Delivery::at_return(call)?.or(probed)));
        None
    }
}
