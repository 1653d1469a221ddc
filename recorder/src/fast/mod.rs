//! The recorder's side of the in-process probes (`--fast`): it tells each process which calls to redirect, and drains
//! the thread buffers. None of this needs privilege.

mod control_block;
mod control_socket;
mod drain;
mod exits;
mod failures;
mod library;
mod process_table;
mod requests;
mod server;
mod tables;
mod thread_buffer;

pub use control_block::ControlBlock;
pub use library::{Preload, library_name};
pub use server::Fast;
