// SPDX-License-Identifier: MIT OR GPL-2.0
// The records of a runtime's regions and of its graph of tasks.
#pragma once
#include "annotations.h"

#define TITLED_BYTES (sizeof(struct script) + sizeof(struct title))
#define WORDS_A_RELATION (CHUNK_BYTES / 8 - 1)
#define MAX_RELATIONS 256
/// Each of the two parts of a name.
#define WORD_BYTES 112
/// In place of an address: R has the name of `base` nowhere near its namespace.
#define SCOPE_BASE 1

/// A name is one of these texts in the job's memory, or both with `::` between them. Without either it is empty.
struct region {
    struct script script;
    __u64 scope, name;
    __u32 part;
};

/// Returns its length, which is 0 if it cannot be read.
static __always_inline __u64 read_text(char *to, __u64 from) {
    long bytes = from ? bpf_probe_read_user_str(to, WORD_BYTES, (void *)from) : 1;
    // That helper takes no page fault.
    if (bytes <= 0 && !read_user(to, 1, from)) bytes = bpf_probe_read_user_str(to, WORD_BYTES, (void *)from);
    __u64 length = bytes - 1;
    opaque(length);
    if (length < WORD_BYTES) return length;
    count(unreadable_names);
    return 0;
}

/// While the recording is off, only what can end a recorded region is written.
__noinline int write_script(struct thread *thread, enum act act, struct region *region) {
    struct settings *config = entry(&settings, 0);
    if (!thread || !region || !config) return 0;
    __u64 level = region->script.level;
    if (region->part != PART_START_UP && is_paused(thread, config)) {
        if (level >= thread->frames.free_level) return 0;
        act = act == ACT_ENTER ? ACT_UNWIND : act;
    }
    // Only the levels of functions are sure to be those of one runtime.
    thread->frames.free_level = region->part == PART_FUNCTION ? level + (act == ACT_ENTER) : 1ull << 32;
    catch_up(thread);
    add_metrics(thread, 0);
    struct script *script = begin_record(thread);
    *script = region->script;
    __u64 bytes = sizeof *script;
    if (act == ACT_ENTER) {
        __builtin_memset(script + 1, 0, CHUNK_BYTES - sizeof *script);
        ((struct title *)(script + 1))->part = region->part;
        char *text = (char *)script + TITLED_BYTES;
        if (region->scope == SCOPE_BASE) __builtin_memcpy(text, "base", 4);
        __u64 length = region->scope == SCOPE_BASE ? 4 : read_text(text, region->scope);
        if (length) text[length] = text[length + 1] = ':', length += 2;
        bytes = TITLED_BYTES + length + read_text(text + length, region->name) + 2;
    }
    commit_record(thread, script, KIND_SCRIPT, bytes)->detail = act;
    thread->tally.unwritten_events++;
    return 0;
}

struct relation_words {
    __u64 all[5];
};

__noinline int relate(struct thread *thread, enum relation relation, struct relation_words *words, __u32 count) {
    if (!thread || !words) return 0;
    catch_up(thread);
    struct relation_words *record = begin_record(thread);
    *record = *words;
    commit_record(thread, record, KIND_GRAPH, count * 8)->detail = relation;
    return 0;
}

__noinline int relate_to_some(struct thread *thread, enum relation relation, __u64 subject, __u64 count, __u64 from) {
    if (!thread) return 0;
    __u64 *record = begin_record(thread);
    opaque(count);
    if (count > WORDS_A_RELATION) count = WORDS_A_RELATION;
    *record = subject;
    if (read_user(record + 1, count * 8, from))
        count(lost_dependencies);
    else
        commit_record(thread, record, KIND_GRAPH, 8 + count * 8)->detail = relation;
    return 0;
}

/// For an array in the job's memory.
__noinline int relate_to_all(struct thread *thread, enum relation relation, __u64 subject, __u64 count, __u64 from) {
    if (!thread) return 0;
    catch_up(thread);
    if (count > MAX_RELATIONS * WORDS_A_RELATION) count(lost_dependencies);
    for (__u64 done = 0; done < MAX_RELATIONS * WORDS_A_RELATION; done += WORDS_A_RELATION) {
        __u64 left = count - done;
        opaque(left);
        if ((__s64)left <= 0) break;
        relate_to_some(thread, relation, subject, left, from + done * 8);
    }
    return 0;
}
