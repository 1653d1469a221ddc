//! The table of a process's live requests.

use super::{
    action::{Collective, Delivery, FileAccess, Pattern, Receive, Send},
    ids::LocalComm,
};
use crate::call::Decoded;
use rtrace_probes::{calls::Arg, layout};
use rustc_hash::FxHashMap;
use std::collections::{VecDeque, hash_map::Entry};

/// The send and the receive of a point-to-point call. Either is `None` if it has no real peer.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub comm: LocalComm,
    /// Peer, tag and bytes.
    pub send: Option<(u32, u32, Option<u64>)>,
    pub receive: Option<Pattern>,
}

/// The operation that a request has in progress.
#[derive(Clone, Copy)]
pub enum Work {
    Exchange(Option<Send>, Option<Receive>),
    /// A message that a matched probe has taken, with the envelope that the probe reported.
    Matched(Receive, Delivery),
    Collective(Collective),
    Rma(LocalComm, u64),
    Io(LocalComm, FileAccess),
}

/// What a persistent request does when it is started.
#[derive(Clone, Copy)]
pub enum Template {
    Exchange(Exchange),
    Collective(Collective),
}

pub struct Request {
    /// The address of the variable that the handle was stored in.
    slot: u64,
    pub work: Option<Work>,
    pub template: Option<Box<Template>>,
    pub is_cancelled: bool,
}

/// The live requests by handle. Libraries return the same handle for all sends that complete immediately, so a handle
/// may stand for several.
#[derive(Default)]
pub struct Requests(FxHashMap<u64, VecDeque<Request>>);

impl Requests {
    pub fn add(&mut self, call: &Decoded<'_>, work: Option<Work>, template: Option<Template>) -> Option<()> {
        // The call that completed it has expired too.
        (template.is_some() || !call.call.is_expired()).then_some(())?;
        let (slot, template) = (call.word(Arg::NewHandle)?, template.map(Box::new));
        let request = Request { slot, work, template, is_cancelled: false };
        self.0.entry(call.output(Arg::NewHandle)?).or_default().push_back(request);
        Some(())
    }

    /// The number of the receive that the newest request with this handle has in progress.
    pub fn receive_of(&self, handle: u64) -> Option<usize> {
        match self.0.get(&handle)?.back()?.work? {
            Work::Exchange(_, Some(receive)) | Work::Matched(receive, _) => Some(receive.number),
            _ => None,
        }
    }

    /// Calls `act` on the request that was stored in the named variable, or else on the oldest with that handle. `act`
    /// returns its result, and whether to keep the request.
    pub fn with<R>(&mut self, named: &layout::Request, act: impl FnOnce(&mut Request) -> (R, bool)) -> Option<R> {
        let Entry::Occupied(mut entry) = self.0.entry(named.handle) else { return None };
        let sharing = entry.get_mut();
        let at = sharing.iter().position(|request| request.slot == named.slot).unwrap_or(0);
        let (outcome, keep) = act(sharing.get_mut(at)?);
        if !keep {
            sharing.remove(at);
        }
        if sharing.is_empty() {
            entry.remove();
        }
        Some(outcome)
    }
}
