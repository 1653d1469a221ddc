//! Reads the stacks of real interpreters.
//!
//! `RTRACE_TEST_PYTHONS` and `RTRACE_TEST_RSCRIPTS` may name further ones, separated by colons.

mod damage;
mod process;
mod python;
mod r;
