//! Chooses the expired calls that later ones depend on: those that made the objects that are still alive, and the
//! objects that those were made from. Counts the collectives in between.

use super::records::Kept;
use crate::{
    call::{Call, Decoded, End, Function},
    mpi::replay::{CollectiveId, LocalComm, Objects, Origin, Purpose, Replay},
};
use rtrace_probes::calls::{Arg, GroupOperation, Io, Mode, Rma, Role};
use rtrace_spool::checkpoint::{Collectives, CommKey};
use rustc_hash::{FxHashMap, FxHashSet};

/// This many freed communicators are kept too, since other members may still use them, or have derived others from them.
const FREED_COMMS: usize = 256;
/// The first collectives on a communicator from before an attach are kept, so that its members can be aligned.
const FIRST_COLLECTIVES: u64 = 64;
const FAILED_COLLECTIVES: usize = 64;

/// Each kind of object has handles of its own. A communicator's name has the handle of the communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Comm,
    Name,
    Group,
    Window,
    File,
    Request,
}

struct Candidate {
    call: Kept,
    is_permanent: bool,
    /// Indexes of earlier candidates.
    uses: Vec<usize>,
    /// The index of the later one that frees its object.
    freed_by: Option<usize>,
    made: Option<LocalComm>,
    collectives: Vec<CollectiveId>,
}

#[derive(Default)]
pub struct ObjectCalls {
    candidates: Vec<Candidate>,
    /// The candidate that has made each live handle.
    live: FxHashMap<(Kind, u64), usize>,
}

/// The handle that a call has defined.
fn defined(call: &Decoded<'_>) -> Option<(Kind, u64)> {
    let new = |kind| Some((kind, call.output(Arg::NewHandle)?));
    match call.signature.role {
        Role::NewComm(_) => Some((Kind::Comm, call.call.outputs.comm?.handle)),
        Role::NameComm => Some((Kind::Name, call.handle(Arg::Comm)?)),
        Role::NewGroup(_) => new(Kind::Group),
        Role::Rma(Rma::Create | Rma::Allocate) => new(Kind::Window),
        Role::Io(Io::Open) => new(Kind::File),
        _ if call.signature.mode == Mode::Persistent => new(Kind::Request),
        _ => None,
    }
}

fn used(call: &Decoded<'_>) -> impl Iterator<Item = (Kind, u64)> {
    let first = match call.signature.role {
        Role::NewGroup(GroupOperation::OfWindow) => Kind::Window,
        Role::NewGroup(GroupOperation::OfFile) => Kind::File,
        _ => Kind::Group,
    };
    let arguments =
        [(Kind::Comm, Arg::Comm), (Kind::Comm, Arg::PeerComm), (first, Arg::Handle), (Kind::Group, Arg::OtherHandle)];
    arguments.into_iter().filter_map(|(kind, arg)| Some((kind, call.handle(arg)?)))
}

impl ObjectCalls {
    /// Has `replay` interpret the call, and notes what that did.
    pub fn replay(&mut self, replay: &mut Replay<'_>, thread: usize, function: &Function, call: &Call) {
        let state = |objects: &Objects| (objects.init.map(|init| init.visibility), objects.known_until);
        let (before, known_comms) = (state(&replay.objects), replay.objects.comms.len());
        replay.objects.numbered.get_or_insert_default().clear();
        replay.interpret(function, call);
        let objects = &replay.objects;
        let (collectives, added) = (objects.numbered.as_deref().unwrap_or_default(), &objects.comms[known_comms..]);
        let decoded = function.meaning.as_ref().map(|(signature, abi)| Decoded { call, signature, abi });
        let tracked = decoded.filter(|call| call.succeeded() && objects.known_until == u64::MAX);

        let is_needed = |&(comm, number): &CollectiveId| {
            let comm = objects.comm(comm);
            let has_failed = !matches!(call.end, End::Returned(0)) && comm.failures.len() <= FAILED_COLLECTIVES;
            has_failed || comm.is_preexisting && number < FIRST_COLLECTIVES
        };
        // The members of these find each other by counting such calls.
        let is_counted = |origin| matches!(origin, Origin::Groups { .. } | Origin::Bridge { .. } | Origin::Parent);
        let is_permanent = state(objects) != before
            || tracked.is_some_and(|call| call.signature.role == Role::Init && !call.signature.has(Arg::NewHandle))
            || collectives.iter().any(is_needed)
            || added.iter().any(|comm| comm.is_preexisting || is_counted(comm.origin));
        let made = added.last().filter(|comm| !comm.is_preexisting).map(|_| LocalComm(objects.comms.len() - 1));
        let defined = tracked.as_ref().and_then(defined).filter(|&(kind, _)| kind != Kind::Comm || made.is_some());

        let freed = tracked.and_then(|call| self.free(&call));
        if is_permanent || defined.is_some() || freed.is_some() {
            let at = self.candidates.len();
            let uses = decoded.iter().flat_map(used).filter_map(|handle| self.live.get(&handle).copied()).collect();
            self.live.extend(defined.map(|handle| (handle, at)));
            freed.inspect(|&maker| self.candidates[maker].freed_by = Some(at));
            let (call, collectives) = (Kept::expired(thread, call), collectives.into());
            self.candidates.push(Candidate { call, is_permanent, uses, freed_by: None, made, collectives });
        }
    }

    /// Returns the candidate that had made the object that the call frees.
    fn free(&mut self, call: &Decoded<'_>) -> Option<usize> {
        let handle = match call.signature.role {
            Role::FreeComm => {
                self.live.remove(&(Kind::Name, call.handle(Arg::Consumed)?));
                (Kind::Comm, call.handle(Arg::Consumed)?)
            }
            Role::Rma(Rma::Free) => (Kind::Window, call.handle(Arg::Consumed)?),
            Role::Io(Io::Close) => (Kind::File, call.handle(Arg::Consumed)?),
            Role::FreeRequest => (Kind::Request, call.requests().next()?.handle),
            _ => return None,
        };
        self.live.remove(&handle)
    }

    /// Returns the calls to keep, the other collectives, and the communicators that are kept. Those `in_use` are.
    pub fn finish(
        self,
        objects: &Objects,
        in_use: &FxHashSet<CommKey>,
    ) -> (Vec<Kept>, Vec<Collectives>, FxHashSet<CommKey>) {
        let is_kept = self.mark(objects, in_use);
        let kept: Vec<_> =
            self.candidates.into_iter().zip(is_kept).filter_map(|(it, is_kept)| is_kept.then_some(it)).collect();
        let given = (1..objects.comms.len()).map(LocalComm).filter(|&comm| {
            objects.comm(comm).is_preexisting || !matches!(objects.comm(comm).key(), CommKey::Created(_))
        });
        // For each communicator: the last kept call that concerns it, and the number of the collective after that.
        let mut reached: FxHashMap<_, _> = given.map(|comm| (comm, (0, 0))).collect();
        let mut gaps = vec![];
        let mut add_gap = |comm, (after, next): (u64, u64), until: u64| {
            gaps.extend((until > next).then(|| Collectives {
                after,
                comm: objects.comm(comm).key(),
                count: until - next,
            }))
        };
        for Candidate { call, made, collectives, .. } in &kept {
            reached.extend(made.map(|comm| (comm, (call.time, 0))));
            for &(comm, number) in collectives {
                let Some(place) = reached.get_mut(&comm) else { continue };
                add_gap(comm, std::mem::replace(place, (call.time, number + 1)), number);
            }
        }
        reached.iter().for_each(|(&comm, &place)| add_gap(comm, place, objects.comm(comm).collectives));
        gaps.sort_by_key(|gap| gap.after);
        let comms = reached.into_keys().map(|comm| objects.comm(comm).key()).collect();
        (kept.into_iter().map(|candidate| candidate.call).collect(), gaps, comms)
    }

    fn mark(&self, objects: &Objects, in_use: &FxHashSet<CommKey>) -> Vec<bool> {
        let mut is_kept: Vec<_> = self.candidates.iter().map(|candidate| candidate.is_permanent).collect();
        self.live.values().for_each(|&at| is_kept[at] = true);
        let mut freed = 0;
        for (at, candidate) in self.candidates.iter().enumerate().rev() {
            if let Some(comm) = candidate.made.map(|comm| objects.comm(comm)).filter(|_| !is_kept[at]) {
                freed += usize::from(comm.purpose == Purpose::Comm);
                is_kept[at] = comm.purpose == Purpose::Comm && freed <= FREED_COMMS || in_use.contains(&comm.key());
            }
            if is_kept[at] {
                candidate.uses.iter().chain(&candidate.freed_by).for_each(|&other| is_kept[other] = true);
            }
        }
        is_kept
    }
}
