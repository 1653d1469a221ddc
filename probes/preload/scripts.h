// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes the records of runtimes, and the switches of the recording.
#pragma once
#include "arguments.h"
#include "sites.h"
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
    if (!map_shared_memory(&reply, 0) || !prepare_threads()) return 0;
    allow_recorder_access();
    return 1;
}

/// The user switches the recording for the whole job, and an annotation for its own process. The later switch wins.
static __always_inline int is_paused(const struct thread *thread) {
    __u64 general = load_relaxed(&control_block->switched), own = load_relaxed(&own_switch);
    if (marks) {
        __u64 owner = load_relaxed(&process_marks(thread)->switch_owner);
        // Another process may have overwritten the switch. The merge then decides.
        if (owner && owner != thread->thread_buffer.pid) return 0;
        own = load_relaxed(&process_marks(thread)->switched);
    }
    return (own > general ? own : general) & 1;
}

/// Writes the deferred CALL of an open poll, or the folded polls, since they happened before the next record.
static __always_inline void write_deferred_records(struct thread *thread) {
    if (thread->call.sp && !thread->call.announced)
        write_enter(thread, thread->plan);
    else
        write_polls(thread);
}

/// Returns room for a record of up to BATCH_BYTES that is not part of an MPI call, after sending all earlier records.
/// The buffer must have been claimed.
static __always_inline void *begin_user_event(struct thread *thread) {
    thread->now = read_clock(&thread->clock);
    write_deferred_records(thread);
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
    if (!thread || !(thread = claim_buffer(thread))) return;
    struct script *record = begin_user_event(thread);
    __u32 bytes = titled ? titled->bytes : 0;
    *record = script;
    if (titled) copy_words((__u64 *)(record + 1), (const __u64 *)&titled->title, (bytes + 7) / 8);
    end_user_event(thread, record, KIND_SCRIPT, act, sizeof script + bytes);
}

static int switch_recording(struct thread *thread, enum annotation which) {
    if (!(thread = claim_buffer(thread))) return 0;
    begin_user_event(thread);
    __u64 switched = switch_word(thread->now, which == ANNOTATION_OFF);
    if (marks) store_relaxed(&process_marks(thread)->switch_owner, thread->thread_buffer.pid);
    store_relaxed(marks ? &process_marks(thread)->switched : &own_switch, switched);
    // Take the time again, so that the last events of other threads come before a pause.
    if (which == ANNOTATION_OFF) thread->now = read_clock(&thread->clock);
    write_switch_record(thread, which);
    end_update(thread);
    fetch_add_relaxed(&control_block->switches, 1);
    return 0;
}

/// Copies a string of at most `room` bytes from the job, and returns its length.
static __always_inline __u64 copy_text(char *to, const char *from, __u64 room) {
    __u64 length = 0;
    for (; from && length < room && from[length]; length++) to[length] = from[length];
    return length;
}

/// No recorded region of a runtime is open at this level, or deeper.
static __thread __u64 free_level = -1;

/// While the recording is off, writes only the events that can end a region whose entry was recorded.
static int write_region(struct thread *thread, enum act act, const struct region *region) {
    if (region->part != PART_START_UP && is_paused(thread)) {
        if (region->script.level >= free_level) return 0;
        act = act == ACT_ENTER ? ACT_UNWIND : act;
    }
    free_level = region->part == PART_FUNCTION ? region->script.level + (act == ACT_ENTER) : -1ull;
    if (!(thread = claim_buffer(thread))) return 0;
    struct script *script = begin_user_event(thread);
    *script = region->script;
    char *end = (char *)(script + 1);
    if (act == ACT_ENTER) {
        *(struct title *)end = (struct title){.part = region->part};
        end += sizeof(struct title);
        const char *text = end;
        __u64 length = copy_text(end, region->scope == SCOPE_BASE ? "base" : (char *)region->scope, NAME_PART_BYTES - 1);
        if (length) end[length] = end[length + 1] = ':', end += length + 2;
        end += copy_text(end, (char *)region->name, NAME_PART_BYTES - 1);
        for (int nth = 0; nth < MAX_CLASSES && region->classes[nth] && (__u64)(end - text) < CLASSES_END; nth++) {
            *end++ = ',';
            end += copy_text(end, (char *)region->classes[nth], NAME_PART_BYTES - 1);
        }
        if (region->classes[0] && (__u64)(end - text) < NAME_PART_BYTES + CLASSES_END)
            end += copy_text(end, METHOD_SUFFIX, sizeof METHOD_SUFFIX);
        // The name's NUL, an empty source file, and padding.
        end = (char *)put(put((__u8 *)end, 0), 0) - 14;
    }
    end_user_event(thread, script, KIND_SCRIPT, act, end - (char *)script);
    return 0;
}
