//! Starts each rank under rtrace through `LD_AUDIT`, so that the launcher's command line stays as it is. The library
//! itself is `cli/audit/audit.c`.

use anyhow::{Context, Result};
use nix::sys::statvfs::{FsFlags, statvfs};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::OpenOptionsExt,
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/audit.so"));
const LD_AUDIT: &str = "LD_AUDIT";
const HOOK_VARIABLE: &str = "RTRACE_HOOK";
const FILE_PREFIX: &str = ".rtrace-hook-";
/// glibc ignores a longer path in `LD_AUDIT`.
const MAX_PATH_BYTES: usize = 254;
pub const TASK_PROLOG: &str = "SLURM_TASK_PROLOG";

/// The library's file in the recording's folder, which all hosts see. Dropping this removes the file.
pub struct AuditLibrary {
    library: PathBuf,
    setting: OsString,
}

fn library_in(folder: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(folder)?.join(format!("{FILE_PREFIX}{}.so", std::process::id())))
}

fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    _ = fs::remove_file(path);
    let file = File::options().write(true).create_new(true).mode(0o755).open(path);
    file.and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()))
        .with_context(|| format!("cannot write {}", path.display()))
}

impl AuditLibrary {
    /// Whether the dynamic loader would take a library from the folder, which need not exist yet. The loader splits a
    /// path at a colon, and expands a dollar sign.
    pub fn can_load_from(folder: &Path) -> bool {
        library_in(folder).is_ok_and(|library| {
            let (path, mount) = (library.as_os_str().as_bytes(), library.ancestors().find_map(|it| statvfs(it).ok()));
            path.len() <= MAX_PATH_BYTES
                && !path.iter().any(|byte| b":$\n".contains(byte))
                && mount.is_some_and(|mount| !mount.flags().contains(FsFlags::ST_NOEXEC))
        })
    }

    /// `rank_variables` tell the library which processes are ranks, and `launch_spec` is for `rtrace hook`.
    pub fn install(folder: &Path, rank_variables: &[&str], launch_spec: &OsStr) -> Result<Self> {
        let setting =
            [rank_variables.join(",").as_ref(), launch_spec, env::current_exe()?.as_os_str()].join(":".as_ref());
        let audit = Self { library: library_in(folder)?, setting };
        create(&audit.library, LIBRARY).map(|()| audit)
    }

    pub fn variables(&self) -> [(&'static str, OsString); 2] {
        let libraries: Vec<_> = [self.library.clone().into()].into_iter().chain(env::var_os(LD_AUDIT)).collect();
        [(LD_AUDIT, libraries.join(":".as_ref())), (HOOK_VARIABLE, self.setting.clone())]
    }

    /// Writes a Slurm task prolog that sets the variables, for an `srun` that does not pass its environment on.
    pub fn write_task_prolog(&self) -> Result<PathBuf> {
        let quote = |text: &OsStr| shlex::bytes::try_quote(text.as_bytes()).map(Vec::from);
        let script = [
            format!("#!/bin/sh\nprintf 'unset {TASK_PROLOG}\\nunset SLURM_SCRIPT_CONTEXT\\n'\n").into(),
            format!("printf 'export {LD_AUDIT}=%s%s\\nexport {HOOK_VARIABLE}=%s\\n' ").into(),
            quote(self.library.as_ref())?,
            format!(" \"${{{LD_AUDIT}:+:${LD_AUDIT}}}\" ").into(),
            quote(&self.setting)?,
        ];
        let path = self.library.with_extension("sh");
        create(&path, &script.concat()).map(|()| path)
    }
}

impl Drop for AuditLibrary {
    fn drop(&mut self) {
        _ = fs::remove_file(self.library.with_extension("sh"));
        _ = fs::remove_file(&self.library);
    }
}

/// How the launcher started a rank that the library has turned into `rtrace hook`.
pub struct OriginalStart {
    /// The rank's `argv[0]`.
    name: OsString,
}

impl OriginalStart {
    /// `file` is the path that the launcher gave the kernel, and `command` is changed to start that file again.
    pub fn recover(file: &OsStr, command: &mut Vec<OsString>) -> Result<Self> {
        let mut magic = [0; 4];
        // For a script the kernel has put the interpreter in front, and will do so again.
        if File::open(file).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic != *b"\x7fELF" {
            command.drain(..command.iter().skip(1).position(|word| word == file).map_or(0, |at| at + 1));
        }
        let path = if file.as_bytes().contains(&b'/') { file.into() } else { Path::new(".").join(file).into() };
        Ok(Self { name: std::mem::replace(command.first_mut().context("the rank has no command")?, path) })
    }

    /// Gives the rank its own `argv[0]`, and its `LD_AUDIT` without rtrace's library.
    pub fn restore(&self, rank: &mut Command) {
        rank.arg0(&self.name);
        let all = env::var_os(LD_AUDIT).unwrap_or_default();
        let is_ours = |path: &[u8]| crate::folder::file_name(OsStr::from_bytes(path).as_ref()).starts_with(FILE_PREFIX);
        match all.as_bytes().split(|&byte| byte == b':').filter(|path| !is_ours(path)).collect::<Vec<_>>()[..] {
            [] => rank.env_remove(LD_AUDIT),
            ref others => rank.env(LD_AUDIT, OsString::from_vec(others.join(&b':'))),
        };
    }
}
