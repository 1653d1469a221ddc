//! The helper: all of rtrace that needs privilege. One serves each recording. It loads the probes, makes their links, and
//! holds the job, at the request of a recorder that it need not trust. `docs/security.md` has the rules.

mod access;
mod bpf;
mod cost;
mod links;
mod metrics;
pub mod protocol;
pub mod requirements;
mod service;
mod session;
mod spawn;
mod stops;
mod validation;
mod wire;
mod x86_64;

pub use access::Limits;
pub use bpf::{PendingStops, Plain};
pub use metrics::Metric;
pub use service::{serve, socket_path};
pub use spawn::{detach, spawn, take_name};
pub use wire::Wire;

pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, anyhow::Result<T>>) -> anyhow::Result<T> {
    thread.join().map_err(|_| anyhow::anyhow!("a thread of rtrace has crashed"))?
}
