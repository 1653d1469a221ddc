//! The viewer: a page of JavaScript, and the index that it reads.
//!
//! The index has a few tracks for each location, such as its calls and its messages. A track is a tree of blocks. Its
//! leaves have the single records, and every other block has a small picture and the totals of all that is below it. The
//! page fetches only the blocks that it needs, from `rtrace view` or from its own file.

mod build;
mod description;
mod embed;
mod file;
mod page;
mod picture;
mod task_tracks;
mod track;

pub use file::Index;
pub use page::served_page;
