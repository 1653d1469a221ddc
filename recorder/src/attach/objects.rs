//! Finds the windows and files of a running process. Their layouts differ from build to build, so each object is
//! searched for a reference to a known communicator.

use super::mpich::Pool;
use crate::process::{Mapping, Memory};
use nix::unistd::Pid;
use rtrace_spool::CommObject;
use rustc_hash::FxHashSet;
use std::ffi::CStr;

/// The sizes of the parts that are searched: of Open MPI's window or file, and of its component's module.
const OBJECT_BYTES: usize = 320;
const MODULE_BYTES: usize = 2048;
const MPICH_WINDOW_KIND: u32 = 8;
const MPICH_BLOCK: u32 = 1 << 12;
/// ROMIO keeps no list of its files, but each begins with this number.
const ROMIO_COOKIE: u32 = 2_487_376;
/// The job is stopped meanwhile, and this much takes some tens of milliseconds.
const MAX_SEARCHED_BYTES: u64 = 128 << 20;
const PIECE_BYTES: usize = 1 << 20;

fn words(memory: &Memory, object: u64, bytes: usize) -> Vec<u64> {
    memory.bytes_up_to(object, bytes).as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}

/// The first of `words` that points to a text.
fn file_name(memory: &Memory, words: &[u64]) -> Option<String> {
    words.iter().find_map(|&word| {
        let bytes = memory.bytes_up_to(word, libc::PATH_MAX as usize);
        let name = CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy();
        (!name.is_empty() && !name.contains(char::is_control)).then(|| name.into())
    })
}

/// A communicator has the pointer to its group at `group_offset`. The first entry of each list is the null object.
pub fn of_open_mpi(
    memory: &Memory,
    comms: &FxHashSet<u64>,
    group_offset: u64,
    windows: &[u64],
    files: &[u64],
) -> Vec<CommObject> {
    let window = |&handle: &u64| {
        let own = words(memory, handle, OBJECT_BYTES);
        let has_same_group = |comm: &u64| memory.read(*comm, group_offset).is_some_and(|group| own.contains(&group));
        let in_module = |&module: &u64| {
            words(memory, module, MODULE_BYTES).into_iter().filter(|it| comms.contains(it)).find(has_same_group)
        };
        // The module comes last, and the search of an earlier object may run on into its neighbours on the heap.
        Some(CommObject { handle, comm: own.iter().rev().find_map(in_module)?, file: None })
    };
    let file = |&handle: &u64| {
        let own = words(memory, handle, OBJECT_BYTES);
        let at = own.iter().position(|word| comms.contains(word))?;
        Some(CommObject { handle, comm: own[at], file: Some(file_name(memory, &own[at + 1..])?) })
    };
    let [windows, files] = [windows, files].map(|all| all.iter().skip(1).filter(|&&object| object != 0));
    windows.filter_map(window).chain(files.filter_map(file)).collect()
}

/// The addresses in these mappings that are aligned for `number`, and have it.
fn search(memory: &Memory, mappings: impl Iterator<Item = Mapping>, number: u32) -> Vec<u64> {
    let starts = mappings.flat_map(|it| it.range.clone().step_by(PIECE_BYTES).map(move |start| start..it.range.end));
    let in_piece = |rest: std::ops::Range<u64>| {
        let bytes = memory.bytes_up_to(rest.start, PIECE_BYTES.min((rest.end - rest.start) as usize));
        let found =
            memchr::memmem::find_iter(&bytes, &number.to_ne_bytes()).filter(|at| at % 4 == 0).collect::<Vec<_>>();
        found.into_iter().map(move |at| rest.start + at as u64)
    };
    starts.take(MAX_SEARCHED_BYTES as usize / PIECE_BYTES).flat_map(in_piece).collect()
}

/// `comms` has the handles of the communicators that are not predefined.
pub fn of_mpich(pid: Pid, memory: &Memory, library: &Mapping, comms: &FxHashSet<u64>) -> Vec<CommObject> {
    let writable = Mapping::writable(pid);
    let data = writable.iter().filter(|mapping| mapping.inode == library.inode).cloned();
    // A pool has its kind at one of these offsets.
    let starts =
        search(memory, data, MPICH_WINDOW_KIND).into_iter().flat_map(|at| [28, 36, 40].map(|offset| at - offset));
    let handle = |place: u32, nth: u32| place << 30 | MPICH_WINDOW_KIND << 26 | nth;
    let is_windows = |pool: &Pool| pool.kind == MPICH_WINDOW_KIND && pool.object(memory, handle(2, 0)).is_some();
    let pool = starts.filter(|at| at % 8 == 0).filter_map(|at| Pool::read(memory, at)).find(is_windows);
    let mut all = vec![];
    if let Some(pool) = pool {
        let next = |&object: &u64| memory.read(object, 8).filter(|&next| next != 0);
        let free: FxHashSet<u64> = std::iter::successors(Some(pool.first_free), next).take(1 << 20).collect();
        let blocks =
            [handle(2, 0)].into_iter().chain((0..pool.block_count.min(1 << 8)).map(|nth| handle(3, nth * MPICH_BLOCK)));
        let objects =
            blocks.flat_map(|first| (first..first + MPICH_BLOCK).map_while(|it| Some((it, pool.object(memory, it)?))));
        all.extend(objects.filter_map(|(handle, object)| {
            (!free.contains(&object)).then_some(())?;
            let mut handles =
                words(memory, object, OBJECT_BYTES).into_iter().filter_map(|word| memory.read::<u32>(word, 0));
            Some(CommObject {
                handle: handle.into(),
                comm: handles.find(|&it| comms.contains(&it.into()))?.into(),
                file: None,
            })
        }));
    }
    let heap = writable.into_iter().filter(|mapping| mapping.path == *"[heap]" && !comms.is_empty());
    all.extend(search(memory, heap, ROMIO_COOKIE).into_iter().filter_map(|handle| {
        let own = words(memory, handle, OBJECT_BYTES);
        let halves = own.iter().enumerate().flat_map(|(at, word)| [(at, word & 0xffff_ffff), (at, word >> 32)]);
        let (at, comm) = halves.into_iter().find(|(_, half)| comms.contains(half))?;
        // The handle is this pointer, but the probes record only as many bits as MPICH's other handles have.
        Some(CommObject { handle: handle & 0xffff_ffff, comm, file: Some(file_name(memory, &own[at + 1..])?) })
    }));
    all
}
