//! Wrong requests to the daemon.
