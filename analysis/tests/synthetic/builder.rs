//! Describes a trace event by event, writes it as an OTF2 archive, and analyses that.
//!
//! ```ignore
//! let report = report([
//!     rank().region("solve", 0..30).send(30..31, to(1)),
//!     rank().recv(10..32, from(0)),
//! ]);
//! ```

use indexmap::IndexSet;
use rtrace_analysis::{Limits, Options, Report, Survey};
use rtrace_otf2::*;
use rtrace_parallel::{World, on_threads};
use serde_json::Value;
use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};
use tempfile::TempDir;

/// The communicator of all ranks, and one that has them in reverse order.
pub const WORLD: CommRef = CommRef(0);
pub const REVERSED: CommRef = CommRef(1);

const ATTRIBUTES: [(&str, Type); 7] = [
    ("CallingContext", Type::CALLING_CONTEXT),
    ("PollTime", Type::UINT64),
    ("Caller", Type::STRING),
    ("MessageKind", Type::STRING),
    ("MessageRole", Type::STRING),
    ("TaskId", Type::UINT64),
    ("LostEvents", Type::UINT64),
];

/// The envelope of a message: by default 8 bytes with tag 0 in `WORLD`.
#[derive(Clone, Copy)]
pub struct Peer {
    rank: u32,
    comm: CommRef,
    tag: u32,
    bytes: u64,
}

pub fn to(rank: u32) -> Peer {
    Peer { rank, comm: WORLD, tag: 0, bytes: 8 }
}

pub use to as from;

impl Peer {
    pub fn comm(self, comm: CommRef) -> Self {
        Self { comm, ..self }
    }

    pub fn tag(self, tag: u32) -> Self {
        Self { tag, ..self }
    }

    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }
}

/// The definitions that the events have used.
#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    regions: IndexSet<(&'static str, RegionRole)>,
    counters: IndexSet<&'static str>,
    sampled: IndexSet<&'static str>,
}

impl Tables {
    fn string(&mut self, text: &str) -> StringRef {
        StringRef(self.strings.insert_full(text.into()).0 as u32)
    }
}

type Record = Box<dyn Fn(&mut Events<'_>, &mut Tables) -> Result>;

/// The events of a thread, which must be added in time order.
#[derive(Default)]
pub struct Thread {
    starts_rank: bool,
    stream: Option<&'static str>,
    records: Vec<Record>,
    open: Vec<(&'static str, RegionRole)>,
}

/// The main thread of the next rank.
pub fn rank() -> Thread {
    Thread { starts_rank: true, ..Thread::default() }
}

/// A further thread of the preceding rank.
pub fn thread() -> Thread {
    Thread::default()
}

/// A stream of a GPU that the preceding rank uses. As with Score-P, it is in a location group of its own.
pub fn stream(name: &'static str) -> Thread {
    Thread { stream: Some(name), ..Thread::default() }
}

fn attribute(name: &str) -> AttributeRef {
    AttributeRef(ATTRIBUTES.iter().position(|(known, _)| *known == name).expect(name) as u32)
}

fn operation(name: &str) -> (CollectiveOp, Root) {
    match name {
        "MPI_Barrier" => (CollectiveOp::BARRIER, Root::NONE),
        "MPI_Allreduce" | "MPI_Iallreduce" => (CollectiveOp::ALLREDUCE, Root::NONE),
        "MPI_Neighbor_alltoall" => (CollectiveOp::ALLTOALL, Root::NONE),
        "MPI_Scan" => (CollectiveOp::SCAN, Root::NONE),
        "MPI_Comm_dup" => (CollectiveOp::CREATE, Root::NONE),
        "MPI_Bcast" => (CollectiveOp::BCAST, Root(0)),
        "MPI_Reduce" => (CollectiveOp::REDUCE, Root(0)),
        _ => panic!("add {name} here"),
    }
}

impl Thread {
    fn add(mut self, record: impl Fn(&mut Events<'_>, &mut Tables) -> Result + 'static) -> Self {
        self.records.push(Box::new(record));
        self
    }

    /// Gives the next event a text attribute.
    pub fn text(self, name: &'static str, value: &'static str) -> Self {
        self.add(move |out, tables| out.text_attribute(attribute(name), tables.string(value)))
    }

    /// Gives the next event a numeric attribute.
    pub fn number(self, name: &'static str, value: u64) -> Self {
        self.add(move |out, _| out.attribute(attribute(name), value))
    }

    pub fn enter_as(mut self, role: RegionRole, name: &'static str, time: u64) -> Self {
        self.open.push((name, role));
        self.add(move |out, tables| out.enter(time, RegionRef(tables.regions.insert_full((name, role)).0 as u32)))
    }

    /// A region whose name starts with `MPI_` is an MPI call, and one that starts with `cu` is CUDA's.
    pub fn enter(self, name: &'static str, time: u64) -> Self {
        self.enter_as(RegionRole::FUNCTION, name, time)
    }

    pub fn leave(mut self, time: u64) -> Self {
        let region = self.open.pop().unwrap();
        self.add(move |out, tables| out.leave(time, RegionRef(tables.regions.insert_full(region).0 as u32)))
    }

    pub fn region(self, name: &'static str, span: Range<u64>) -> Self {
        self.enter(name, span.start).leave(span.end)
    }

    /// The record of a blocking send, inside a call that the test enters itself.
    pub fn sent(self, time: u64, to: Peer) -> Self {
        self.add(move |out, _| out.send(time, to.rank, to.comm, to.tag, to.bytes))
    }

    /// The record of a blocking receive, inside a call that the test enters itself.
    pub fn received(self, time: u64, from: Peer) -> Self {
        self.add(move |out, _| out.recv(time, from.rank, from.comm, from.tag, from.bytes))
    }

    pub fn send(self, span: Range<u64>, to: Peer) -> Self {
        self.enter("MPI_Send", span.start).sent(span.start, to).leave(span.end)
    }

    pub fn recv(self, span: Range<u64>, from: Peer) -> Self {
        self.enter("MPI_Recv", span.start).received(span.end, from).leave(span.end)
    }

    pub fn isend(self, time: u64, to: Peer, request: u64) -> Self {
        let record =
            move |out: &mut Events<'_>, _: &mut _| out.isend(time, to.rank, to.comm, to.tag, to.bytes, request);
        self.enter("MPI_Isend", time).add(record).leave(time)
    }

    pub fn irecv(self, time: u64, request: u64) -> Self {
        self.enter("MPI_Irecv", time).add(move |out, _| out.irecv_request(time, request)).leave(time)
    }

    pub fn wait_for_send(self, span: Range<u64>, request: u64) -> Self {
        self.enter("MPI_Wait", span.start).add(move |out, _| out.isend_complete(span.end, request)).leave(span.end)
    }

    pub fn wait_for_receives(self, span: Range<u64>, requests: &[(u64, Peer)]) -> Self {
        let complete = |thread: Self, &(request, from): &(u64, Peer)| {
            thread.add(move |out, _| out.irecv(span.end, from.rank, from.comm, from.tag, from.bytes, request))
        };
        requests.iter().fold(self.enter("MPI_Waitall", span.start), complete).leave(span.end)
    }

    pub fn cancel(self, time: u64, request: u64) -> Self {
        self.enter("MPI_Wait", time).add(move |out, _| out.request_cancelled(time, request)).leave(time)
    }

    /// A blocking collective in `WORLD`. The root of a broadcast or a reduction is rank 0.
    pub fn collective(self, name: &'static str, span: Range<u64>) -> Self {
        let (operation, root) = operation(name);
        let record = move |out: &mut Events<'_>, _: &mut _| out.collective_end(span.end, operation, WORLD, root, 0, 0);
        self.enter(name, span.start).add(record).leave(span.end)
    }

    /// A non-blocking collective in `WORLD` that is started at `time`, and completed in an `MPI_Wait`.
    pub fn non_blocking(self, name: &'static str, time: u64, wait: Range<u64>) -> Self {
        let (operation, root) = operation(name);
        let started = self.enter(name, time).add(move |out, _| out.collective_request(time, 1)).leave(time);
        let complete =
            move |out: &mut Events<'_>, _: &mut _| out.collective_complete(wait.end, operation, WORLD, root, 0, 0, 1);
        started.enter("MPI_Wait", wait.start).add(complete).leave(wait.end)
    }

    /// An `MPI_Test` that completes a receive.
    pub fn test_receives(self, time: u64, request: u64, from: Peer) -> Self {
        let record =
            move |out: &mut Events<'_>, _: &mut _| out.irecv(time, from.rank, from.comm, from.tag, from.bytes, request);
        self.enter("MPI_Test", time).add(record).leave(time)
    }

    /// A thread's part in a parallel region: it runs `work` until `barrier`, and waits there until `end`.
    pub fn parallel(self, start: u64, barrier: u64, end: u64) -> Self {
        let worked = self.enter_as(RegionRole::PARALLEL, "!$omp parallel", start).region("work", start..barrier);
        worked.enter_as(RegionRole::IMPLICIT_BARRIER, "!$omp implicit barrier", barrier).leave(end).leave(end)
    }

    pub fn enter_task(self, id: u64, name: &'static str, time: u64, predecessors: &[u64]) -> Self {
        let depend =
            |thread: Self, &id: &u64| thread.add(move |out, _| out.number_parameter(time, ParameterRef(0), id));
        predecessors.iter().fold(self.number("TaskId", id).enter_as(RegionRole::TASK, name, time), depend)
    }

    pub fn task(self, id: u64, name: &'static str, span: Range<u64>, predecessors: &[u64]) -> Self {
        self.enter_task(id, name, span.start, predecessors).leave(span.end)
    }

    /// A sample of a sleep in a function that has no callers.
    pub fn blocked(self, function: &'static str, span: Range<u64>) -> Self {
        self.add(move |out, tables| {
            let context = CallingContextRef(tables.sampled.insert_full(function).0 as u32);
            out.context_attribute(attribute("CallingContext"), context)?;
            out.number_parameter(span.end, ParameterRef(1), (span.end - span.start) * 1_000_000)
        })
    }

    pub fn copy_to_device(self, span: Range<u64>, bytes: u64) -> Self {
        self.add(move |out, _| out.rma_get(span.start, WindowRef(0), 0, bytes, 42)).end_copy(span.end)
    }

    pub fn copy_from_device(self, span: Range<u64>, bytes: u64) -> Self {
        self.add(move |out, _| out.rma_put(span.start, WindowRef(0), 0, bytes, 42)).end_copy(span.end)
    }

    fn end_copy(self, time: u64) -> Self {
        self.add(move |out, _| out.rma_complete_blocking(time, WindowRef(0), 42))
    }

    /// Gives the open launch or kernel Score-P's `callsite id`.
    pub fn launch_site(self, time: u64, id: u64) -> Self {
        self.add(move |out, _| out.number_parameter(time, ParameterRef(2), id))
    }

    pub fn iteration(self, span: Range<u64>) -> Self {
        self.enter_as(RegionRole::LOOP, "iteration", span.start).leave(span.end)
    }

    pub fn counter(self, name: &'static str, time: u64, value: f64) -> Self {
        self.add(move |out, tables| {
            let metric = MetricRef(tables.counters.insert_full(name).0 as u32);
            out.metric(time, metric, Type::DOUBLE, [value.to_bits()].into_iter())
        })
    }
}

/// Location `n` is `threads[n]`, and has `events[n]` events.
fn define(out: &mut Definitions<'_>, threads: &[Thread], events: &[u64], mut tables: Tables) -> Result {
    let ranks: Vec<u64> = (0..).zip(threads).filter(|(_, thread)| thread.starts_rank).map(|(id, _)| id).collect();
    let [empty, node, thread, predecessor] = ["", "node", "thread", "Predecessor"].map(|text| tables.string(text));
    let attributes = ATTRIBUTES.map(|(name, kind)| (tables.string(name), kind));
    let processes: Vec<_> = (0..ranks.len()).map(|rank| tables.string(&format!("MPI Rank {rank}"))).collect();
    let regions: Vec<_> = tables.regions.clone().into_iter().map(|(name, role)| (tables.string(name), role)).collect();
    let counters: Vec<_> = tables.counters.clone().into_iter().map(|name| tables.string(name)).collect();
    let describe = |name: &str| [name, if name.starts_with('[') { "runtime" } else { "program" }].map(String::from);
    let sampled: Vec<_> =
        tables.sampled.clone().into_iter().map(|name| describe(name).map(|it| tables.string(&it))).collect();
    let blocked = tables.string(if sampled.is_empty() { "unused" } else { "Sample: blocked" });
    let [site, context] = ["callsite id", "CUDA Context 1"].map(|text| tables.string(text));
    let streams: Vec<_> = threads.iter().map(|thread| thread.stream.map(|name| tables.string(name))).collect();

    out.clock(1000, 0, 0, UNDEFINED_U64)?;
    (0..).zip(&tables.strings).try_for_each(|(id, text)| out.string(StringRef(id), text))?;
    (0..).zip(attributes).try_for_each(|(id, (name, kind))| out.attribute(AttributeRef(id), name, empty, kind))?;
    out.number_parameter(ParameterRef(0), predecessor)?;
    out.number_parameter(ParameterRef(1), blocked)?;
    out.number_parameter(ParameterRef(2), site)?;
    out.node(NodeRef(0), node, empty, NodeRef::NONE)?;
    for (id, name) in (0..).zip(processes) {
        out.process(LocationGroupRef(id), name, NodeRef(0), LocationGroupRef::NONE)?;
    }
    let rank_of = |id: u64| LocationGroupRef(ranks.partition_point(|&first| first <= id) as u32 - 1);
    let contexts = || (ranks.len() as u32..).map(LocationGroupRef);
    for (group, (id, _)) in contexts().zip((0..).zip(&streams).filter(|(_, name)| name.is_some())) {
        out.accelerator(group, context, NodeRef(0), rank_of(id))?;
    }
    let mut contexts = contexts();
    for ((id, &count), stream) in (0..).zip(events).zip(streams) {
        match stream {
            Some(name) => out.stream(LocationRef(id), name, count, contexts.next().unwrap())?,
            None => out.thread(LocationRef(id), thread, count, rank_of(id))?,
        }
    }
    for (id, (name, role)) in (0..).zip(regions) {
        let is_openmp = [RegionRole::PARALLEL, RegionRole::IMPLICIT_BARRIER].contains(&role);
        let paradigm = match &*tables.strings[name.0 as usize] {
            _ if is_openmp => Paradigm::OPEN_MP,
            text if text.starts_with("cu") || text.ends_with(" IDLE") => Paradigm::CUDA,
            _ => Paradigm::USER,
        };
        out.region(RegionRef(id), name, name, empty, role, paradigm, empty, 0)?;
    }
    for (id, [name, owner]) in (0..).zip(sampled) {
        let region = RegionRef(tables.regions.len() as u32 + id);
        out.region(region, name, name, owner, RegionRole::FUNCTION, Paradigm::SAMPLING, empty, 0)?;
        out.calling_context(CallingContextRef(id), region, SourceLineRef::NONE, CallingContextRef::NONE)?;
    }
    for (id, name) in (0..).zip(counters) {
        let member = MetricMemberRef(id);
        out.metric_member(member, name, empty, MetricType::USER, MetricMode::FROM_NOW_ON, Type::DOUBLE, 0, empty)?;
        out.metric(MetricRef(id), &[member], Occurrence::ANY_TIME)?;
    }
    out.group(GroupRef(0), empty, GroupType::LOCATIONS, Paradigm::MPI, &ranks)?;
    let mut members: Vec<u64> = (0..ranks.len() as u64).collect();
    for comm in [WORLD, REVERSED] {
        out.group(GroupRef(comm.0 + 1), empty, GroupType::MEMBERS, Paradigm::MPI, &members)?;
        out.comm(comm, empty, GroupRef(comm.0 + 1), CommRef::NONE, CommFlags::NONE)?;
        members.reverse();
    }
    Ok(())
}

/// libotf2 reports errors for the whole process, so one test's reader could fail another test's writer.
static LIBRARY: Mutex<()> = Mutex::new(());

pub struct Written(pub TempDir);

impl Written {
    pub fn with_options<T>(&self, options: Options<'_>, work: impl FnOnce(&Survey<'_>) -> T) -> T {
        let _library = options.world.is_root().then(|| LIBRARY.lock().unwrap_or_else(PoisonError::into_inner));
        options.world.broadcast(|| ()).unwrap();
        work(&Survey::of(self.0.path(), options).unwrap())
    }

    pub fn with<T>(&self, work: impl FnOnce(&Survey<'_>) -> T) -> T {
        self.with_options(Options::new(&World::alone()), work)
    }

    pub fn report_with(&self, processes: usize, limits: Limits) -> Report {
        let report =
            |world: &World| self.with_options(Options { limits, ..Options::new(world) }, |it| it.report().unwrap());
        on_threads(processes, report).swap_remove(0).unwrap()
    }
}

pub fn write(threads: impl AsRef<[Thread]>) -> Written {
    let threads = threads.as_ref();
    let _library = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir().unwrap();
    let mut archive = Archive::create(folder.path(), "a test", threads.len()).unwrap();
    let (mut tables, mut events) = (Tables::default(), vec![]);
    for (id, thread) in (0..).zip(threads) {
        let mut out = archive.events(LocationRef(id), &[], 0.0).unwrap();
        thread.records.iter().try_for_each(|record| record(&mut out, &mut tables)).unwrap();
        events.push(out.close().unwrap());
    }
    define(&mut archive.definitions().unwrap(), threads, &events, tables).unwrap();
    archive.close().unwrap();
    Written(folder)
}

/// Also checks that the report is the same with a window for every other event, divided among three processes.
pub fn report(threads: impl AsRef<[Thread]>) -> Report {
    let written = write(threads);
    let report = written.with(|survey| survey.report().unwrap().unwrap());
    let limits = Limits { window_events: 2, window_events_per_location: 0, look_ahead_events: 4, ..Limits::default() };
    assert_alike(
        &serde_json::to_value(&report).unwrap(),
        &serde_json::to_value(written.report_with(3, limits)).unwrap(),
        "",
    );
    report
}

/// Numbers may differ by their rounding. A place is where a cost was largest at one time, which depends on the windows.
pub fn assert_alike(one: &Value, other: &Value, path: &str) {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            assert!(one.keys().eq(other.keys()), "{path}");
            let compared = one.iter().filter(|(key, _)| *key != "place");
            compared.for_each(|(key, value)| assert_alike(value, &other[key], &format!("{path}.{key}")));
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.iter().zip(other).enumerate().for_each(|(nth, it)| assert_alike(it.0, it.1, &format!("{path}[{nth}]")));
        }
        _ if let Some((one, other)) = one.as_f64().zip(other.as_f64()) => {
            assert!((one - other).abs() < 1e-7, "{path}: {one} and {other}");
        }
        _ => assert_eq!(one, other, "{path}"),
    }
}

/// Converts one of the report's times to milliseconds, without the rounding error of its arithmetic.
pub fn ms(seconds: f64) -> f64 {
    (seconds * 1e9).round() / 1e6
}

/// Converts a share to a percentage with one decimal.
pub fn percent(share: f64) -> f64 {
    (share * 1e3).round() / 10.0
}
