//! Reads the communicators of a running process. Each layout is first checked on `MPI_COMM_WORLD` and `MPI_COMM_SELF`.

use super::{mpich::Pool, objects};
use crate::{
    mpi::layouts::{self, Symbols},
    process::{Mapping, Memory},
};
use nix::unistd::Pid;
use rtrace_binary::elf::Image;
use rtrace_probes::{
    abi::{Abi, Predefined},
    layout::{Address, Addressing, Field, Library},
};
use rtrace_spool::{Comm, CommObject, Intercomm, World};
use std::ffi::CStr;

/// More than any library allows, so a larger count means that the layout is wrong.
const MAX_COMMS: u32 = 1 << 24;
const MPICH_WORLD: u32 = 0x4400_0000;
const MPICH_DIRECT: u32 = 0x8400_0000;
const MPICH_INDIRECT: u32 = 0xc400_0000;
const MPICH_BLOCK: u32 = 1 << 12;
/// The context id of `MPI_COMM_SELF`. That of `MPI_COMM_WORLD` is 0.
const MPICH_SELF_CONTEXT: u16 = 0x10;

/// The layout of an MPI library.
pub struct Mpi {
    /// `None` for a library that rtrace does not know.
    pub abi: Option<Abi>,
    library: Library,
    /// Open MPI's list of its communicators.
    table: Address,
    /// Its lists of windows and of files.
    object_tables: [Address; 2],
    /// Open MPI's free lists of send and receive requests.
    request_lists: [Address; 2],
}

struct Reader<'a> {
    memory: &'a Memory,
    library: &'a Library,
    name: Option<Name>,
}

/// The offset of the name in a communicator object.
#[derive(Clone, Copy)]
enum Name {
    At(u64),
    /// The offset of a pointer to the name, as in Open MPI 5.
    Behind(u64),
}

impl Name {
    fn read(self, memory: &Memory, object: u64) -> Option<String> {
        let bytes: [u8; 64] = match self {
            Self::At(offset) => memory.read(object, offset)?,
            Self::Behind(offset) => memory.read(memory.read(object, offset)?, 0)?,
        };
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
    }
}

impl Mpi {
    pub fn of(image: &Image<'_>) -> Option<Self> {
        image.definitions().find(|symbol| symbol.name == "PMPI_Init")?;
        let symbols: Symbols<'_> = image.definitions().map(|symbol| (symbol.name, symbol.address)).collect();
        let abi = layouts::recognise(image, &symbols);
        let library = abi.map_or_else(zerocopy::FromZeros::new_zeroed, |abi| layouts::describe(image, &symbols, abi));
        let address = |name| layouts::address_of(image, &symbols, Predefined::AddressOf(name));
        let request_lists = ["mca_pml_base_send_requests", "mca_pml_base_recv_requests"].map(address);
        let object_tables = ["ompi_mpi_windows", "ompi_file_f_to_c_table"].map(address);
        Some(Self { abi, library, table: address("ompi_mpi_communicators"), object_tables, request_lists })
    }

    pub fn request_lists(&self, memory: &Memory, bias: u64) -> Vec<u64> {
        self.request_lists.iter().filter_map(|&list| resolve(memory, bias, list)).collect()
    }

    /// MPICH's pools of objects.
    pub fn pools(&self, memory: &Memory, bias: u64) -> impl Iterator<Item = Pool> {
        candidates(&self.library, bias).filter_map(|at| Pool::read(memory, at))
    }

    /// The process's communicators. `None` if the layout is unknown, or `MPI_Init` has not run yet.
    pub fn world(&self, memory: &Memory, bias: u64) -> Option<World> {
        let mut reader = Reader { memory, library: &self.library, name: None };
        match self.abi? {
            Abi::OpenMpi => reader.open_mpi(bias, self.table),
            abi => reader.mpich(bias, abi == Abi::Standard),
        }
    }

    /// The process's windows and files. Finding those takes longer than `world`. `library` is where this is mapped.
    pub fn objects(
        &self,
        pid: Pid,
        memory: &Memory,
        (library, bias): (&Mapping, u64),
        world: &World,
    ) -> Vec<CommObject> {
        let comms = || world.others.iter().map(|comm| comm.handle);
        match self.abi {
            Some(Abi::OpenMpi) => {
                let table = resolve(memory, bias, self.table);
                let Some(at) = table.and_then(|table| find_entries(memory, table, world.world.handle)) else {
                    return vec![];
                };
                let entries = |list| resolve(memory, bias, list).map_or(vec![], |list| entries(memory, list, at));
                let [windows, files] = self.object_tables.map(entries);
                let comms = comms().chain([world.world.handle, world.self_handle]).collect();
                objects::of_open_mpi(memory, &comms, self.library.size.via.into(), &windows, &files)
            }
            Some(Abi::Standard) | None => vec![],
            Some(_) => objects::of_mpich(pid, memory, library, &comms().collect()),
        }
    }
}

fn resolve(memory: &Memory, bias: u64, Address { value, addressing }: Address) -> Option<u64> {
    if addressing == Addressing::INDIRECT { memory.read(bias, value) } else { bias.checked_add(value) }
}

/// In one of Open MPI's lists: the index of the word that points to the entries, of which `first` is the first.
fn find_entries(memory: &Memory, list: u64, first: u64) -> Option<usize> {
    let words: [u64; 32] = memory.read(list, 0)?;
    (3..words.len()).find(|&at| memory.read(words[at], 0) == Some(first))
}

/// The list's length is three words before the pointer to its entries. A free entry is 0.
fn entries(memory: &Memory, list: u64, at: usize) -> Vec<u64> {
    let Some([length, _, _, start]) = memory.read::<[u64; 4]>(list, 8 * (at as u64 - 3)) else { return vec![] };
    let bytes = memory.bytes_up_to(start, 8 * (length as u32).min(MAX_COMMS) as usize);
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}

fn candidates(library: &Library, bias: u64) -> impl Iterator<Item = u64> {
    library.candidates.iter().take_while(|&&at| at != 0).map(move |&at| bias.wrapping_add(at.into()))
}

impl Reader<'_> {
    fn field(&self, object: u64, field: Field) -> Option<u32> {
        let owner = if field.via == 0 { object } else { self.memory.read(object, field.via.into())? };
        self.memory.read(owner, field.offset.into())
    }

    /// With the size of the remote group.
    fn any_comm(&self, object: u64, handle: u64, context: u32) -> Option<(Comm, u32)> {
        let [rank, size, remote_size] =
            [self.library.rank, self.library.size, self.library.remote_size].map(|at| self.field(object, at));
        let name = self.name.and_then(|name| name.read(self.memory, object));
        let comm =
            Comm { handle, context, rank: rank?, size: size?, leader: 0, name: name.filter(|name| !name.is_empty()) };
        (comm.rank < comm.size).then_some((comm, remote_size?))
    }

    fn comm(&self, object: u64, handle: u64, context: u32) -> Option<Comm> {
        self.any_comm(object, handle, context)
            .filter(|(comm, remote_size)| comm.size == *remote_size)
            .map(|(comm, _)| comm)
    }

    /// Checks the layout on `own`, the object of `MPI_COMM_SELF`, and finds the offset of the name. Then reads `world`,
    /// which is the object and the handle of `MPI_COMM_WORLD`.
    fn begin(&mut self, world: (u64, u64), own: u64) -> Option<Comm> {
        self.comm(own, 0, 0).filter(|own| own.size == 1)?;
        let mut places = (0..512).map(Name::At).chain((0..512).step_by(8).map(Name::Behind));
        self.name = places.find(|name| name.read(self.memory, world.0).is_some_and(|name| name == "MPI_COMM_WORLD"));
        self.comm(world.0, world.1, 0)
    }

    fn open_mpi(&mut self, bias: u64, table: Address) -> Option<World> {
        let (memory, library) = (self.memory, self.library);
        let resolve = |address| resolve(memory, bias, address);
        let (handle, self_handle) = (resolve(library.world)?, resolve(library.self_comm)?);
        let world = self.begin((handle, handle), self_handle)?;
        let group = |object: u64, field: Field| memory.read::<u64>(object, field.via.into());
        let has_names = self
            .open_mpi_member(group(handle, library.size)?, world.rank)
            .is_some_and(|name| name >> 32 == u64::from(world.rank));
        let leader = |object, field| self.open_mpi_member(group(object, field)?, 0).filter(|_| has_names);
        let world = Comm { leader: leader(handle, library.size).unwrap_or(0), ..world };

        let list = resolve(table).and_then(|table| Some(entries(memory, table, find_entries(memory, table, handle)?)));
        let (mut others, mut intercomms) = (vec![], vec![]);
        for (context, object) in
            (0..).zip(list.unwrap_or_default()).filter(|(_, object)| ![0, handle, self_handle].contains(object))
        {
            let Some((comm, remote_size)) = self.any_comm(object, object, context) else { continue };
            let local = Comm { leader: leader(object, library.size).unwrap_or(0), ..comm };
            if group(object, library.size) == group(object, library.remote_size) {
                others.push(local);
            } else if let Some(remote_leader) = leader(object, library.remote_size) {
                intercomms.push(Intercomm { local, remote_size, remote_leader });
            }
        }
        Some(World { world, self_handle, others, intercomms, objects: vec![] })
    }

    /// The process name of a group's member. This mirrors `ompi_member` in the probes.
    fn open_mpi_member(&self, group: u64, rank: u32) -> Option<u64> {
        let member: u64 = self.memory.read(self.memory.read(group, 32)?, 8 * u64::from(rank))?;
        if member & 1 == 0 { self.memory.read(member, 40) } else { Some(member & !0xffff | member >> 1 & 0x7fff) }
    }

    fn mpich(&mut self, bias: u64, is_standard: bool) -> Option<World> {
        let memory = self.memory;
        let candidates = || candidates(self.library, bias);
        let builtin = candidates().find(|&at| memory.read(at, 0) == Some(MPICH_WORLD))?;
        let is_comms = |pool: &Pool| pool.kind == 1 && memory.read(builtin, pool.object_bytes) == Some(MPICH_WORLD + 1);
        let Pool { blocks, block_count, object_bytes: bytes, direct, .. } =
            candidates().filter_map(|at| Pool::read(memory, at)).find(is_comms)?;
        let [handle, self_handle] =
            if is_standard { [0x101, 0x102] } else { [MPICH_WORLD, MPICH_WORLD + 1].map(u64::from) };
        let world = self.begin((builtin, handle), builtin + bytes)?;
        let predefined = [builtin, builtin + bytes]
            .map(|object| memory.bytes(object, bytes.min(1 << 14) as usize).unwrap_or_default());
        let layout = super::mpich::Layout::find(&predefined, &world, memory);
        let halves = |object: &Vec<u8>| {
            object.chunks_exact(2).map(|half| u16::from_ne_bytes([half[0], half[1]])).collect::<Vec<_>>()
        };
        let context_offset = halves(&predefined[0])
            .into_iter()
            .zip(halves(&predefined[1]))
            .position(|pair| pair == (0, MPICH_SELF_CONTEXT));

        let indirect = (0..block_count.min(MAX_COMMS / MPICH_BLOCK))
            .map(|nth| (memory.read(blocks, 8 * u64::from(nth)), MPICH_INDIRECT + nth * MPICH_BLOCK));
        let objects = [(Some(direct), MPICH_DIRECT)].into_iter().chain(indirect).flat_map(
            |(start, first): (Option<u64>, u32)| {
                let all = (0..MPICH_BLOCK)
                    .map(move |nth| (start.unwrap_or(0).wrapping_add(bytes * u64::from(nth)), first + nth));
                all.take_while(|&(object, handle)| memory.read(object, 0) == Some(handle))
            },
        );
        let (mut others, mut intercomms) = (vec![], vec![]);
        let mut add = |(object, handle): (u64, u32)| {
            memory.read::<i32>(object, 4).filter(|&references| references > 0)?;
            // The two groups of an intercommunicator send with the context with which the other receives.
            let [sends, receives]: [u16; 2] = memory.read(object, 2 * context_offset? as u64)?;
            let (comm, remote_size) =
                self.any_comm(object, if is_standard { object } else { handle.into() }, sends.into())?;
            let layout = layout.as_ref()?;
            match layout.leader(object, &comm, world.rank, memory).filter(|_| comm.size == remote_size) {
                Some(leader) => others.push(Comm { leader, ..comm }),
                None => {
                    let [leader, remote_leader] = layout.leaders(object, &comm, world.rank, memory)?;
                    let local = Comm {
                        leader,
                        context: u32::from(sends.min(receives)) << 16 | u32::from(sends.max(receives)),
                        ..comm
                    };
                    intercomms.push(Intercomm { local, remote_size, remote_leader });
                }
            }
            Some(())
        };
        objects.for_each(|object| _ = add(object));
        Some(World { world, self_handle, others, intercomms, objects: vec![] })
    }
}
