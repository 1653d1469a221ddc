//! The launch spec: what rtrace passes through a launcher to the rtrace on each host. It is encoded as one word of
//! hexadecimal digits, which no shell on the way changes.

use anyhow::{Context, Result};
use rtrace_daemon::log;
use serde::{Deserialize, Serialize};
use std::{env, ffi::OsString, path::Path, time::SystemTime};

#[derive(Serialize, Deserialize)]
pub struct LaunchSpec {
    /// The user's command line, with the config file's options and without the job.
    pub words: Vec<OsString>,
    /// The folder that the command line's paths are relative to.
    pub working_folder: OsString,
    pub output_folder: OsString,
    /// Tells this job's spools from those of other jobs.
    pub job_id: String,
    pub log_filter: Option<String>,
}

impl LaunchSpec {
    pub fn new(words: &[OsString], output_folder: &Path) -> Result<Self> {
        Ok(Self {
            words: words.strip_suffix(&["--".into()]).unwrap_or(words).into(),
            working_folder: env::current_dir()?.into(),
            output_folder: output_folder.into(),
            job_id: format!("{}-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_secs(), std::process::id()),
            log_filter: log::filter().map(ToString::to_string),
        })
    }

    pub fn encode(&self) -> Result<OsString> {
        Ok(hex::encode(postcard::to_stdvec(self)?).into())
    }

    pub fn decode(word: &str) -> Result<Self> {
        let spec = hex::decode(word).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        spec.context("this host has another release of rtrace; install the same release on all hosts")
    }

    /// `rtrace hook SPEC --`, the words that go before a rank's command.
    pub fn hook_command(&self) -> Result<[OsString; 4]> {
        Ok([env::current_exe()?.into(), "hook".into(), self.encode()?, "--".into()])
    }
}
