//! End-to-end tests. They need root, and fail without it.

mod applications;
mod callers;
mod command_line;
mod faults;
mod following;
mod harmless;
mod mpi;
mod signals;
