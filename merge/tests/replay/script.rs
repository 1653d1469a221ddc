//! Writes a spool by hand, as the probes would for a job of MPICH. Each record is a tick later than the one before.

use rtrace_merge::{Options, Summary, merge};
use rtrace_probes::{
    Record,
    abi::Abi,
    layout::{Checked, Comm, Creation, Exit, Header, Kind, Leave, Lost, Origin, Request, World},
};
use rtrace_spool::{Metadata, Stream, ThreadId, Writer};
use rtrace_tests::Archive;
use std::{collections::HashMap, fs::File, path::PathBuf};
use tempfile::TempDir;
use zerocopy::{FromZeros, Immutable, IntoBytes};

pub const WORLD: i64 = 0x4400_0000;
pub const ANY_SOURCE: i64 = -2;
const CALLS: [&str; 10] =
    ["Init", "Send", "Recv", "Isend", "Irecv", "Wait", "Barrier", "Comm_split_type", "Cancel", "Request_free"];

pub struct Script {
    folder: TempDir,
    spool: Writer,
    time: u64,
    /// The length of each thread's stream.
    written: HashMap<u32, u64>,
    /// The thread that the next records belong to.
    process: u32,
}

fn comm(handle: i64, rank: i32, size: i32) -> Comm {
    Comm { handle: handle as u64, rank, size, remote_size: size, ..Comm::new_zeroed() }
}

impl Script {
    /// Starts a job in which the first `traced` ranks of a world of `size` have called `MPI_Init`.
    pub fn new(traced: u32, size: i32) -> Self {
        let folder = TempDir::new().unwrap();
        let mut spool = Writer::new(File::create(folder.path().join("spool")).unwrap()).unwrap();
        spool.write_metadata(&Metadata::Started { host: "host".into(), time: 0, date: 0 }).unwrap();
        spool
            .write_metadata(&Metadata::Calls {
                first: 0,
                calls: CALLS.map(|name| (format!("MPI_{name}"), Some(Abi::Mpich))).into(),
            })
            .unwrap();
        let mut script = Self { folder, spool, time: 0, written: HashMap::new(), process: 0 };
        for rank in 0..traced {
            let world = World {
                world: comm(WORLD, rank as i32, size),
                self_handle: 1,
                checked: Checked::COMMS | Checked::TYPES,
            };
            script.rank(rank).creation(100 + rank).enter("Init", &[]).record(Kind::WORLD, 0, &world).leave();
        }
        script
    }

    pub fn rank(&mut self, rank: u32) -> &mut Self {
        self.process = rank + 1;
        self
    }

    fn record(&mut self, kind: Kind::Type, detail: u16, body: &(impl IntoBytes + Immutable + ?Sized)) -> &mut Self {
        self.time += 1;
        let mut bytes = vec![];
        Record::encode(Header { time: self.time, thread: self.process, detail, kind, words: 0 }, body, &mut bytes);
        let stream = if kind < Kind::ENTER { Stream::Tree } else { Stream::Calls(ThreadId(self.process)) };
        self.spool.append(stream, &bytes).unwrap();
        if stream != Stream::Tree {
            *self.written.entry(self.process).or_default() += bytes.len() as u64;
        }
        self
    }

    /// Lets the time pass until `time`.
    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    pub fn write_metadata(&mut self, metadata: &Metadata) -> &mut Self {
        self.spool.write_metadata(metadata).unwrap();
        self
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("spool")
    }

    pub fn creation(&mut self, pid: u32) -> &mut Self {
        self.record(Kind::CREATION, 0, &Creation { process: self.process, pid, tid: pid, ..Creation::new_zeroed() })
    }

    /// Gives the current rank a thread buffer, as `--fast` does.
    pub fn thread_buffer(&mut self) -> &mut Self {
        let pid = 99 + self.process;
        self.spool
            .write_metadata(&Metadata::ThreadBuffer { id: 2000 + self.process, pid, tid: pid, time: self.time })
            .unwrap();
        self
    }

    /// Starts a second thread of the current process, and makes it the current thread.
    pub fn thread(&mut self) -> &mut Self {
        let creation = Creation { parent: self.process, process: self.process, ..Creation::new_zeroed() };
        self.process += 1000;
        self.record(Kind::CREATION, 0, &creation)
    }

    pub fn exit(&mut self, code: u32) -> &mut Self {
        self.record(Kind::EXIT, 0, &Exit { status: code << 8, last: 1, ..Exit::new_zeroed() })
    }

    /// Ends the process while the ring is still full, as it has been since the last record.
    pub fn exit_losing(&mut self, events: u64) -> &mut Self {
        let mut exit = Exit { last: 1, ..Exit::new_zeroed() };
        (exit.tally.lost, exit.tally.written_bytes) = (Lost { since: self.time, events }, self.written[&self.process]);
        self.record(Kind::EXIT, 0, &exit)
    }

    pub fn fail(&mut self) -> &mut Self {
        self.record(Kind::LEAVE, 0, &Leave { result: 14, ..Leave::new_zeroed() })
    }

    pub fn enter(&mut self, name: &str, arguments: &[i64]) -> &mut Self {
        self.record(Kind::ENTER, CALLS.iter().position(|&call| call == name).unwrap() as u16, arguments)
    }

    pub fn leave(&mut self) -> &mut Self {
        self.record(Kind::LEAVE, 0, &Leave::new_zeroed())
    }

    pub fn lose(&mut self, events: u64) -> &mut Self {
        self.time += 1;
        self.record(Kind::LOST, 0, &Lost { since: self.time, events })
    }

    pub fn send(&mut self, to: i64, tag: i64, bytes: i64) -> &mut Self {
        self.enter("Send", &[0, bytes, 1, to, tag, WORLD]).leave()
    }

    /// A receive whose status is ignored.
    pub fn recv(&mut self, from: i64, tag: i64) -> &mut Self {
        self.enter("Recv", &[0, 999, 1, from, tag, WORLD]).leave()
    }

    /// A wildcard receive, with the source, tag and length that the probe read from the library.
    pub fn recv_any(&mut self, tag: i64, hint: [u32; 3]) -> &mut Self {
        self.enter("Recv", &[0, 999, 1, ANY_SOURCE, tag, WORLD]).leave_with_hint(hint)
    }

    pub fn leave_with_hint(&mut self, [source, found_tag, bytes]: [u32; 3]) -> &mut Self {
        let mut request = Request { origin: Origin::LIBRARY, ..Request::new_zeroed() };
        request.status.copy_from_slice([bytes, 0, source, found_tag, 0, 0, 0, 0].as_bytes());
        self.record(Kind::REQUEST, 0, &request).leave()
    }

    /// An Isend or Irecv of 8 bytes with tag 0, whose handle goes to the variable at `slot`.
    pub fn begin(&mut self, name: &str, peer: i64, slot: i64, handle: u64) -> &mut Self {
        self.enter(name, &[0, 8, 1, peer, 0, WORLD, slot]).record(Kind::DATA, 6, &handle).leave()
    }

    pub fn wait(&mut self, slot: u64, handle: u64) -> &mut Self {
        self.on_request("Wait", slot, handle)
    }

    pub fn on_request(&mut self, name: &str, slot: u64, handle: u64) -> &mut Self {
        self.enter(name, &[]).record(Kind::REQUEST, 0, &Request { slot, handle, ..Request::new_zeroed() }).leave()
    }

    pub fn barrier(&mut self, comm: i64) -> &mut Self {
        self.enter("Barrier", &[comm]).leave()
    }

    pub fn split_type(&mut self, handle: i64, rank: i32, size: i32) -> &mut Self {
        self.enter("Comm_split_type", &[WORLD]).record(Kind::COMM, 0, &comm(handle, rank, size)).leave()
    }

    pub fn write_archive(&mut self) -> anyhow::Result<Summary> {
        self.spool.write_metadata(&Metadata::Stopped { time: self.time + 1 }).unwrap();
        merge(&[self.path()], self.folder.path(), Options { all_processes: true, ..Options::default() }, &|_| ())
    }

    pub fn merge(&mut self) -> (Summary, Archive) {
        let (summary, folder) = (self.write_archive().unwrap(), self.folder.path());
        (summary, Archive::read(&folder.join("traces.otf2")))
    }
}
