//! Generates the spools of a job on many hosts: a ring exchange in alternating directions, with occasional barriers.
//! All ranks end at the same true time.

use rtrace_probes::{
    Record,
    abi::Abi,
    layout::{Checked, Comm, Creation, Exit, Header, Kind, Leave, World},
};
use rtrace_spool::{Metadata, Stream, ThreadId, Writer};
use std::{
    fs::File,
    path::{Path, PathBuf},
};
use zerocopy::{FromZeros, Immutable, IntoBytes};

const WORLD: i64 = 0x4400_0000;
/// The least time that a message or a barrier takes, in nanoseconds.
pub const LATENCY: u64 = 5000;
const BARRIER_STEPS: u64 = 10;

pub struct Cluster {
    pub hosts: u64,
    pub ranks_a_host: u64,
    pub steps: u64,
    /// The length of a step, in nanoseconds.
    pub period: u64,
    pub has_barriers: bool,
    /// The error of both clocks of a host, given the host and the true time.
    pub error: fn(u64, f64) -> f64,
}

/// A clock error of up to 5 s in offset and 100 ppm in rate, in either direction.
pub fn skewed(host: u64, time: f64) -> f64 {
    [0.0, 5e9, -5e9, 1e9][host as usize % 4] + [0.0, 1e-4, -1e-4][host as usize % 3] * time
}

fn jitter(rank: u64, step: u64, most: u64) -> u64 {
    let mixed = (rank << 32 | step).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % most
}

fn record(
    thread: u32,
    time: u64,
    kind: Kind::Type,
    detail: u16,
    body: &(impl IntoBytes + Immutable + ?Sized),
) -> Vec<u8> {
    let mut bytes = vec![];
    Record::encode(Header { time, thread, detail, kind, words: 0 }, body, &mut bytes);
    bytes
}

/// The host's monotonic clock at the true time 0, apart from its error.
fn booted(host: u64) -> u64 {
    (host + 1) * 86_400_000_000_000
}

impl Cluster {
    /// The host's monotonic clock at a true time.
    pub fn local(&self, host: u64, time: u64) -> u64 {
        (booted(host) + time).wrapping_add_signed((self.error)(host, time as f64) as i64)
    }

    pub fn write(&self, folder: &Path) -> Vec<PathBuf> {
        (0..self.hosts).map(|host| self.write_host(host, folder.join(format!("host{host:03}.spool")))).collect()
    }

    fn write_host(&self, host: u64, path: PathBuf) -> PathBuf {
        let (mut spool, size, end) = (
            Writer::new(File::create(&path).unwrap()).unwrap(),
            self.hosts * self.ranks_a_host,
            (self.steps + 2) * self.period,
        );
        let local = |time: u64| self.local(host, time);
        let date = |time: u64| local(time) + 1_800_000_000_000_000_000 - booted(host);
        let hosts: Vec<_> = (0..self.hosts).map(|host| format!("host{host:03}")).collect();
        let calls = ["Init", "Send", "Recv", "Barrier"].map(|name| (format!("MPI_{name}"), Some(Abi::Mpich))).into();
        spool.write_metadata(&Metadata::Job { id: "1".into(), host: hosts[host as usize].clone(), hosts }).unwrap();
        spool.write_metadata(&Metadata::Started { host: "ignored".into(), time: local(0), date: date(0) }).unwrap();
        spool.write_metadata(&Metadata::Calls { first: 0, calls }).unwrap();
        for (thread, rank) in (1..).zip((host * self.ranks_a_host..).take(self.ranks_a_host as usize)) {
            let creation = Creation { process: thread, pid: thread, tid: thread, ..Creation::new_zeroed() };
            spool.append(Stream::Tree, &record(thread, local(1), Kind::CREATION, 0, &creation)).unwrap();
            let call = |id, arguments: &[i64], output: &[u8], [enter, leave]: [u64; 2]| {
                let left = record(thread, local(leave), Kind::LEAVE, 0, &Leave::new_zeroed());
                [&record(thread, local(enter), Kind::ENTER, id, arguments), output, &left].concat()
            };
            let world = Comm {
                handle: WORLD as u64,
                rank: rank as i32,
                size: size as i32,
                remote_size: size as i32,
                ..Comm::new_zeroed()
            };
            let world = World { world, self_handle: 1, checked: Checked::COMMS | Checked::TYPES };
            let mut calls = vec![call(0, &[], &record(thread, local(20), Kind::WORLD, 0, &world), [10, 20])];
            for step in 1..=self.steps {
                let stride = if step % 2 == 0 { self.ranks_a_host } else { size - self.ranks_a_host };
                let (to, from, sent) = ((rank + stride) % size, (rank + size - stride) % size, |rank| {
                    step * self.period + jitter(rank, step, 2 * LATENCY)
                });
                let arrived = (sent(from) + LATENCY + jitter(step, rank, LATENCY)).max(sent(rank) + 300);
                calls.push(call(1, &[0, 8, 1, to as i64, 0, WORLD], &[], [sent(rank), sent(rank) + 100]));
                calls.push(call(2, &[0, 8, 1, from as i64, 0, WORLD], &[], [sent(rank) + 200, arrived]));
                if self.has_barriers && step % BARRIER_STEPS == 0 {
                    let together = step * self.period + self.period / 2;
                    calls.push(call(3, &[WORLD], &[], [together, together + LATENCY + jitter(rank, step, LATENCY)]));
                }
            }
            calls.chunks(1000).for_each(|some| spool.append(Stream::Calls(ThreadId(thread)), &some.concat()).unwrap());
            spool
                .append(
                    Stream::Tree,
                    &record(thread, local(end), Kind::EXIT, 0, &Exit { last: 1, ..Exit::new_zeroed() }),
                )
                .unwrap();
        }
        spool.write_metadata(&Metadata::Date { time: local(end), date: date(end) }).unwrap();
        spool.write_metadata(&Metadata::Stopped { time: local(end) }).unwrap();
        path
    }
}
