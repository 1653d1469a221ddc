// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes the records for a runtime's regions (SCRIPT) and for its task graph (GRAPH).
#pragma once
#include "annotations.h"

#define TITLE_TEXT_OFFSET (sizeof(struct script) + sizeof(struct title))
#define WORDS_PER_RELATION (CHUNK_BYTES / 8 - 1)
#define MAX_RELATIONS 256

static __always_inline int switch_recording(struct thread *thread, enum annotation which) {
    return annotate(thread, which, &(struct annotation_hit){});
}

/// Copies a string from the job, and returns its length, which is 0 if it cannot be read.
static __always_inline __u64 read_text(char *to, __u64 from) {
    long bytes = from ? bpf_probe_read_user_str(to, NAME_PART_BYTES, (void *)from) : 1;
    // That BPF helper cannot take a page fault, so fault the page in and try again.
    if (bytes <= 0 && !read_user(to, 1, from)) bytes = bpf_probe_read_user_str(to, NAME_PART_BYTES, (void *)from);
    __u64 length = bytes - 1;
    hide_value(length);
    if (length < NAME_PART_BYTES) return length;
    increment(unreadable_names);
    return 0;
}

/// While the recording is off, writes only the events that can end a region whose entry was recorded.
__noinline int write_region(struct thread *thread, enum act act, struct region *region) {
    struct settings *config = array_entry(&settings, 0);
    if (!thread || !region || !config) return 0;
    __u64 level = region->script.level;
    if (region->part != PART_START_UP && is_paused(thread, config)) {
        if (level >= thread->frames.free_level) return 0;
        act = act == ACT_ENTER ? ACT_UNWIND : act;
    }
    // Only the levels of functions are sure to belong to a single runtime.
    thread->frames.free_level = region->part == PART_FUNCTION ? level + (act == ACT_ENTER) : 1ull << 32;
    write_deferred_records(thread);
    add_metrics(thread, 0);
    struct script *script = begin_record(thread);
    *script = region->script;
    __u64 bytes = sizeof *script;
    if (act == ACT_ENTER) {
        __builtin_memset(script + 1, 0, CHUNK_BYTES - sizeof *script);
        ((struct title *)(script + 1))->part = region->part;
        char *text = (char *)script + TITLE_TEXT_OFFSET;
        if (region->scope == SCOPE_BASE) __builtin_memcpy(text, "base", 4);
        __u64 length = region->scope == SCOPE_BASE ? 4 : read_text(text, region->scope);
        if (length) text[length] = text[length + 1] = ':', length += 2;
        length += read_text(text + length, region->name);
        for (int nth = 0; nth < MAX_CLASSES && region->classes[nth]; nth++) {
            hide_value(length);
            if (length >= CLASSES_END) break;
            text[length] = ',';
            length += 1 + read_text(text + length + 1, region->classes[nth]);
        }
        hide_value(length);
        if (region->classes[0] && length < NAME_PART_BYTES + CLASSES_END) {
            __builtin_memcpy(text + length, METHOD_SUFFIX, sizeof METHOD_SUFFIX);
            length += sizeof METHOD_SUFFIX - 1;
        }
        bytes = TITLE_TEXT_OFFSET + length + 2;
    }
    commit_record(thread, script, KIND_SCRIPT, bytes)->detail = act;
    thread->tally.unwritten_events++;
    return 0;
}

struct relation_words {
    __u64 all[REGISTER_ARGUMENTS - 1];
};

__noinline int write_relation(struct thread *thread, enum relation relation, struct relation_words *words,
                              __u32 count) {
    if (!thread || !words) return 0;
    write_deferred_records(thread);
    struct relation_words *record = begin_record(thread);
    *record = *words;
    commit_record(thread, record, KIND_GRAPH, count * 8)->detail = relation;
    return 0;
}

__noinline int write_relation_chunk(struct thread *thread, enum relation relation, __u64 subject, __u64 count,
                                    __u64 from) {
    if (!thread) return 0;
    __u64 *record = begin_record(thread);
    hide_value(count);
    if (count > WORDS_PER_RELATION) count = WORDS_PER_RELATION;
    *record = subject;
    if (read_user(record + 1, count * 8, from))
        increment(lost_dependencies);
    else
        commit_record(thread, record, KIND_GRAPH, 8 + count * 8)->detail = relation;
    return 0;
}

/// Relates the subject to each element of an array in the job's memory, in as many records as that takes.
__noinline int write_relation_array(struct thread *thread, enum relation relation, __u64 subject, __u64 count,
                                    __u64 from) {
    if (!thread) return 0;
    write_deferred_records(thread);
    if (count > MAX_RELATIONS * WORDS_PER_RELATION) increment(lost_dependencies);
    for (__u64 done = 0; done < MAX_RELATIONS * WORDS_PER_RELATION; done += WORDS_PER_RELATION) {
        __u64 left = count - done;
        hide_value(left);
        if ((__s64)left <= 0) break;
        write_relation_chunk(thread, relation, subject, left, from + done * 8);
    }
    return 0;
}
