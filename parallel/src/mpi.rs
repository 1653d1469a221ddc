//! The few MPI calls that rtrace makes, in a library that is loaded at run time.

#![allow(unsafe_code, reason = "calls into a library of C")]

use crate::world::{Transport, World};
use anyhow::{Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::{
    ffi::{OsStr, c_int, c_void},
    mem::ManuallyDrop,
    ptr::null_mut,
    time::Duration,
};

/// A pointer or an `int`, depending on the library. Both are passed in the same way.
type Handle = usize;
type Counts = *const c_int;
type AllToAll =
    unsafe extern "C" fn(*const u8, Counts, Counts, Handle, *mut u8, Counts, Counts, Handle, Handle) -> c_int;

/// The level at which one thread makes all MPI calls.
const FUNNELED: c_int = 1;
/// `MPI_COMM_WORLD` and `MPI_BYTE` in MPICH and its derivatives. In Open MPI they are the addresses of variables.
const MPICH: (Handle, Handle) = (0x4400_0000, 0x4c00_010d);
/// MPI's counts and offsets are `int`s, so more than this is sent in several calls.
const MAX_CALL_BYTES: usize = 1 << 30;
const PAUSE_BEFORE_END: Duration = Duration::from_millis(300);

pub struct Mpi {
    /// It is never unloaded, since its threads and exit handlers may outlive `MPI_Finalize`.
    library: ManuallyDrop<Library>,
    world: Handle,
    byte: Handle,
    all_to_all: AllToAll,
}

impl Mpi {
    pub fn load(name: &OsStr) -> Result<Self> {
        // SAFETY: loading an MPI library has no precondition, and the types are those of the standard. Open MPI's
        // components need its symbols to be global.
        unsafe {
            let library = ManuallyDrop::new(Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)?);
            let address = |name: &[u8]| library.get::<*mut c_void>(name).ok().map(|symbol| symbol.into_raw().addr());
            let (world, byte) = address(b"ompi_mpi_comm_world").zip(address(b"ompi_mpi_byte")).unwrap_or(MPICH);
            let all_to_all = *library.get(b"MPI_Alltoallv")?;
            Ok(Self { library, world, byte, all_to_all })
        }
    }

    /// Initialises MPI, which ends the process if it fails. Dropping the world finalises it.
    pub fn start(self) -> Result<World> {
        type Init = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, *mut c_int) -> c_int;
        type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        let (mut provided, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the types are those of the standard, which allows null in place of the program's arguments.
        unsafe {
            check(self.library.get::<Init>(b"MPI_Init_thread")?(null_mut(), null_mut(), FUNNELED, &raw mut provided))?;
            check(self.library.get::<Query>(b"MPI_Comm_rank")?(self.world, &raw mut rank))?;
            check(self.library.get::<Query>(b"MPI_Comm_size")?(self.world, &raw mut size))?;
        }
        Ok(World { rank: rank as usize, size: size as usize, transport: Some(Box::new(Started(self, size as usize))) })
    }

    /// Sends `parts[n]` to process `n`, and receives `lengths[n]` bytes from it.
    fn all_to_all(&self, parts: &[&[u8]], lengths: &[usize]) -> Result<Vec<u8>> {
        let layout = |lengths: &mut dyn Iterator<Item = usize>| -> (Vec<c_int>, Vec<c_int>) {
            let place =
                |end: &mut c_int, length| Some((length as c_int, std::mem::replace(end, *end + length as c_int)));
            lengths.scan(0, place).unzip()
        };
        let (sent, mut received) = (parts.concat(), vec![0; lengths.iter().sum()]);
        let (to, from) = (layout(&mut parts.iter().map(|part| part.len())), layout(&mut lengths.iter().copied()));
        // Empty buffers must differ in their addresses too, and neither may look like `MPI_IN_PLACE`.
        let sent = if sent.is_empty() { vec![0] } else { sent };
        received.reserve(1);
        let Self { world, byte, all_to_all, .. } = *self;
        let (source, target) = (sent.as_ptr(), received.as_mut_ptr());
        // SAFETY: each list has an entry for each process, and the buffers are as long as the counts add up to.
        check(unsafe {
            all_to_all(
                source,
                to.0.as_ptr(),
                to.1.as_ptr(),
                byte,
                target,
                from.0.as_ptr(),
                from.1.as_ptr(),
                byte,
                world,
            )
        })?;
        Ok(received)
    }
}

fn check(code: c_int) -> Result<()> {
    ensure!(code == 0, "an MPI call has failed with code {code}");
    Ok(())
}

/// It has the number of processes.
struct Started(Mpi, usize);

impl Transport for Started {
    fn exchange(&self, parts: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        // Each process learns the length of its part, and the longest of all parts, which decides the number of calls.
        let longest = parts.iter().map(Vec::len).max().unwrap_or(0);
        let headers: Vec<_> = parts.iter().map(|part| [part.len(), longest].map(usize::to_le_bytes)).collect();
        let headers: Vec<_> = headers.iter().map(|header| header.as_flattened()).collect();
        let headers = self.0.all_to_all(&headers, &vec![2 * size_of::<usize>(); parts.len()])?;
        let numbers = headers.as_chunks().0.iter().map(|&bytes| usize::from_le_bytes(bytes));
        let (lengths, longest): (Vec<_>, _) = (numbers.clone().step_by(2).collect(), numbers.max().unwrap_or(0));
        let (step, mut all) = (MAX_CALL_BYTES / parts.len(), vec![vec![]; parts.len()]);
        for start in (0..longest).step_by(step) {
            let piece = |length: usize| start.min(length)..(start + step).min(length);
            let sent: Vec<_> = parts.iter().map(|part| &part[piece(part.len())]).collect();
            let lengths: Vec<_> = lengths.iter().map(|&length| piece(length).len()).collect();
            let mut received = &self.0.all_to_all(&sent, &lengths)?[..];
            for (part, length) in all.iter_mut().zip(lengths) {
                part.extend_from_slice(received.split_off(..length).unwrap_or_default());
            }
        }
        Ok(all)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        // After a panic the others are in another call. Leaving without `MPI_Finalize` makes the launcher end them.
        if !std::thread::panicking() {
            // MPICH 4.0 on UCX's TCP hangs if a process is in another MPI call while one begins to finalise. So all meet,
            // and give each other time to leave that call.
            _ = self.exchange(vec![vec![]; self.1]);
            std::thread::sleep(if self.0.world == MPICH.0 { PAUSE_BEFORE_END } else { Duration::ZERO });
            // SAFETY: MPI is initialised, and no call follows this one.
            _ = unsafe { self.0.library.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize").map(|call| call()) };
        }
    }
}
