// SPDX-License-Identifier: MIT OR GPL-2.0
// The records of system calls on files, pipes, sockets and mutexes. As in `records.h`, nothing here may be renumbered.
#pragma once
#include "records.h"

/// A system call, by a number that is the same on all processors.
enum io_call : uint16_t {
    IO_NONE,
    // These return a descriptor.
    IO_OPEN,
    IO_CREAT,
    IO_OPENAT,
    IO_OPENAT2,
    // These take a path.
    IO_STAT = 16,
    IO_LSTAT,
    IO_ACCESS,
    IO_UNLINK,
    IO_MKDIR,
    IO_RMDIR,
    IO_RENAME,
    IO_TRUNCATE,
    // These take a folder's descriptor and a path.
    IO_FSTATAT = 32,
    IO_STATX,
    IO_FACCESSAT,
    IO_UNLINKAT,
    IO_MKDIRAT,
    IO_RENAMEAT,
    // These take a descriptor.
    IO_CLOSE = 48,
    IO_FSTAT,
    IO_LSEEK,
    IO_FTRUNCATE,
    IO_FALLOCATE,
    IO_GETDENTS,
    IO_FLOCK,
    /// Only the commands that lock.
    IO_FCNTL,
    IO_FSYNC,
    IO_FDATASYNC,
    IO_SYNCFS,
    IO_SYNC_FILE_RANGE,
    IO_READ = 64,
    IO_PREAD,
    IO_RECV,
    IO_READV,
    IO_PREADV,
    IO_RECVMSG,
    IO_WRITE = 80,
    IO_PWRITE,
    IO_SEND,
    IO_WRITEV,
    IO_PWRITEV,
    IO_SENDMSG,
    // These take two descriptors. Each has two records: first that of the source, with IO_SOURCE added.
    IO_SENDFILE = 96,
    IO_COPY_FILE_RANGE,
    IO_SPLICE,
    // These wait for descriptors.
    IO_POLL = 112,
    IO_SELECT,
    IO_EPOLL_WAIT,
    /// A receive that leaves the data in the socket.
    IO_PEEK,
    /// The process prepares for `io_uring` or native asynchronous I/O, whose operations are no system calls.
    IO_ASYNCHRONOUS = 128,
    /// The probes act on these two, but write no IO record.
    IO_FUTEX,
    IO_REPLACE_DESCRIPTORS,
    IO_SOURCE = 0x100,
};

/// A call that ends at the record's timestamp.
struct io {
    /// Identifies the file, as in the latest FILE record. If it is 0, the PATH records before this one name the file.
    __u64 file;
    __u64 elapsed;
    /// A negative `errno` on failure.
    __s64 result;
    /// The flags of an open, the offset of a seek, or the bytes that a read or write asks for.
    __u64 argument;
    __s32 descriptor;
    /// Of a seek.
    __u32 whence;
};

enum file_type : uint32_t {
    /// Anything that has a path, except a named pipe.
    TYPE_FILE,
    TYPE_PIPE,
    /// Connected stream sockets.
    TYPE_UNIX,
    TYPE_TCP,
    TYPE_OTHER_SOCKET,
    /// An event counter, a timer or the like. Its calls are not recorded.
    TYPE_ANONYMOUS,
};

/// Describes a file. The PATH records before this one have its path.
struct description {
    __u64 file;
    /// The two ends of a socket, as ports or as inode numbers. `peer` is 0 if it is unknown.
    __u32 own, peer;
    __u32 type, reserved;
};

/// A PATH record has text, which ends in a NUL.
enum path_part : uint16_t {
    /// It continues the path, which may be relative.
    PATH_TEXT,
    /// It continues the path of the folder that the other is relative to.
    PATH_FOLDER,
    /// It is a name that goes in front of that folder's path.
    PATH_PARENT,
};

enum mutex_step : uint16_t {
    /// The thread has slept on the mutex until the record's timestamp.
    MUTEX_WAITED,
    /// The thread has unlocked the mutex, and is about to wake a thread that waits for it.
    MUTEX_RELEASED,
};

struct mutex {
    __u64 address;
    __u64 elapsed;
};

/// Which system calls are recorded. Nothing below is stored in a spool.
enum followed : uint32_t { FOLLOWS_FILES = 1, FOLLOWS_CHANNELS = 2, FOLLOWS_MUTEXES = 4 };

#define KNOWN_FILES 16

/// An entry of a thread's cache of the files that it has described, by descriptor.
struct known_file {
    __u64 file;
    /// When it was described, in units of 2^30 ns.
    __u32 second;
    __u32 type;
};

/// A system call in progress.
struct system_call {
    __u64 since;
    __u64 file;
    __u32 call;
    __u32 type;
};

/// The subject in the cookie of a hook before a system call.
struct system_call_site {
    /// The call's number, or IN_REGISTER plus the number of the register that has it.
    __u16 number;
    /// The register that has the first argument, or NO_REGISTER.
    __u8 first_register;
    /// How far ahead the hook after the call is.
    __u8 distance;
};

#define IN_REGISTER 0x8000
#define NO_REGISTER 0xff

/// Mixes two numbers into a file's key, which is never 0.
static inline __u64 mix_key(__u64 one, __u64 other) { return one * 0x9e3779b97f4a7c15 + other ?: 1; }
