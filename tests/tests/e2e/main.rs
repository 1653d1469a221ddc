//! End-to-end tests. They need root, and fail without it.

mod annotations;
mod applications;
mod attach;
mod call_sites;
mod callers;
mod command_line;
mod config;
mod controls;
mod daemon;
mod damage;
mod fast;
mod faults;
mod following;
mod functions;
mod harm;
mod harmless;
mod java;
mod message_kinds;
mod mpi;
mod python;
mod r;
mod scheduler;
mod signals;
mod tasks;
mod threads;
mod wide;
