//! Writes OTF2's I/O records for the system calls of one process.

use super::calls::{Effect, has_length};
use anyhow::Result;
use rtrace_otf2::{
    AccessMode, CreationFlags, Events, FileRef, IoFlags, IoHandleRef, IoMode, StatusFlags, StringRef, UNDEFINED_U64,
    Whence,
};
use rtrace_probes::layout::{Io, IoCall};
use rustc_hash::FxHashSet;

/// A file as it is used through one descriptor. `handle` is `NONE` if the call names the file by its path.
#[derive(Clone, Copy)]
pub struct Target {
    pub name: StringRef,
    pub file: FileRef,
    pub handle: IoHandleRef,
}

#[derive(Default)]
pub struct Records {
    open: FxHashSet<IoHandleRef>,
    operations: u64,
}

fn create(events: &mut Events<'_>, time: u64, handle: IoHandleRef, flags: u64) -> Result<()> {
    let has = |flag: i32| flags as i32 & flag != 0;
    let access = match flags as i32 & libc::O_ACCMODE {
        libc::O_RDONLY => AccessMode::READ_ONLY,
        libc::O_WRONLY => AccessMode::WRITE_ONLY,
        _ => AccessMode::READ_WRITE,
    };
    let creation = (CreationFlags::NONE.with(CreationFlags::CREATE, has(libc::O_CREAT)))
        .with(CreationFlags::EXCLUSIVE, has(libc::O_EXCL))
        .with(CreationFlags::TRUNCATE, has(libc::O_TRUNC));
    let status = StatusFlags::NONE
        .with(StatusFlags::APPEND, has(libc::O_APPEND))
        .with(StatusFlags::DATA_SYNC, has(libc::O_DSYNC));
    Ok(events.io_create_handle(time, handle, access, creation, status)?)
}

fn mode(effect: Effect) -> Option<IoMode> {
    match effect {
        Effect::Read => Some(IoMode::READ),
        Effect::Write => Some(IoMode::WRITE),
        Effect::Sync => Some(IoMode::FLUSH),
        _ => None,
    }
}

impl Records {
    /// Whether the call's records name its file, so that it needs no attribute.
    pub fn names_file(effect: Effect, handle: IoHandleRef) -> bool {
        handle != IoHandleRef::NONE && (effect == Effect::Open || mode(effect).is_some())
    }

    /// Writes the records at the start of a call. A descriptor that was inherited or duplicated gets its handle here.
    pub fn begin(
        &mut self,
        events: &mut Events<'_>,
        time: u64,
        (call, effect): (IoCall::Type, Effect),
        io: &Io,
        handle: IoHandleRef,
    ) -> Result<()> {
        if mode(effect).is_none() && effect != Effect::Seek || handle == IoHandleRef::NONE {
            return Ok(());
        }
        if self.open.insert(handle) {
            create(events, time, handle, libc::O_RDWR as u64)?;
        }
        self.operations += 1;
        let bytes = if effect != Effect::Sync && has_length(call) { io.argument } else { UNDEFINED_U64 };
        Ok(mode(effect)
            .map_or(Ok(()), |mode| events.io_begin(time, handle, mode, IoFlags::NONE, bytes, self.operations))?)
    }

    /// Writes the records at the end of the call that `begin` has last been given.
    pub fn end(&mut self, events: &mut Events<'_>, time: u64, effect: Effect, io: &Io, target: Target) -> Result<()> {
        let (handle, result) = (target.handle, u64::try_from(io.result).unwrap_or(UNDEFINED_U64));
        match effect {
            Effect::Delete if io.result == 0 => {
                events.io_delete_file(time, crate::output::DefinitionWriter::POSIX_IO, target.file)?
            }
            _ if handle == IoHandleRef::NONE => {}
            Effect::Open => {
                // `dup2` and `exec` close descriptors too.
                if !self.open.insert(handle) {
                    events.io_destroy_handle(time, handle)?;
                }
                create(events, time, handle, io.argument)?;
            }
            Effect::Close if self.open.remove(&handle) => events.io_destroy_handle(time, handle)?,
            // OTF2 numbers the five kinds of seek as Linux does.
            Effect::Seek => {
                events.io_seek(time, handle, io.argument.cast_signed(), Whence(io.whence.min(4) as u8), result)?
            }
            Effect::Read | Effect::Write | Effect::Sync => events.io_complete(time, handle, result, self.operations)?,
            _ => {}
        }
        Ok(())
    }
}
