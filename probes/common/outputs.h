// SPDX-License-Identifier: MIT OR GPL-2.0
// Records what a call's pointer arguments point to, after the call has returned.
#pragma once
#include "objects.h"
#include "events.h"

/// The most iterations that `bpf_loop` accepts.
#define MAX_ROUNDS (1 << 23)

/// The state of a loop over an array in the job's memory.
struct span {
    struct thread *thread;
    __u64 from, left;
    __u8 position;
};

/// Writes one DATA record and returns its length. A record stops at the end of a page, so that all the readable part of
/// an array of unknown length is recorded.
__noinline __u64 write_chunk(struct thread *thread, __u64 from, __u64 bytes, __u8 position) {
    __u64 in_page = PAGE_BYTES - from % PAGE_BYTES;
    if (!thread) return 0;
    if (bytes > in_page) bytes = in_page;
    hide_value(bytes);
    if (bytes > CHUNK_BYTES) bytes = CHUNK_BYTES;
    void *data = begin_record(thread);
    if (!bytes || read_user(data, bytes, from)) return 0;
    commit_data(thread, data, position, bytes);
    return bytes;
}

static long next_chunk(__u32 index, struct span *span) {
    __u64 bytes = write_chunk(span->thread, span->from, span->left, span->position);
    span->from += bytes;
    span->left -= bytes;
    return !bytes;
}
LOOP_BODY(next_chunk)

__noinline int write_bytes(struct thread *thread, __u64 from, __u64 bytes, __u8 position) {
    struct span span = {thread, from, bytes, position};
    repeat(MAX_ROUNDS, next_chunk, &span);
    return 0;
}

/// Writes the size of one datatype of an array. It extends the previous element's record until that record is full.
__noinline int write_type(struct thread *thread, __u64 from, __u32 index, __u8 position) {
    WITH_LIBRARY(thread, 0);
    __u64 slot = index % (CHUNK_BYTES / 8);
    thread->batch_bytes -= slot ? sizeof(struct header) + slot * 8 : 0;
    __u64 *sizes = begin_record(thread);
    sizes[slot] = type_size(thread, library, read_handle(library, from + (__u64)index * library->handle_bytes));
    commit_data(thread, sizes, position, (slot + 1) * 8);
    return 0;
}

static long next_type(__u32 index, struct span *span) {
    write_type(span->thread, span->from, index, span->position);
    return 0;
}
LOOP_BODY(next_type)

static long next_degree(__u32 index, struct span *span) {
    __s32 degree = read_int(span->from + index * 4ull);
    struct thread *thread = span->thread;
    thread->scratch[0] += degree;
    return 0;
}
LOOP_BODY(next_degree)

/// The result is not positive if the call ignores the array on this rank, or if the array's length is unknown.
__noinline __s32 array_length(struct thread *thread, enum length length, __u8 position) {
    WITH_PLAN(thread, 0);
    __s32 given = argument(thread, position);
    if (length == LENGTH_ARGUMENT) return given;
    if (length == LENGTH_NEIGHBOURS) return MAX_NEIGHBOURS;
    if (length == LENGTH_DEGREES) {
        struct span span = {thread, argument(thread, position + 2)};
        thread->scratch[0] = 0;
        repeat(given, next_degree, &span);
        return thread->scratch[0];
    }
    struct comm comm = {};
    __s32 root = argument(thread, plan->at.root);
    describe_comm(thread, library, handle_in(library, argument(thread, plan->at.comm)), &comm);
    if (length == LENGTH_PEERS_AT_ROOT && root != comm.rank && root != library->root) return 0;
    if (length == LENGTH_PEERS_UNLESS_IN_PLACE && argument(thread, plan->at.send_buffer) == library->in_place) return 0;
    return length == LENGTH_MEMBERS ? comm.size : comm.remote_size;
}

__noinline int write_output(struct thread *thread, __u32 index) {
    WITH_PLAN(thread, 0);
    __u64 at = index;
    hide_value(at);
    if (at >= MAX_OUTPUTS) return 0;
    struct output output = plan->outputs[at];
    __u64 from = argument(thread, output.argument);

    set_checked_reads(output.reading == READING_COMM || output.reading == READING_STRING);
    if (output.reading == READING_INT || output.reading == READING_HANDLE) {
        __u64 *value = begin_record(thread);
        *value = output.reading == READING_INT ? read_int(from) : read_handle(library, from);
        commit_data(thread, value, output.argument, sizeof *value);
    } else if (output.reading == READING_COMM) {
        struct comm *comm = begin_record(thread);
        describe_comm(thread, library, read_handle(library, from), comm);
        commit_record(thread, comm, KIND_COMM, sizeof *comm);
    } else if (output.reading == READING_STRING) {
        // The merge cuts the string at its first NUL.
        write_bytes(thread, from, output.width * CHUNK_BYTES, output.argument);
    } else {
        __s32 length = array_length(thread, output.length, output.length_argument);
        struct span span = {thread, from, 0, output.argument};
        if (length <= 0) return 0;
        set_checked_reads(output.length == LENGTH_NEIGHBOURS || output.length == LENGTH_PEERS_AT_ROOT);
        if (output.reading == READING_TYPES)
            repeat(length, next_type, &span);
        else
            write_bytes(thread, from, (__u64)length * output.width, output.argument);
    }
    return 0;
}
