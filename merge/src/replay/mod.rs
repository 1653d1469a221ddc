//! Follows one process's handles and requests, and says what each of its calls did, in the process's own terms.

mod action;
mod attached;
mod bytes;
mod collectives;
mod comms;
mod files;
mod groups;
mod handles;
mod messages;
mod objects;
mod requests;
mod topology;
mod windows;

pub use action::*;
pub use attached::{First, Firsts};
pub use objects::*;
pub use topology::{Neighbours, Topology};

use crate::call::{Call, Decoded, End, Function};
use handles::Handles;
use requests::Requests;
use rtrace_probes::calls::{Arg, Role};
use rtrace_spool::Placement;
use rustc_hash::FxHashMap;

pub struct Replay<'a> {
    pub objects: Objects,
    placement: &'a Placement,
    /// Of the graphs whose edges other processes gave; known only once those have been surveyed.
    neighbours: Option<&'a FxHashMap<LocalComm, Neighbours>>,
    /// Windows and files are communicators too, but their handles are not.
    comms: Handles<LocalComm>,
    windows: Handles<LocalComm>,
    files: Handles<LocalComm>,
    groups: Handles<LocalGroup>,
    requests: Requests,
    messages: messages::State,
    epochs: FxHashMap<LocalComm, windows::Epoch>,
    split_accesses: FxHashMap<LocalComm, FileAccess>,
    /// How often each pair of leaders has met with each tag.
    meetings: FxHashMap<(LocalComm, i32, i32), u32>,
    last_id: u64,
    actions: Vec<Action>,
    /// The communicators that were there before the recording and have not been used yet, by handle.
    found: FxHashMap<u64, &'a rtrace_spool::Comm>,
    /// The number of each one's first collective, where that is not 0.
    first_collectives: Option<&'a Firsts>,
    /// Some rank may have used `MPI_COMM_WORLD` before the recording began.
    may_have_missed: bool,
}

impl<'a> Replay<'a> {
    pub fn new(placement: &'a Placement, neighbours: Option<&'a FxHashMap<LocalComm, Neighbours>>) -> Self {
        Self {
            objects: Objects::default(),
            placement,
            neighbours,
            comms: Handles::default(),
            windows: Handles::default(),
            files: Handles::default(),
            groups: Handles::default(),
            requests: Requests::default(),
            messages: messages::State::default(),
            epochs: FxHashMap::default(),
            split_accesses: FxHashMap::default(),
            meetings: FxHashMap::default(),
            last_id: 0,
            actions: vec![],
            found: FxHashMap::default(),
            first_collectives: None,
            may_have_missed: false,
        }
    }

    /// After a loss any handle may have changed its meaning and any count may be off, so only regions follow.
    pub fn lose_track(&mut self, time: u64) {
        self.objects.horizon = self.objects.horizon.min(time);
    }

    /// What happened at the call's entry comes first.
    #[inline(always)]
    pub fn interpret(&mut self, function: &Function, call: &Call) -> &[Action] {
        self.actions.clear();
        match &function.meaning {
            Some((signature, abi)) if self.objects.horizon == u64::MAX => {
                _ = self.dispatch(&Decoded { call, signature, abi })
            }
            Some((signature, abi)) => {
                self.actions.extend(untracked(&Decoded { call, signature, abi }).map(Action::Untracked))
            }
            None if self.objects.init.is_none() && matches!(&*function.name, "MPI_Init" | "MPI_Init_thread") => {
                self.join_world(self.placed(), 0, Insight::Names);
            }
            None => {}
        }
        &self.actions
    }

    /// The handlers stop, with `None`, at the first thing that shows the call to have done nothing more.
    fn dispatch(&mut self, call: &Decoded<'_>) -> Option<()> {
        if call.signature.role != Role::Init && self.objects.init.is_none_or(|init| init.insight == Insight::Names) {
            self.join_late(call);
        }
        if !self.found.is_empty() {
            self.recall(call);
        }
        match call.signature.role {
            Role::Message => self.message(call),
            Role::MatchedProbe => self.matched_probe(call),
            Role::MatchedReceive => self.matched_receive(call),
            Role::Complete(_) => self.complete(call),
            Role::Collective(_) | Role::Neighbourhood(_) if call.call.end == End::Unseen => {
                self.actions.push(Action::Untracked(Family::Collective));
                None
            }
            Role::Collective(_) | Role::Neighbourhood(_) | Role::NewComm(_) if !call.succeeded() => {
                self.fail_collective(call)
            }
            _ if !call.succeeded() => None,
            Role::Init => self.initialise(call),
            Role::Start => self.start(call),
            Role::Cancel => self.cancel(call),
            Role::FreeRequest => self.free_request(call),
            Role::Collective(operation) | Role::Neighbourhood(operation) => self.collective(call, operation),
            Role::NewComm(derivation) => self.new_comm(call, derivation),
            Role::FreeComm => self.free_comm(call),
            Role::NameComm => self.name_comm(call),
            Role::NewGroup(operation) => self.new_group(call, operation),
            Role::Rma(operation) => self.one_sided(call, operation),
            Role::Io(operation) => self.file(call, operation),
            Role::Probe | Role::Other => None,
        }
    }

    /// For a request or a transfer.
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline(always)]
    fn comm(&self, call: &Decoded<'_>, arg: Arg) -> LocalComm {
        self.comms.named_by(call, arg).unwrap_or(LocalComm::UNKNOWN)
    }
}

fn untracked(call: &Decoded<'_>) -> Option<Family> {
    let has_peer =
        [Arg::Dest, Arg::Source].iter().filter_map(|&peer| call.int(peer)).any(|peer| peer != call.abi.proc_null);
    match call.signature.role {
        Role::Message | Role::MatchedProbe if has_peer => Some(Family::Message),
        Role::Start => Some(Family::Message),
        Role::Collective(_) | Role::Neighbourhood(_) | Role::NewComm(_) | Role::FreeComm => Some(Family::Collective),
        Role::Rma(_) | Role::Io(_) => Some(Family::Access),
        _ => None,
    }
}
