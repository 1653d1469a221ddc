//! What each system call is named, and what it does to its file.

use rtrace_probes::layout::IoCall;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Open,
    Close,
    Read,
    Write,
    Sync,
    Seek,
    Delete,
    /// It waits for descriptors.
    Poll,
    Other,
}

/// The name and the effect, or `None` for a call that has no region.
pub fn meaning(call: IoCall::Type) -> Option<(&'static str, Effect)> {
    use Effect::*;
    let copies = if call & IoCall::SOURCE == 0 { Write } else { Read };
    Some(match call & !IoCall::SOURCE {
        IoCall::OPEN => ("open", Open),
        IoCall::CREAT => ("creat", Open),
        IoCall::OPENAT => ("openat", Open),
        IoCall::OPENAT2 => ("openat2", Open),
        IoCall::STAT => ("stat", Other),
        IoCall::LSTAT => ("lstat", Other),
        IoCall::ACCESS => ("access", Other),
        IoCall::UNLINK => ("unlink", Delete),
        IoCall::MKDIR => ("mkdir", Other),
        IoCall::RMDIR => ("rmdir", Delete),
        IoCall::RENAME => ("rename", Other),
        IoCall::TRUNCATE => ("truncate", Other),
        IoCall::FSTATAT => ("fstatat", Other),
        IoCall::STATX => ("statx", Other),
        IoCall::FACCESSAT => ("faccessat", Other),
        IoCall::UNLINKAT => ("unlinkat", Delete),
        IoCall::MKDIRAT => ("mkdirat", Other),
        IoCall::RENAMEAT => ("renameat", Other),
        IoCall::CLOSE => ("close", Close),
        IoCall::FSTAT => ("fstat", Other),
        IoCall::LSEEK => ("lseek", Seek),
        IoCall::FTRUNCATE => ("ftruncate", Other),
        IoCall::FALLOCATE => ("fallocate", Other),
        IoCall::GETDENTS => ("getdents", Other),
        IoCall::FLOCK => ("flock", Other),
        IoCall::FCNTL => ("fcntl", Other),
        IoCall::FSYNC => ("fsync", Sync),
        IoCall::FDATASYNC => ("fdatasync", Sync),
        IoCall::SYNCFS => ("syncfs", Sync),
        IoCall::SYNC_FILE_RANGE => ("sync_file_range", Sync),
        IoCall::READ => ("read", Read),
        IoCall::PREAD => ("pread", Read),
        IoCall::RECV => ("recv", Read),
        IoCall::READV => ("readv", Read),
        IoCall::PREADV => ("preadv", Read),
        IoCall::RECVMSG => ("recvmsg", Read),
        IoCall::WRITE => ("write", Write),
        IoCall::PWRITE => ("pwrite", Write),
        IoCall::SEND => ("send", Write),
        IoCall::WRITEV => ("writev", Write),
        IoCall::PWRITEV => ("pwritev", Write),
        IoCall::SENDMSG => ("sendmsg", Write),
        IoCall::SENDFILE => ("sendfile", copies),
        IoCall::COPY_FILE_RANGE => ("copy_file_range", copies),
        IoCall::SPLICE => ("splice", copies),
        IoCall::POLL => ("poll", Poll),
        IoCall::SELECT => ("select", Poll),
        IoCall::EPOLL_WAIT => ("epoll_wait", Poll),
        IoCall::PEEK => ("recv with MSG_PEEK", Poll),
        _ => return None,
    })
}

/// Whether the record's argument is the number of bytes that the call asks for. Vectors are not read.
pub fn has_length(call: IoCall::Type) -> bool {
    !matches!(call, IoCall::READV..=IoCall::RECVMSG | IoCall::WRITEV..=IoCall::SENDMSG)
}
