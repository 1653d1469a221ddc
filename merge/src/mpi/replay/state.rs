//! The state of one process's replay.

use super::{
    action::{Action, Delivery, FileAccess, Receive},
    handles::Handles,
    ids::{FirstCollectives, LocalComm, LocalGroup},
    objects::{Objects, Origin},
    requests::Requests,
    topology::{Neighbours, Topology},
};
use crate::call::Decoded;
use rtrace_probes::calls::Arg;
use rtrace_spool::{Placement, checkpoint::Collectives};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// The one-sided operations in progress on a window.
#[derive(Default)]
pub struct Epoch {
    /// Targets and ids of the transfers that no call has completed yet.
    pub transfers: Vec<(u32, u64)>,
    pub accessed: Option<LocalGroup>,
    pub exposed: Option<LocalGroup>,
}

pub struct Replay<'a> {
    pub objects: Objects,
    pub(super) placement: &'a Placement,
    /// The neighbours in distributed graphs. Other processes may specify the edges, so the first pass has `None`.
    neighbours: Option<&'a FxHashMap<LocalComm, Neighbours>>,
    /// Windows and files are kept as communicators too, but each of the three has its own space of handles.
    pub(super) comms: Handles<LocalComm>,
    pub(super) windows: Handles<LocalComm>,
    pub(super) files: Handles<LocalComm>,
    pub(super) groups: Handles<LocalGroup>,
    pub(super) requests: Requests,
    /// The number of receives posted so far.
    pub(super) receives: usize,
    /// The messages that matched probes have taken.
    pub(super) matched: Handles<Option<(Receive, Delivery)>>,
    pub(super) epochs: FxHashMap<LocalComm, Epoch>,
    pub(super) split_accesses: FxHashMap<LocalComm, FileAccess>,
    /// The number of `MPI_Intercomm_create` calls so far, by peer communicator, remote leader and tag.
    pub(super) rendezvous_counts: FxHashMap<(LocalComm, i32, i32), u32>,
    last_id: u64,
    /// The actions of the latest call.
    pub(super) actions: Vec<Action>,
    /// The communicators that existed before the recording and have not been used yet, by handle.
    pub(super) found: FxHashMap<u64, &'a rtrace_spool::Comm>,
    /// The number of each preexisting communicator's first collective.
    pub(super) first_collectives: Option<&'a FirstCollectives>,
    /// Some rank may have used `MPI_COMM_WORLD` before the recording began.
    pub(super) may_have_missed: bool,
    /// The expired collectives that have not been counted yet.
    pub(super) expired: &'a [Collectives],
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
            receives: 0,
            matched: Handles::default(),
            epochs: FxHashMap::default(),
            split_accesses: FxHashMap::default(),
            rendezvous_counts: FxHashMap::default(),
            last_id: 0,
            actions: vec![],
            found: FxHashMap::default(),
            first_collectives: None,
            may_have_missed: false,
            expired: &[],
        }
    }

    /// Stops tracking objects after a loss: any handle may have changed and any count may be off, so later calls get
    /// regions but no records.
    pub fn stop_tracking(&mut self, time: u64) {
        self.objects.known_until = self.objects.known_until.min(time);
    }

    /// What `interpret` has last returned.
    #[inline(always)]
    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    /// A new id for a request or a transfer.
    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline(always)]
    pub fn comm(&self, call: &Decoded<'_>, arg: Arg) -> LocalComm {
        self.comms.named_by(call, arg).unwrap_or(LocalComm::UNKNOWN)
    }

    pub(super) fn neighbours_in(&self, mut comm: LocalComm) -> Option<Cow<'_, Neighbours>> {
        let topology = &self.objects.comm(comm).topology;
        let Topology::Edges(_) = topology else { return topology.neighbours() };
        while let Origin::Copy((parent, _)) = self.objects.comm(comm).origin {
            comm = parent;
        }
        // The first pass needs no byte counts.
        self.neighbours.map_or(Some(Cow::default()), |known| known.get(&comm).map(Cow::Borrowed))
    }
}
