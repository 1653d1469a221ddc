//! MPI-IO.

use super::{
    action::{Action, FileAccess, Io},
    ids::LocalComm,
    objects::Purpose,
    requests::Work,
    state::Replay,
};
use crate::call::Decoded;
use rtrace_otf2::{AccessMode, CreationFlags, IoFlags, IoMode, StatusFlags};
use rtrace_probes::{
    calls::{self, Arg, Mode},
    layout::{Origin, Request},
};

impl Replay<'_> {
    pub(super) fn file(&mut self, call: &Decoded<'_>, operation: calls::Io) -> Option<()> {
        let file = self.files.named_by(call, Arg::Handle).unwrap_or(LocalComm::UNKNOWN);
        let direction = |write| if write { IoMode::WRITE } else { IoMode::READ };
        match operation {
            calls::Io::Open => return self.open(call),
            calls::Io::Close => {
                self.files.free(call);
                self.actions.push(Action::Io(file, Io::Close));
            }
            calls::Io::Delete => {
                let name = self.file_name(call);
                self.actions.push(Action::DeleteFile(name));
            }
            calls::Io::Sync => {
                let access = self.begin_access(call, file, IoMode::FLUSH, IoFlags::COLLECTIVE);
                self.finish_access(call, file, access, None, false);
            }
            calls::Io::Access { write, collective } => {
                let is_immediate = call.signature.mode == Mode::Immediate;
                let flags =
                    IoFlags::NONE.with(IoFlags::COLLECTIVE, collective).with(IoFlags::NON_BLOCKING, is_immediate);
                let access = self.begin_access(call, file, direction(write), flags);
                if is_immediate {
                    return self.requests.add(call, Some(Work::Io(file, access)), None);
                }
                self.finish_access(call, file, access, call.requests().next().as_ref(), false);
            }
            calls::Io::Begin { write } => {
                let access = self.begin_access(
                    call,
                    file,
                    direction(write),
                    IoFlags::COLLECTIVE.with(IoFlags::NON_BLOCKING, true),
                );
                self.split_accesses.insert(file, access);
            }
            calls::Io::End => {
                let access = self.split_accesses.remove(&file)?;
                self.finish_access(call, file, access, call.requests().next().as_ref(), false);
            }
        }
        None
    }

    fn file_name(&mut self, call: &Decoded<'_>) -> usize {
        self.objects.file_names.insert_full(call.text(Arg::Name).unwrap_or_else(|| "unknown file".into())).0
    }

    fn open(&mut self, call: &Decoded<'_>) -> Option<()> {
        let (collective_id, name) = (self.objects.next_collective(self.comm(call, Arg::Comm)), self.file_name(call));
        let file = self.objects.copy(collective_id, Purpose::File(name));
        self.files.define(call, call.output(Arg::NewHandle)?, file);
        let (given, modes) = (call.int(Arg::Choice)?, &call.abi.file_modes);
        let has = |mode| given & mode != 0;
        let access = match (has(modes.read_only), has(modes.write_only)) {
            (true, _) => AccessMode::READ_ONLY,
            (_, true) => AccessMode::WRITE_ONLY,
            _ => AccessMode::READ_WRITE,
        };
        let creation = CreationFlags::NONE
            .with(CreationFlags::CREATE, has(modes.create))
            .with(CreationFlags::EXCLUSIVE, has(modes.exclusive))
            .with(CreationFlags::UNIQUE, has(modes.unique_open))
            .with(CreationFlags::NO_SEEK, has(modes.sequential));
        let status = StatusFlags::NONE
            .with(StatusFlags::APPEND, has(modes.append))
            .with(StatusFlags::DELETE_ON_CLOSE, has(modes.delete_on_close));
        self.actions.push(Action::Io(file, Io::Open(access, creation, status)));
        None
    }

    fn begin_access(&mut self, call: &Decoded<'_>, file: LocalComm, mode: IoMode, flags: IoFlags) -> FileAccess {
        let bytes = if mode == IoMode::FLUSH { Some(0) } else { call.bytes(Arg::Count, Arg::Type) };
        let access = FileAccess { id: self.new_id(), mode, flags, bytes };
        self.actions.push(Action::Io(file, Io::Begin(access)));
        if flags.0 & IoFlags::NON_BLOCKING.0 != 0 {
            self.actions.push(Action::Io(file, Io::Issued { id: access.id }));
        }
        access
    }

    /// A successful write is complete. A read may stop at the end of the file, which only its status shows.
    pub(super) fn finish_access(
        &mut self,
        call: &Decoded<'_>,
        file: LocalComm,
        access: FileAccess,
        status: Option<&Request>,
        failed: bool,
    ) {
        let reported = status
            .filter(|status| status.origin == Origin::CALLER)
            .map(|status| call.abi.read_status(&status.status).bytes);
        let bytes = if access.mode == IoMode::READ { reported } else { access.bytes };
        self.actions.push(Action::Io(file, Io::Done { id: access.id, bytes: bytes.filter(|_| !failed) }));
    }
}
