//! Point-to-point calls.

use super::{
    Action, Delivery, Envelope, Lane, LocalComm, Pattern, Receive, Replay, Send,
    handles::Handles,
    requests::{Template, Work},
};
use crate::call::{Decoded, End};
use rtrace_probes::{
    calls::{Arg, Mode, Role},
    layout::{Origin, Request},
};

#[derive(Default)]
pub struct State {
    receives: usize,
    matched: Handles<Option<(Receive, Delivery)>>,
}

/// The halves of a call that have a real peer.
#[derive(Clone, Copy)]
pub struct Exchange {
    comm: LocalComm,
    /// Peer, tag and bytes.
    send: Option<(u32, u32, Option<u64>)>,
    receive: Option<Pattern>,
}

impl Delivery {
    pub(super) fn of(call: &Decoded<'_>, request: &Request) -> Self {
        let status = call.abi.read_status(&request.status);
        match (status.source.try_into(), status.tag.try_into(), request.origin) {
            (Ok(source), Ok(tag), Origin::CALLER) => Self::Known(Envelope { source, tag, bytes: status.bytes }),
            // Another thread may have used the freed request since. A matched probe's is still alive.
            (Ok(source), Ok(tag), Origin::LIBRARY)
                if !call.call.is_crossed || call.signature.role == Role::MatchedProbe =>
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
            End::Returned(0) if call.call.outputs.is_empty() => Self::Unreported,
            End::Returned(0) => call.requests().next().map_or(Self::Unreported, |status| Self::of(call, &status)),
            End::Returned(_) => Self::Failed,
            End::Escaped => Self::Doubtful,
            End::Unseen => return None,
        })
    }

    /// Adds what a matched probe saw, which was read from a message that was still alive.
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
            // The messages did travel, and so take up their places.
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
        // A closure here is not inlined, and its result is read back before it has been stored, which stalls.
        let mut work = (None, None);
        if let Some((peer, tag, bytes)) = send {
            let (lane, request) = (Lane { comm, peer }, has_request.then(|| self.new_id()));
            let place = self.objects.count_send(lane);
            self.actions.push(Action::Send(Send { lane, place, tag, bytes, request }));
            work.0 = Some(Send { lane, place, tag, bytes, request });
        }
        if let Some(pattern) = receive {
            work.1 = Some(self.post(comm, pattern, has_request));
        }
        Work::Exchange(work.0, work.1)
    }

    #[inline(always)]
    fn post(&mut self, comm: LocalComm, pattern: Pattern, has_request: bool) -> Receive {
        let receive =
            Receive { number: self.messages.receives, comm, pattern, request: has_request.then(|| self.new_id()) };
        self.messages.receives += 1;
        self.actions.push(Action::Post(receive));
        receive
    }

    /// The message is matched here, so this is where its receive is posted.
    pub(super) fn matched_probe(&mut self, call: &Decoded<'_>) -> Option<()> {
        let handle = call.output(Arg::NewHandle)?;
        let receive = pattern(call).map(|pattern| self.post(self.comm(call, Arg::Comm), pattern, true));
        self.messages.matched.define(call, handle, receive.zip(Delivery::at_return(call)));
        None
    }

    pub(super) fn matched_receive(&mut self, call: &Decoded<'_>) -> Option<()> {
        let (receive, probed) = self.messages.matched.free(call)??;
        if call.signature.mode == Mode::Immediate {
            return self.requests.add(call, Some(Work::Matched(receive, probed)), None);
        }
        self.actions.push(Action::ReceiveDone(receive, Delivery::at_return(call)?.or(probed)));
        None
    }
}
