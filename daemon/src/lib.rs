//! Records a job: follows its processes, puts probes into the MPI libraries that they load, and drains the probes'
//! rings to a spool. `docs/architecture.md` gives the reasons for the way it does so.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rtrace runs on Linux on x86-64 only");

mod attach;
mod bpf;
mod cost;
mod drain;
mod elf;
mod hold;
mod journal;
mod launch;
mod layouts;
mod recorder;
pub mod requirements;
mod x86_64;

pub use attach::Selection;
pub use recorder::{Options, Recorder, Recording};

fn join<T>(thread: std::thread::ScopedJoinHandle<'_, anyhow::Result<T>>) -> anyhow::Result<T> {
    thread.join().map_err(|_| anyhow::anyhow!("a thread of the recorder has crashed"))?
}
