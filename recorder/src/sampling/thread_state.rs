//! Reads from `/proc` whether a thread is blocked, where, and how long it has run. The thread does not notice.

use crate::{
    arch::{INSTRUCTION_POINTER, POLLING_CALLS, STACK_POINTER},
    limits,
    process::Memory,
};
use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};
use rtrace_binary::elf::KnownRegisters;
use rtrace_probes::layout::{Activity, AwaitedMutex};
use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::PathBuf,
};

pub enum State {
    /// On a processor, or waiting for one.
    Runnable,
    /// `None` if the recorder may not read the thread's registers.
    Blocked(Option<Blocked>),
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Blocked {
    /// Negative outside a system call, as in a page fault.
    pub call: i64,
    pub arguments: [u64; 4],
    stack_pointer: u64,
    instruction_pointer: u64,
}

impl Blocked {
    pub fn registers(&self) -> KnownRegisters {
        let mut registers = [None; _];
        (registers[STACK_POINTER], registers[INSTRUCTION_POINTER]) =
            (Some(self.stack_pointer), Some(self.instruction_pointer));
        registers
    }

    /// The C library sleeps on a contended mutex with the value 2. It does so for other reasons too, but only a pthread
    /// mutex has the id of a thread in its third word.
    pub fn mutex(&self, memory: &Memory) -> Option<AwaitedMutex> {
        const HOLDER_OFFSET: u64 = 8;
        let [address, command, value, _] = self.arguments;
        if self.call != libc::SYS_futex
            || command as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_WAIT
            || value as u32 != 2
        {
            return None;
        }
        let holder = memory.bytes(address.wrapping_add(HOLDER_OFFSET), size_of::<u32>())?;
        Some(AwaitedMutex { address, holder: u32::from_ne_bytes(*holder.first_chunk()?), reserved: 0 })
    }
}

/// The scheduler's totals for a thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub running: u64,
    pub runnable: u64,
    /// How often the thread has got a processor.
    pub runs: u64,
}

/// Where descriptors are scarce, a file is opened for each read.
enum ProcFile {
    Open(File),
    Closed(PathBuf),
}

pub struct ThreadFiles {
    folder: PathBuf,
    tid: u32,
    /// `None` if Yama or another security module forbids it.
    syscall: Option<ProcFile>,
    /// `None` if the kernel keeps no such statistics.
    schedstat: Option<ProcFile>,
}

impl ThreadFiles {
    pub fn open(pid: Pid, tid: u32) -> io::Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}/task/{tid}"));
        let open = |name| match File::open(folder.join(name)) {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => Ok(None),
            opened => opened.map(|file| {
                Some(limits::cached_descriptor(file).map_or(ProcFile::Closed(folder.join(name)), ProcFile::Open))
            }),
        };
        Ok(Self { syscall: open("syscall")?, schedstat: open("schedstat")?, folder, tid })
    }

    pub fn state(&mut self) -> State {
        let mut bytes = [0; 200];
        match self.syscall.as_ref().map(|file| read(file, &mut bytes)) {
            Some(Ok(text)) => parse_syscall(text).unwrap_or(State::Runnable),
            Some(Err(error)) if error.raw_os_error() == Some(libc::ESRCH) => State::Ended,
            _ => {
                self.syscall = None;
                self.state_from_stat()
            }
        }
    }

    /// The letter that `ps` shows.
    pub fn letter(&self) -> Option<u8> {
        let stat = fs::read(self.folder.join("stat")).ok()?;
        stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied()
    }

    /// Only the places where rtrace stops threads are checked, since that takes another file.
    pub fn is_stopped_by_tracer(&self, blocked: &Blocked) -> bool {
        use libc::*;
        let is_candidate = [-1, SYS_mmap, SYS_munmap, SYS_clone, SYS_clone3, SYS_execve].contains(&blocked.call);
        is_candidate && self.letter() == Some(b't')
    }

    fn state_from_stat(&self) -> State {
        match self.letter() {
            Some(b'R') => State::Runnable,
            None | Some(b'Z' | b'X') => State::Ended,
            Some(_) => State::Blocked(None),
        }
    }

    pub fn counts(&self) -> Option<Counts> {
        let mut bytes = [0; 80];
        let mut numbers = read(self.schedstat.as_ref()?, &mut bytes).ok()?.split_whitespace().map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Counts { running: next()?, runnable: next()?, runs: next().filter(|&runs| runs > 0)? })
    }

    /// For a call whose first argument is a descriptor: its path, or a name such as `pipe:[17]`.
    pub fn file_of(&self, blocked: &Blocked) -> Option<PathBuf> {
        fs::read_link(self.folder.join(format!("fd/{}", blocked.arguments[0] as i32))).ok()
    }

    /// Whether the thread waits for another thread or process.
    pub fn activity(&self, blocked: &Blocked) -> Activity::Type {
        use libc::*;
        let is_channel = || {
            let target = self.file_of(blocked).unwrap_or_default().into_os_string();
            [b"pipe:".as_slice(), b"socket:"].iter().any(|kind| target.as_encoded_bytes().starts_with(kind))
        };
        let is_waiting = match blocked.call {
            #[allow(non_upper_case_globals, reason = "the names are libc's")]
            SYS_read | SYS_readv | SYS_write | SYS_writev => is_channel(),
            call if [SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_accept, SYS_accept4].contains(&call) => {
                true
            }
            call if [SYS_futex, SYS_wait4, SYS_waitid, SYS_rt_sigtimedwait, SYS_rt_sigsuspend].contains(&call) => true,
            // Without descriptors, such a call is a sleep.
            call => POLLING_CALLS
                .iter()
                .any(|&(known, count)| known == call && count.is_none_or(|at| blocked.arguments[at] as u32 > 0)),
        };
        if is_waiting { Activity::WAITING } else { Activity::BLOCKED }
    }

    pub fn affinity(&self) -> Option<CpuSet> {
        sched_getaffinity(Pid::from_raw(self.tid.cast_signed())).ok()
    }

    /// The thread's id in its own PID namespace.
    pub fn own_id(&self) -> u32 {
        let status = fs::read(self.folder.join("status")).unwrap_or_default();
        let ids = String::from_utf8_lossy(&status);
        let last = ids.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().last()?.parse().ok());
        last.unwrap_or(self.tid)
    }
}

fn read<'a>(file: &ProcFile, bytes: &'a mut [u8]) -> io::Result<&'a str> {
    let length = match file {
        ProcFile::Open(file) => file.read_at(bytes, 0),
        ProcFile::Closed(path) => File::open(path)?.read_at(bytes, 0),
    }?;
    str::from_utf8(&bytes[..length]).map_err(io::Error::other)
}

/// The text is "running", or the call's number, its arguments if it is a call, and the stack and instruction pointers.
fn parse_syscall(text: &str) -> Option<State> {
    let (call, rest) = text.split_once(' ')?;
    let mut words = rest.split_whitespace().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (instruction_pointer, stack_pointer) = (words.next_back()??, words.next_back()??);
    let arguments = [(); 4].map(|()| words.next().flatten().unwrap_or(0));
    let blocked = Blocked { call: call.parse().ok()?, arguments, stack_pointer, instruction_pointer };
    // A zombie has no stack.
    Some(if stack_pointer == 0 { State::Ended } else { State::Blocked(Some(blocked)) })
}

/// Such as `0-3,8`.
pub fn list_of(processors: &CpuSet) -> String {
    let all: Vec<_> = (0..CpuSet::count()).filter(|&number| processors.is_set(number) == Ok(true)).collect();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    all.chunk_by(|one, next| one + 1 == *next).map(range).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_state_is_read_inside_and_outside_a_call() {
        let place = |text| match parse_syscall(text) {
            Some(State::Blocked(Some(blocked))) => Some((blocked.call, blocked.arguments, blocked.stack_pointer)),
            _ => None,
        };
        assert_eq!(place("0 0x3 0x7f00 0x1 0x0 0x0 0x0 0x7ffc10 0x401000\n"), Some((0, [3, 0x7f00, 1, 0], 0x7f_fc10)));
        assert_eq!(place("-1 0x7ffc10 0x401000\n"), Some((-1, [0; 4], 0x7f_fc10)));
        assert!(matches!(parse_syscall("-1 0x0 0x0\n"), Some(State::Ended)));
        assert!(parse_syscall("running\n").is_none());
    }

    #[test]
    fn processors_are_listed_in_ranges() {
        let mut set = CpuSet::new();
        [0, 1, 2, 5, 8, 9].into_iter().for_each(|number| set.set(number).unwrap());
        assert_eq!(list_of(&set), "0-2,5,8-9");
    }
}
