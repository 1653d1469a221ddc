//! Names of functions and call sites, for people to read.

mod call_site;
mod short;

pub use call_site::CallSite;
pub use short::ShortNames;
