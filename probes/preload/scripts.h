// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes the records for the runtimes that the preloaded library traces: Python and Java.
#pragma once
#include "events.h"
#include "threads.h"

#define TITLE_TEXT_BYTES 744

/// The `title` that follows a `script`, with its strings. `bytes` counts both.
struct title_buffer {
    __u64 bytes;
    struct title title;
    char text[TITLE_TEXT_BYTES];
};

_Static_assert(sizeof(struct header) + sizeof(struct script) + sizeof(struct title_buffer) <= BATCH_BYTES,
               "a SCRIPT record must fit into a batch");

/// The name becomes `scope.name`, unless the scope is empty. A path that is too long loses its start.
static void fill_title(struct title_buffer *to, enum part part, const char *scope, const char *name, const char *file,
                       __u32 line) {
    *to = (struct title_buffer){.title = {line, part}};
    snprintf(to->text, NAME_BYTES, "%s%s%s", scope, *scope ? "." : "", name);
    __u64 start = strlen(to->text) + 1, room = sizeof to->text - start - 1, length = strlen(file);
    __u64 kept = length < room ? length : room;
    memcpy(to->text + start, file + length - kept, kept);
    to->bytes = sizeof to->title + start + kept + 1;
}

static int is_runtime_enabled(const char *runtime) {
    const char *all = getenv(RUNTIMES_VARIABLE);
    return all && strstr(all, runtime);
}

/// Connects a process that may have no MPI. Returns whether there is a recorder.
static int join_recording(void) {
    KEEP_ERRNO;
    find_recorder();
    REPLY reply = ask_recorder(PURPOSE_CONTROL_BLOCK, 0);
    if (!control_block && reply.count)
        control_block = map(reply.descriptors[0], sizeof *control_block, PROT_READ | PROT_WRITE, MAP_SHARED);
    let_recorder_read(&reply);
    return reply.count && control_block && prepare_threads();
}

/// Returns room for a record of up to BATCH_BYTES that is not part of an MPI call, after sending all earlier records.
static __always_inline void *begin_user_event(struct thread *thread) {
    begin_update(thread);
    thread->now = read_clock(&thread->clock);
    if (thread->call.sp && !thread->call.announced)
        write_enter(thread, thread->plan);
    else
        write_polls(thread);
    if (thread->batch_bytes) flush(thread);
    return begin_record(thread);
}

static __always_inline void end_user_event(struct thread *thread, void *body, enum kind kind, __u16 detail,
                                           __u32 bytes) {
    commit_record(thread, body, kind, bytes)->detail = detail;
    thread->tally.traps++;
    thread->tally.unwritten_events++;
    end_update(thread);
}

static void write_script(struct thread *thread, enum act act, struct script script, const struct title_buffer *titled) {
    if (!thread) return;
    struct script *record = begin_user_event(thread);
    __u32 bytes = titled ? titled->bytes : 0;
    *record = script;
    if (titled) copy_words((__u64 *)(record + 1), (const __u64 *)&titled->title, (bytes + 7) / 8);
    end_user_event(thread, record, KIND_SCRIPT, act, sizeof script + bytes);
}

static void write_switch(struct thread *thread, enum annotation which) {
    struct note *note = begin_user_event(thread);
    *note = (struct note){};
    end_user_event(thread, note, KIND_NOTE, which, sizeof *note);
    fetch_add_relaxed(&control_block->switches, 1);
}
