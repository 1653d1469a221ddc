//! HotSpot's Java frames. They lie on the machine's stack, but have no unwind tables. The JVM exports the layouts of its
//! structs for debuggers, and those lead from an address in its code to a frame's size and its methods.

mod code;
mod layout;
mod methods;
mod walk;

pub use walk::{JavaStack, Jvm, Registers};
