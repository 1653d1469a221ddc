//! The whole answer, in the form of `rtrace inspect --json`.

use crate::{
    comms::World,
    hints,
    messages::Messages,
    model::{Direction, Job, Match, Need, Operation, Wait},
    stacks::{self, StackNode},
    verdict::{self, Verdict},
    waits::WaitGraph,
};
use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub culprits: Vec<u32>,
    pub explanation: String,
    pub seconds: f64,
    /// The size of `MPI_COMM_WORLD`, or 0 for a job without MPI.
    pub ranks: usize,
    pub waits: Vec<WaitRow>,
    pub collectives: Vec<CollectiveRow>,
    pub hints: Vec<String>,
    pub stacks: Vec<StackNode>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Send,
    Receive,
    Collective,
    Unknown,
}

/// One of the things that a rank waits for.
#[derive(Debug, Serialize)]
pub struct WaitRow {
    pub rank: u32,
    pub call: String,
    pub polling: bool,
    pub kind: Kind,
    /// A world rank.
    #[serde(serialize_with = "number_or_any")]
    pub peer: Match,
    #[serde(serialize_with = "number_or_any")]
    pub tag: Match,
    pub communicator: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct CollectiveRow {
    pub call: String,
    pub communicator: String,
    pub ranks: Vec<u32>,
    pub missing: Vec<u32>,
}

fn number_or_any<S: Serializer>(value: &Match, to: S) -> Result<S::Ok, S::Error> {
    if *value == Match::Any { to.serialize_str("any") } else { value.value().serialize(to) }
}

impl Diagnosis {
    pub fn of(job: &Job) -> Self {
        let world = &World::of(job);
        let messages = &Messages::of(world);
        let graph = WaitGraph::of(world, messages);
        let (verdict, culprits, explanation) = verdict::decide(job, world, &graph);
        let waits = world.ranks().flat_map(|(rank, process)| process.waits().map(move |wait| (rank, wait)));
        // While other ranks can go on, the right message may still come, and a rank may be one collective ahead.
        let hints = match verdict {
            Verdict::Deadlock => {
                [hints::mismatched_collectives(world, &graph.collectives), hints::near_misses(world, messages)].concat()
            }
            Verdict::Waiting => hints::near_misses(world, messages),
            Verdict::Progressing => vec![],
        };
        let collectives = graph.collectives.into_iter().map(|collective| CollectiveRow {
            call: collective.call.into(),
            communicator: world.comms[collective.comm].name.clone(),
            ranks: collective.present,
            missing: collective.missing,
        });
        let mut by_pid: Vec<_> = job.processes.iter().map(|process| (process.pid.cast_unsigned(), process)).collect();
        by_pid.sort_by_key(|&(pid, _)| pid);
        let stacks =
            if world.processes.is_empty() { stacks::merge(by_pid.into_iter()) } else { stacks::merge(world.ranks()) };
        let outsiders = (world.outsiders > 0)
            .then(|| format!("{} ranks of another MPI_COMM_WORLD are left out; name them with -p", world.outsiders));
        Self {
            verdict,
            culprits,
            explanation,
            seconds: job.seconds,
            ranks: world.processes.len(),
            waits: waits.flat_map(|(rank, wait)| rows(world, messages, rank, wait)).collect(),
            collectives: collectives.collect(),
            hints,
            stacks,
            warnings: job.warnings.iter().cloned().chain(outsiders).collect(),
        }
    }
}

fn rows(world: &World<'_>, messages: &Messages, rank: u32, wait: &Wait) -> Vec<WaitRow> {
    let row = |kind, comm: Option<usize>, peer, tag| {
        let communicator = comm.map(|comm| world.comms[comm].name.clone());
        WaitRow { rank, call: wait.call.clone(), polling: wait.is_polling, kind, peer, tag, communicator }
    };
    let of_operation = |operation: &Operation| {
        let (comm, peer) = world.resolve(rank, operation);
        match (operation.direction, &messages.envelopes(world, rank, operation)[..]) {
            (Direction::Send, [only]) => row(Kind::Send, Some(only.comm), Match::Only(only.receiver), only.tag),
            (Direction::Send, _) => row(Kind::Send, comm, peer, operation.tag),
            (Direction::Receive, _) => row(Kind::Receive, comm, peer, operation.tag),
        }
    };
    match wait.need {
        Need::Collective { context, .. } if let comm @ Some(_) = world.comm(rank, context) => {
            vec![row(Kind::Collective, comm, Match::Unknown, Match::Unknown)]
        }
        _ if wait.operations().is_empty() => vec![row(Kind::Unknown, None, Match::Unknown, Match::Unknown)],
        _ => wait.operations().iter().map(of_operation).collect(),
    }
}
