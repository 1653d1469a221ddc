//! Merges spools into an OTF2 archive. It touches neither BPF nor `/proc`, and its memory does not grow with the number
//! of events.
//!
//! Each process's events are read twice. The first pass (`survey`) finds what must be defined, and the communicators,
//! messages and collectives, which `mpi` then matches across processes. The second pass (`write`) writes the events.
//! Each kind of event is handled by one module in `sources`. Several processes may divide all
//! three steps among them, and exchange the results in between. Start reading at `pipeline`.

mod call;
mod clock;
mod division;
mod expiry;
mod functions;
mod hosts;
mod input;
mod job;
mod locations;
mod mpi;
mod output;
mod overview;
mod pipeline;
mod profile;
mod scratch;
mod source;
mod sources;
mod stream;
mod summary;
mod survey;
mod tree;
mod write;

pub use expiry::checkpoint;
pub use pipeline::{ARCHIVE_PARTS, Options, merge, merge_together};
pub use profile::{Line, Profile, Sampled, profile, whole_run};
pub use summary::{CallTotal, Dropped, Loss, Preemption, Stuck, Summary, list};
