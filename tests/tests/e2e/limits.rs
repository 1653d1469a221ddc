//! Jobs under resource limits and system call filters.
