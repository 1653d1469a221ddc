//! Formats the names of functions and call sites for display.

mod call_site;
mod short;

pub use call_site::CallSite;
pub use short::ShortNames;
