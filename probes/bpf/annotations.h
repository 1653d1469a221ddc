// SPDX-License-Identifier: MIT OR GPL-2.0
// Records annotations: the USDT probes of `rtrace.h`, and those of other programs.
#pragma once
#include "user_events.h"
#include "switches.h"

/// Copies a name from the job, and returns its size including the NUL.
static __always_inline long read_name(char *to, __u64 from, __u64 length) {
    if (length < MAX_NAME_LENGTH) {
        hide_value(length);
        if (length >= NAME_BYTES) length = NAME_BYTES - 1;
        to[length] = 0;
        return read_user(to, length, from) ?: length + 1;
    }
    long bytes = bpf_probe_read_user_str(to, NAME_BYTES, (void *)from);
    if (bytes > 0) return bytes;
    // That BPF helper cannot take a page fault, and the program may never have touched the name. Fault its pages in.
    read_user(to, 1, from);
    read_user(to, 1, from + NAME_BYTES - 1);
    return bpf_probe_read_user_str(to, NAME_BYTES, (void *)from);
}

struct annotation_hit {
    __u64 name, length;
    struct note note;
};

__noinline int annotate(struct thread *thread, enum annotation annotation, struct annotation_hit *hit) {
    struct settings *config = array_entry(&settings, 0);
    if (!thread || !hit || !config) return 0;
    int is_switch = annotation == ANNOTATION_ON || annotation == ANNOTATION_OFF;
    int is_region_boundary = annotation == ANNOTATION_BEGIN || annotation == ANNOTATION_END;
    if (is_switch) {
        set_switch(thread, switch_word(thread->now, annotation == ANNOTATION_OFF));
        // Take the time again, so that the last events of other threads come before the switch.
        if (annotation == ANNOTATION_OFF) thread->now = bpf_ktime_get_ns();
    }
    hit->note.hidden = !is_switch && is_paused(thread, config);
    if (hit->note.hidden && !is_region_boundary) return 0;
    write_deferred_records(thread);
    if (is_region_boundary) add_metrics(thread, 0);
    struct note *note = begin_record(thread);
    *note = hit->note;
    long bytes = is_switch || note->function ? 0 : read_name((char *)(note + 1), hit->name, hit->length);
    if (bytes < 0) {
        increment(unreadable_names);
        return 0;
    }
    commit_record(thread, note, KIND_NOTE, sizeof *note + bytes)->detail = annotation;
    thread->tally.unwritten_events++;
    return 0;
}
