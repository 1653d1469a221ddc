//! Records a job: follows its processes, puts probes into the programs and libraries that they load, and drains the
//! probes' rings to a spool. `docs/architecture.md` gives the reasons for the way it does so.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rtrace runs on Linux on x86-64 only");

mod attach;
mod bpf;
mod cost;
mod drain;
mod elf;
mod functions;
mod hold;
mod journal;
mod launch;
mod layouts;
pub mod list;
mod metrics;
mod namer;
mod observe;
mod orders;
mod recorder;
pub mod requirements;
mod select;
mod x86_64;

pub use elf::DebugFiles;
pub use metrics::Metric;
pub use orders::Remote;
pub use recorder::{Options, Recorder, Recording};
pub use select::{Pattern, Selection, UsdtRule};

fn join<T>(thread: std::thread::ScopedJoinHandle<'_, anyhow::Result<T>>) -> anyhow::Result<T> {
    thread.join().map_err(|_| anyhow::anyhow!("a thread of the recorder has crashed"))?
}
