//! Call-stack samples. A running thread is sampled by a perf event, or by a timer in the preloaded library. A blocked
//! thread is read through `/proc`. Neither stops the thread. The stacks are unwound here, and each is stored once.
//!
//! Start reading at `sampler`, and then at `thread`.

mod address_space;
mod debuginfod;
mod losses;
mod modules;
mod names;
mod perf;
mod process;
mod return_probes;
mod sampler;
mod shared;
mod snapshot;
mod stack_reader;
mod stacks;
mod thread;
mod thread_state;
mod timer;
mod unwinder;
mod worker;

pub use address_space::AddressSpace;
pub use modules::{Module, Modules};
pub use names::scopes;
pub use perf::{PerfAccess, PerfRing};
pub use process::is_launcher;
pub use sampler::{Sampler, Setup};
pub use snapshot::{Delivery, Snapshot};
pub use thread_state::{Blocked, State, ThreadFiles};
pub use timer::TimerRing;
pub use unwinder::{Frame, Target, Unwinder, Walk};
