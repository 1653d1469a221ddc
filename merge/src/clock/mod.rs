//! One time line for all hosts. It starts from their wall clocks, and is then fitted so that no message arrives before
//! it is sent. Events keep their own host's times in the archive, and readers add the offsets.

mod differences;
mod evidence;
mod fit;
mod model;

pub use evidence::Evidence;
pub use fit::fit;
pub use model::{ATTACHED_SKEW, Clock, Clocks};
