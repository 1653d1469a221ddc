//! Looks at a running job from outside, without probes or privilege, for `inspect`, `top` and `--on-hang`.
//!
//! Start reading at `observer`, which takes repeated looks. `rtrace_hang` draws the conclusions.

mod activity;
mod breakpoints;
mod capture;
mod history;
mod need;
mod observer;
mod process;
mod queues;
mod sighting;
mod stacks;
pub(crate) mod watchdog;

pub use activity::{Activity, Meter};
pub use observer::Observer;
pub use watchdog::{Listener, OnHang};
