// SPDX-License-Identifier: MIT OR GPL-2.0
// What the runtimes that are traced in the process have in common.
#pragma once
#include "events.h"
#include "threads.h"

#define TITLE_TEXT_BYTES 744

/// What follows a `script` on entering.
struct titled {
    __u64 bytes;
    struct title title;
    char text[TITLE_TEXT_BYTES];
};

_Static_assert(sizeof(struct header) + sizeof(struct script) + sizeof(struct titled) <= BATCH_BYTES, "it must fit");

/// The name is `scope.name`, unless the scope is empty. A long path keeps its end.
static void entitle(struct titled *to, enum part part, const char *scope, const char *name, const char *file,
                    __u32 line) {
    *to = (struct titled){.title = {line, part}};
    snprintf(to->text, NAME_BYTES, "%s%s%s", scope, *scope ? "." : "", name);
    __u64 start = strlen(to->text) + 1, room = sizeof to->text - start - 1, length = strlen(file);
    __u64 kept = length < room ? length : room;
    memcpy(to->text + start, file + length - kept, kept);
    to->bytes = sizeof to->title + start + kept + 1;
}

static int is_asked_for(const char *runtime) {
    const char *all = getenv(RUNTIMES_VARIABLE);
    return all && strstr(all, runtime);
}

/// Returns whether there is a recorder.
static int join_recording(void) {
    KEEP_ERRNO;
    find_recorder();
    ANSWER answer = ask(PURPOSE_CONTROL_BLOCK, 0);
    if (!control_block && answer.count) control_block = map(answer.descriptors[0], sizeof *control_block, PROT_READ | PROT_WRITE, MAP_SHARED);
    return answer.count && control_block && prepare_threads();
}

/// Room for a record of up to BATCH_BYTES that is no part of an MPI call. What came earlier has been sent.
static __always_inline void *begin_user_event(struct thread *thread) {
    begin_change(thread);
    thread->now = read_clock(&thread->clock);
    if (thread->call.sp && !thread->call.announced)
        write_enter(thread, thread->plan);
    else
        write_polls(thread);
    if (thread->batch_bytes) flush(thread);
    return begin_record(thread);
}

static __always_inline void end_user_event(struct thread *thread, void *body, enum kind kind, __u16 detail, __u32 bytes) {
    commit_record(thread, body, kind, bytes)->detail = detail;
    thread->tally.traps++;
    thread->tally.unwritten_events++;
    end_change(thread);
}

static void write_script(struct thread *thread, enum act act, struct script script, const struct titled *titled) {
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
    __sync_fetch_and_add(&control_block->switches, 1);
}
