//! What the user has asked to trace, and which functions and USDT probes of a file match that.

mod applications;
mod matcher;
mod message_kinds;
mod method;
mod origin;
mod patterns;
mod selection;
mod unmatched;

pub use matcher::{Matcher, has_fortran};
pub use message_kinds::MessageKinds;
pub use method::ProbeMethod;
pub use origin::Origin;
pub use patterns::{Pattern, UsdtRule};
pub use selection::{Language, Selection};
