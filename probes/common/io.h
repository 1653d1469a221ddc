// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes the records of a system call that has returned. Both kinds of probe see the same registers, and so share this.
// Each declares `describe_descriptor` and `write_path` before it includes this file.
#pragma once
#include "batch.h"
#include "io_records.h"

/// A poll that returns sooner has not waited.
#define MIN_POLL_NS 50000

enum { CURRENT_FOLDER = -100, ERROR_AGAIN = -11 };

struct system_arguments {
    __u64 all[5];
};

static __always_inline int takes_descriptor(enum io_call call) { return call >= IO_CLOSE && call < IO_POLL; }

static __always_inline int is_followed_call(enum io_call call, __u32 followed) {
    if (call == IO_FUTEX) return followed & FOLLOWS_MUTEXES;
    if (call >= IO_READ && call != IO_ASYNCHRONOUS) return followed & (FOLLOWS_FILES | FOLLOWS_CHANNELS);
    return call && followed & FOLLOWS_FILES;
}

/// The C library sleeps on a contended mutex with the value 2, and wakes one thread when it unlocks that.
static __always_inline int is_mutex_call(const struct system_arguments *arguments, enum mutex_step step) {
    enum { COMMAND = 0x7f, WAIT = 0, WAKE = 1 };
    __u32 command = arguments->all[1] & COMMAND, value = arguments->all[2];
    return step == MUTEX_WAITED ? command == WAIT && value == 2 : command == WAKE && value == 1;
}

static __always_inline int is_lock_command(__u32 command) {
    enum { SET_LOCK = 6, AWAIT_LOCK = 7, SET_OWN_LOCK = 37, AWAIT_OWN_LOCK = 38 };
    return command == SET_LOCK || command == AWAIT_LOCK || command == SET_OWN_LOCK || command == AWAIT_OWN_LOCK;
}

/// Whether a call that has returned may get a record. This is cheap, since programs poll in tight loops.
static __always_inline int may_have_record(const struct system_call *open, const struct system_arguments *arguments,
                                           __s64 result) {
    if (open->call == IO_FUTEX) return result != ERROR_AGAIN && is_mutex_call(arguments, MUTEX_WAITED);
    if (open->call == IO_FCNTL) return is_lock_command(arguments->all[1]);
    return open->call != IO_REPLACE_DESCRIPTORS && (result != ERROR_AGAIN || open->call < IO_READ);
}

static __always_inline void write_mutex(struct thread *thread, enum mutex_step step, __u64 address, __u64 elapsed) {
    write_deferred_records(thread);
    struct mutex *record = begin_record(thread);
    *record = (struct mutex){address, elapsed};
    commit_record(thread, record, KIND_MUTEX, sizeof *record)->detail = step;
    thread->tally.unwritten_events += step == MUTEX_WAITED ? 2 : 0;
}

__noinline int write_io(struct thread *thread, __u32 call, const struct io *io) {
    if (!thread || !io) return 0;
    struct io *record = begin_record(thread);
    *record = *io;
    commit_record(thread, record, KIND_IO, sizeof *record)->detail = call;
    thread->tally.unwritten_events += 2;
    return 0;
}

/// Of pipes and sockets, only the transfers are recorded.
static __always_inline int is_followed_file(__u32 type, enum io_call call, __u32 followed) {
    if (type == TYPE_FILE) return followed & FOLLOWS_FILES;
    return type != TYPE_ANONYMOUS && call >= IO_READ && followed & FOLLOWS_CHANNELS;
}

/// Whether a call that takes a path is about its descriptor itself, as the C library's `fstat` is.
static __always_inline int has_empty_path(enum io_call call, const struct system_arguments *arguments) {
    enum { EMPTY_PATH = 0x1000 };
    char first = 0;
    __u64 flags = call == IO_FSTATAT ? arguments->all[3] : call == IO_STATX ? arguments->all[2] : 0;
    if (!(flags & EMPTY_PATH) || (__s32)arguments->all[0] == CURRENT_FOLDER) return 0;
    read_path_byte(&first, arguments->all[1]);
    return !first;
}

/// `thread->now` is the time at which the call has returned. `open->file` is set for a close only.
__noinline int write_system_call(struct thread *thread, struct system_call *open,
                                 const struct system_arguments *arguments, __s64 result, __u32 followed) {
    enum { PEEK = 2, CREAT_FLAGS = 01101 };
    if (!thread || !open || !arguments) return 0;
    const __u64 *all = arguments->all;
    struct io io = {0, thread->now > open->since ? thread->now - open->since : 0, result, all[2], all[0]};
    enum io_call call = open->call;
    if (call == IO_FUTEX) return write_mutex(thread, MUTEX_WAITED, all[0], io.elapsed), 0;
    if ((call == IO_RECV && all[3] & PEEK) || (call == IO_RECVMSG && all[2] & PEEK)) call = IO_PEEK;
    if (call >= IO_POLL && call <= IO_PEEK && (io.elapsed < MIN_POLL_NS || !(followed & FOLLOWS_CHANNELS))) return 0;
    write_deferred_records(thread);
    if (call >= IO_POLL) return write_io(thread, call, &io);

    int has_folder = call == IO_OPENAT || call == IO_OPENAT2 || (call >= IO_FSTATAT && call < IO_CLOSE);
    int is_open = call < IO_STAT;
    if (is_open) io.argument = call == IO_OPEN ? all[1] : call == IO_CREAT ? CREAT_FLAGS : call == IO_OPENAT ? all[2] : 0;
    if (call < IO_CLOSE && (is_open ? result < 0 : !has_empty_path(call, arguments))) {
        write_path(thread, has_folder ? all[0] : CURRENT_FOLDER, has_folder ? all[1] : all[0]);
        return write_io(thread, call, &io);
    }
    if (is_open) io.descriptor = result;
    if (call == IO_LSEEK) io.argument = all[1], io.whence = all[2];
    if (call >= IO_SENDFILE) {
        io.descriptor = call == IO_SENDFILE ? all[1] : all[0];
        io.argument = call == IO_SENDFILE ? all[3] : all[4];
        describe_descriptor(thread, io.descriptor, open, 0);
        io.file = open->file;
        if (io.file && is_followed_file(open->type, call, followed)) write_io(thread, call | IO_SOURCE, &io);
        io.descriptor = call == IO_SENDFILE ? all[0] : all[2];
    }
    if (call != IO_CLOSE) describe_descriptor(thread, io.descriptor, open, is_open);
    io.file = open->file;
    return io.file && is_followed_file(open->type, call, followed) ? write_io(thread, call, &io) : 0;
}
