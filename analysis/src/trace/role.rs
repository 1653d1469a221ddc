//! The part that a region plays in waiting, where the archive's records do not tell.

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
    /// The thread is runnable, but has no processor.
    Preempted,
    /// The thread sleeps in the kernel.
    Blocked,
    #[default]
    Other,
}

impl Role {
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
            (_, RegionRole::ARTIFICIAL) if name == "off CPU: preempted" => Self::Preempted,
            (_, RegionRole::ARTIFICIAL) if name.starts_with("off CPU") => Self::Blocked,
            _ => Self::Other,
        }
    }
}
