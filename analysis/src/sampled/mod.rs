//! Says from the call-stack samples which functions an amount of time or of waiting belongs to. The amounts themselves
//! come from the exact events wherever those exist.

mod call_tree;
mod excess;
mod pools;
mod work;

pub use call_tree::CallTree;
pub use excess::Excess;
pub use pools::{Pool, pools};
pub use work::{Stretch, Work};
