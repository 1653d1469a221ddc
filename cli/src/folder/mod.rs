//! The folder that a recording goes to. Its earlier contents stay until the new result is complete and on disk.

mod archive_files;
mod output;
mod replaced;
mod spool_files;
mod staging;
mod writeback;

pub use archive_files::{anchor_in, index_in};
pub use output::{Folder, prepare};
pub use replaced::{is_pending as is_being_replaced, undo as cancel_replacement};
pub use spool_files::{file_name, is_being_written, spools_in};
pub use staging::{replace_file, replace_files};
