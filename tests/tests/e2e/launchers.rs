//! Launchers' command lines and the names of their jobs.
