//! Turns a signature into the plan that the probes follow.

use super::{
    names::{POLLS, hazard_from},
    role::{Mode, Operation, Role, Selection},
    signature::{Arg, Signature},
};
use crate::layout::{self, ABSENT, Effect, Hazard, Length, Output, Peek, Plan, Positions, Reading};
use zerocopy::{FromZeros, IntoBytes};

/// How much of a string is read, in chunks of 256 bytes: enough for any communicator's name, and for a file's path.
const NAME_CHUNKS: u8 = 1;
const PATH_CHUNKS: u8 = 16;

impl Plan {
    /// A call without a signature is recorded only as a region.
    pub fn new(name: &str, signature: Option<&Signature>, fold_polls: bool) -> Self {
        let mut plan = Self { hazard: hazard_from(name), ..Self::new_zeroed() };
        plan.types.fill(ABSENT as u8);
        plan.at.as_mut_bytes().fill(ABSENT as u8);
        let Some(call) = signature else { return plan };

        plan.arguments = call.args.len() as u8;
        plan.at = positions(call);
        plan.selection = selection(call.role);
        plan.effect = effect(call);
        if call.has(Arg::Errhandler) {
            plan.hazard = Hazard::ERROR_HANDLER;
        }
        if fold_polls && let Some(bit) = POLLS.iter().position(|&poll| poll == name) {
            plan.poll = 1 << bit;
        }
        let args = || (0..).zip(call.args.iter().copied());
        let types = args().filter(|(_, arg)| matches!(arg, Arg::Type | Arg::SendType | Arg::RecvType));
        plan.types.iter_mut().zip(types).for_each(|(slot, (position, _))| *slot = position);
        for (slot, output) in plan.outputs.iter_mut().zip(args().filter_map(|(at, arg)| output(call, at, arg))) {
            *slot = output;
            plan.output_count += 1;
        }
        plan
    }
}

impl Peek {
    /// `None` unless the call sends a message immediately. A persistent send has no message yet when it is created.
    pub fn new(call: &Signature, offset: u8) -> Option<Self> {
        let (tag, count) = (call.position(Arg::SendTag)?, call.position(Arg::SendCount)?);
        let sends = call.role == Role::Message && call.mode != Mode::Persistent && call.has(Arg::Dest);
        sends.then_some(Self { tag, count, offset, origin: 0 })
    }
}

fn position(call: &Signature, arg: Arg) -> u8 {
    call.positions[arg as usize]
}

fn positions(call: &Signature) -> Positions {
    let at = |arg| position(call, arg);
    Positions {
        buffer: at(Arg::RecvBuf),
        send_buffer: at(Arg::SendBuf),
        source: at(Arg::Source),
        tag: at(Arg::RecvTag),
        root: at(Arg::Root),
        comm: at(Arg::Comm),
        errhandler: at(Arg::Errhandler),
        op: at(Arg::Operator),
        requests: at(Arg::Requests),
        request_count: at(Arg::RequestCount),
        new_handle: at(Arg::NewHandle),
        flag: at(Arg::Flag),
        index: at(Arg::Index),
        indices: at(Arg::Indices),
        status: at(Arg::Status),
        consumed: at(Arg::Consumed),
    }
}

fn selection(role: Role) -> layout::Selection::Type {
    match role {
        Role::Complete(Selection::All) => layout::Selection::ALL,
        Role::Complete(Selection::Any) => layout::Selection::ANY,
        Role::Complete(Selection::Some) => layout::Selection::SOME,
        Role::Start | Role::Cancel | Role::FreeRequest => layout::Selection::NAMED,
        _ => layout::Selection::NONE,
    }
}

fn effect(call: &Signature) -> Effect::Type {
    match call.role {
        Role::Init => Effect::INITIALISE,
        Role::MatchedProbe => Effect::MATCH_MESSAGE,
        Role::MatchedReceive => Effect::RECEIVE_MESSAGE,
        Role::Start => Effect::START,
        Role::Message if call.mode == Mode::Persistent && call.has(Arg::Source) => Effect::PREPARE_RECEIVE,
        _ => 0,
    }
}

fn output(call: &Signature, argument: u8, arg: Arg) -> Option<Output> {
    let single = |reading, width| Output { reading, argument, length: 0, length_argument: 0, width };
    let array = |length, counted_by, width| Output {
        length,
        length_argument: position(call, counted_by),
        ..single(Reading::ARRAY, width)
    };
    let per_peer = || array(peers(call.role, arg), Arg::X, if call.large { 8 } else { 4 });
    Some(match arg {
        Arg::Flag => single(Reading::INT, 0),
        Arg::NewHandle => single(Reading::HANDLE, 0),
        Arg::NewComm => single(Reading::COMM, 0),
        Arg::Name => single(Reading::STRING, if matches!(call.role, Role::Io(_)) { PATH_CHUNKS } else { NAME_CHUNKS }),
        Arg::MoreInts if call.has(Arg::MoreLength) => array(Length::ARGUMENT, Arg::MoreLength, 4),
        Arg::Ints | Arg::MoreInts => array(Length::ARGUMENT, Arg::Length, 4),
        Arg::Ranges => array(Length::ARGUMENT, Arg::Length, 12),
        Arg::Edges => array(Length::DEGREES, Arg::Length, 4),
        Arg::PerDimension => array(Length::NEIGHBOURS, Arg::X, 4),
        Arg::SendCounts | Arg::RecvCounts => per_peer(),
        Arg::SendTypes | Arg::RecvTypes => Output { reading: Reading::TYPES, ..per_peer() },
        _ => return None,
    })
}

/// How many entries a collective's array argument has, on the ranks where the call reads it.
fn peers(role: Role, arg: Arg) -> Length::Type {
    match role {
        Role::Neighbourhood(_) => Length::NEIGHBOURS,
        Role::Collective(Operation::Gatherv | Operation::Scatterv) => Length::PEERS_AT_ROOT,
        Role::Collective(Operation::ReduceScatter) => Length::MEMBERS,
        _ if matches!(arg, Arg::SendCounts | Arg::SendTypes) => Length::PEERS_UNLESS_IN_PLACE,
        _ => Length::PEERS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{MAX_ARGUMENTS, MAX_OUTPUTS, MAX_TYPES};

    #[test]
    fn every_signature_fits_the_probes_limits() {
        for (name, call) in crate::calls::table::build() {
            let types = call.args.iter().filter(|arg| matches!(arg, Arg::Type | Arg::SendType | Arg::RecvType));
            let outputs = call.args.iter().filter_map(|&arg| output(&call, 0, arg));
            assert!(call.args.len() <= MAX_ARGUMENTS as usize, "{name}");
            assert!(types.count() <= MAX_TYPES as usize && outputs.count() <= MAX_OUTPUTS as usize, "{name}");
        }
    }

    #[test]
    fn forms_derive_from_the_plain_call() {
        let call = Signature::of("MPI_Ineighbor_alltoallv_c").unwrap();
        assert_eq!((call.mode, call.large, call.position(Arg::NewHandle)), (Mode::Immediate, true, Some(9)));
        assert_eq!(Signature::of("MPI_Recv_init").unwrap().position(Arg::NewHandle), Some(6));
        assert!(Signature::of("MPI_Get_version").is_none());
    }
}
