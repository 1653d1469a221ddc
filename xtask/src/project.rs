//! The checkout, and how to build and run things in it.

use crate::arch::Arch;
use anyhow::Result;
use std::{env, ffi::OsStr, path::PathBuf};
use xshell::{Cmd, Shell, cmd};

/// Open MPI refuses to run as root without these variables.
pub const MPI_AS_ROOT: [&str; 2] = ["OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"];

pub struct Project {
    pub shell: Shell,
    pub cargo: String,
    pub target: PathBuf,
    /// The processor that cargo builds for.
    pub arch: Arch,
    /// `None` if this process already runs as root.
    pub sudo: Option<&'static str>,
}

impl Project {
    pub fn open() -> Result<Self> {
        let shell = Shell::new()?;
        shell.change_dir(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
        let target = shell.current_dir().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
        let sudo = (cmd!(shell, "id -u").read()? != "0").then_some("sudo");
        let cargo = env::var("CARGO").unwrap_or_else(|_| "cargo".into());
        Ok(Self { shell, cargo, target, arch: Arch::HOST, sudo })
    }

    /// The folder for everything that is built or unpacked for `arch`.
    pub fn output(&self) -> PathBuf {
        if self.arch == Arch::HOST { self.target.clone() } else { self.target.join(self.arch.rust()) }
    }

    pub fn as_root(&self, program: impl AsRef<OsStr>) -> Cmd<'_> {
        match self.sudo {
            Some(sudo) => self.shell.cmd(sudo).arg(program),
            None => self.shell.cmd(program.as_ref()),
        }
    }

    /// Builds the release binary, and returns its path. Every task builds the whole workspace, so that cargo resolves
    /// the same features each time and reuses the compiled dependencies.
    pub fn build(&self) -> Result<PathBuf> {
        let cargo = &self.cargo;
        cmd!(self.shell, "{cargo} build --release --locked --workspace").run()?;
        Ok(self.output().join("release/rtrace"))
    }
}
