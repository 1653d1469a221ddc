//! CPython. A thread's state points to its innermost frame, each frame to its caller and its code object, and the code
//! object has the names and the line table.

mod code;
mod frames;
mod layout;
mod lines;
mod objects;
mod offsets;
mod threads;

pub use frames::Python;
pub use layout::Layout;
