//! Passes each call to the handler for its role.

use super::{
    action::{Action, Family},
    objects::Visibility,
    state::Replay,
};
use crate::call::{Call, Decoded, End, Function};
use rtrace_probes::calls::{Arg, Mode, Role};

impl Replay<'_> {
    /// Returns the call's actions. Those at its entry come first.
    #[inline(always)]
    pub fn interpret(&mut self, function: &Function, call: &Call) -> &[Action] {
        self.actions.clear();
        match &function.meaning {
            Some((signature, abi)) if self.objects.known_until == u64::MAX => {
                _ = self.dispatch(&Decoded { call, signature, abi })
            }
            Some((signature, abi)) => {
                self.actions.extend(untracked(&Decoded { call, signature, abi }).map(Action::Untracked))
            }
            None if self.objects.init.is_none() && matches!(&*function.name, "MPI_Init" | "MPI_Init_thread") => {
                self.join_world(self.launcher_shape(), 0, Visibility::Names);
            }
            None => {}
        }
        &self.actions
    }

    /// A handler returns `None` as soon as it is clear that the call has no further effect. The result is unused.
    fn dispatch(&mut self, call: &Decoded<'_>) -> Option<()> {
        self.objects.now = call.call.enter;
        if call.signature.role != Role::Init
            && self.objects.init.is_none_or(|init| init.visibility == Visibility::Names)
        {
            self.join_late(call);
        }
        if !self.found.is_empty() {
            self.register_preexisting(call);
        }
        if !self.expired.is_empty() {
            self.count_expired_collectives(call.call.enter);
        }
        match call.signature.role {
            // The checkpoint has counted its message.
            Role::Message | Role::MatchedProbe if call.call.is_expired() && call.signature.mode != Mode::Persistent => {
                None
            }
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
}

/// The kind of record that the call would have had, if its process were still tracked.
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
