//! Everything in rtrace that runs with privilege. `docs/security.md` has the rules that this crate enforces.
//!
//! One *privileged helper* process serves each recording. It loads the BPF programs, places probes and stops the job
//! with `ptrace`, at the request of a recorder that it does not trust. Root forks its own helper; for other users,
//! `rtrace daemon` starts one.
//!
//! To audit the crate, read these in order:
//!
//! 1. `server` accepts connections, and enforces the limits for each user.
//! 2. `protocol` lists all that a recorder can ask for, and `validation` rejects malformed requests.
//! 3. `access` decides which processes a caller may trace.
//! 4. `session::job` and `stops::attach` apply that decision to each probe and each attach, and
//!    `session::stop_handler` applies it again at each exec.
//! 5. `audit` lists all that the daemon always logs.

mod access;
mod arch;
mod audit;
mod bpf;
mod cost;
mod helper;
mod links;
pub mod log;
mod message_socket;
mod metrics;
mod process;
pub mod protocol;
pub mod requirements;
mod sample_event;
mod server;
mod session;
mod stops;
mod threads;
mod validation;

pub use access::Limits;
pub use bpf::{PendingStops, Plain};
pub use helper::{HELPER_COMMAND, run_helper, spawn};
pub use message_socket::MessageSocket;
pub use metrics::Metric;
pub use process::{Stderr, detach, set_process_name};
pub use server::{serve, socket_path};
pub use stops::{RemoteCall, Tracee, with_own_suspension};
pub use threads::join;
