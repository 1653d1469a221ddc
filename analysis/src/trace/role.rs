//! The part that a region plays in waiting, where the archive's records do not tell.

use super::gpu::GpuRole;
use rtrace_otf2::{Paradigm, RegionRole};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// A test or a non-blocking probe, or several of them that the tracer has folded into one region.
    Poll,
    /// `MPI_Probe`, which waits for the message that a later call receives.
    Probe,
    /// `MPI_Mprobe`, which waits for a message and has the record that posts its receive.
    MatchingProbe,
    NeighbourCollective,
    WindowPost,
    WindowStart,
    WindowComplete,
    WindowWait,
    /// A thread's part in an OpenMP parallel region.
    Parallel,
    /// An explicit or implicit OpenMP barrier.
    TeamBarrier,
    /// A worksharing loop, or the body of a critical section. Its time belongs to the function that has it.
    Construct,
    /// The call that takes a lock, or a wait within that.
    LockWait,
    /// A wait for OpenMP tasks, in which the thread may run some.
    TaskWait,
    /// The host's call that launches work on a GPU, or waits for it.
    Gpu(GpuRole),
    /// A copy on a GPU's stream.
    Copy,
    /// What a tracer puts on a stream that is no work, such as Score-P's `GPU IDLE`.
    GpuIdle,
    /// The thread is runnable, but has no processor.
    Preempted,
    /// The thread sleeps in the kernel.
    Blocked,
    #[default]
    Other,
}

impl Role {
    /// The thread waits for other threads of its process, even if it spins.
    pub fn waits_for_threads(self) -> bool {
        matches!(self, Self::TeamBarrier | Self::LockWait | Self::TaskWait)
    }

    pub fn waits_for_gpu(self) -> bool {
        matches!(self, Self::Gpu(call) if call.waits())
    }

    /// Also accepts the Fortran spellings that other tracers record, such as `mpi_test_`.
    pub fn of_mpi_call(name: &str) -> Self {
        let name = name.split(" + ").next().unwrap_or(name).trim_end_matches('_').to_ascii_lowercase();
        match name.strip_prefix("mpi_").unwrap_or(&name) {
            "test" | "testany" | "testall" | "testsome" | "iprobe" | "improbe" | "request_get_status" | "win_test" => {
                Self::Poll
            }
            "probe" => Self::Probe,
            "mprobe" => Self::MatchingProbe,
            "win_post" => Self::WindowPost,
            "win_start" => Self::WindowStart,
            "win_complete" => Self::WindowComplete,
            "win_wait" => Self::WindowWait,
            call if call.contains("neighbor_") => Self::NeighbourCollective,
            _ => Self::Other,
        }
    }

    pub fn of_region(name: &str, role: RegionRole, paradigm: Paradigm) -> Self {
        match (paradigm, role) {
            (Paradigm::OPEN_MP, RegionRole::PARALLEL) => Self::Parallel,
            (Paradigm::OPEN_MP, RegionRole::BARRIER | RegionRole::IMPLICIT_BARRIER) => Self::TeamBarrier,
            (Paradigm::OPEN_MP, RegionRole::LOOP | RegionRole::CRITICAL_BLOCK | RegionRole::ORDERED_BLOCK) => {
                Self::Construct
            }
            (Paradigm::OPEN_MP, RegionRole::CRITICAL | RegionRole::ORDERED) => Self::LockWait,
            (Paradigm::OPEN_MP, RegionRole::TASK_WAIT) => Self::TaskWait,
            (Paradigm::CUDA | Paradigm::HIP | Paradigm::OPEN_CL, _) => match GpuRole::of(name) {
                Some(call) => Self::Gpu(call),
                None if role == RegionRole::ARTIFICIAL => Self::GpuIdle,
                None => Self::Other,
            },
            (_, RegionRole::WRAPPER) if matches!(name, "omp_set_lock" | "omp_set_nest_lock" | "wait for mutex") => {
                Self::LockWait
            }
            (Paradigm::NONE, RegionRole::POINT_TO_POINT) if name == "wait for message" => Self::Poll,
            (_, RegionRole::ARTIFICIAL) if name == "off CPU: preempted" => Self::Preempted,
            (_, RegionRole::ARTIFICIAL) if name.starts_with("off CPU") => Self::Blocked,
            _ => Self::Other,
        }
    }
}
