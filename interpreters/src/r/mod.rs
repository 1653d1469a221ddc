//! GNU R. Each call of a closure has a context, and the contexts form a list. The names are those that
//! `probes/common/r.h` gives.

mod contexts;
mod frames;
pub mod internals;
mod layout;
mod methods;
mod names;
mod objects;

pub use frames::R;
pub use layout::Layout;
