// SPDX-License-Identifier: MIT OR GPL-2.0
// Sets breakpoints at the entries and exits of the selected Java methods, and in the `parfor` workers of SystemDS.
#pragma once
#include <fnmatch.h>

#include "jvmti.h"
#include "scripts.h"

#define BREAKPOINT_BUCKETS 4096
#define PARFOR_WORKER "org.apache.sysds.runtime.controlprogram.parfor.ParWorker"

/// An entry of a hash table. Entries are never removed, so a lookup needs no lock. Among the entries for one
/// instruction, the newest acts first.
struct breakpoint {
    struct breakpoint *next;
    void *method;
    long location;
    enum act act;
    /// The region is a loop iteration, one level deeper than its method.
    __u32 is_inner;
    const struct title_buffer *titled;
};

static struct breakpoint *breakpoints[BREAKPOINT_BUCKETS];
/// The patterns, each ending in a NUL. An empty pattern ends the list.
static char *method_patterns;

static struct breakpoint **bucket_of(void *method, long location) {
    return &breakpoints[((__u64)method / 8 + location * 31) % BREAKPOINT_BUCKETS];
}

static void set_breakpoint(environment tool, struct breakpoint wanted) {
    struct breakpoint *added = malloc(sizeof *added), **bucket = bucket_of(wanted.method, wanted.location);
    if (!added) return;
    *added = wanted;
    do added->next = load_acquire(bucket);
    while (!compare_and_swap(bucket, added->next, added));
    JVMTI(tool, JVMTI_SET_BREAKPOINT, wanted.method, wanted.location);
}

static void read_patterns(void) {
    if (asprintf(&method_patterns, "%s\n", getenv(METHODS_VARIABLE) ?: "") < 0) method_patterns = "";
    for (char *letter = method_patterns; *letter; letter++)
        if (*letter == '\n') *letter = 0;
}

/// Whether a pattern with this sign matches the method. A pattern may omit leading parts of the name, except when it
/// selects from the Java platform's own classes.
static int matches_pattern(const char *name, char sign) {
    int is_platform = !strncmp(name, "java.", 5) || !strncmp(name, "jdk.", 4) || !strncmp(name, "sun.", 4);
    for (const char *pattern = method_patterns; *pattern; pattern += strlen(pattern) + 1) {
        if (*pattern != sign || (sign == '+' && is_platform && strncmp(pattern + 1, name, 4))) continue;
        for (const char *rest = name; rest; rest = strchr(rest, '.'), rest += !!rest)
            if (!fnmatch(pattern + 1, rest, 0)) return 1;
    }
    return 0;
}

struct method {
    void *id;
    const __u8 *code;
    long length;
    const char *file;
    __u32 line;
};

static const struct title_buffer *title_for(const struct method *method, enum part part, const char *name) {
    struct title_buffer *titled = malloc(sizeof *titled);
    if (titled) fill_title(titled, part, "", name, method->file, part == PART_ITERATION ? 0 : method->line);
    return titled;
}

/// If a loop jumps back to the first instruction, only the first hit there is an entry.
static void set_method_breakpoints(environment tool, const struct method *method, enum part part, const char *name) {
    enum act entry = ACT_ENTER;
    for (long at = 0; at < method->length; at = next_instruction(method->code, at)) {
        if (is_return(method->code[at])) set_breakpoint(tool, (struct breakpoint){0, method->id, at, ACT_LEAVE});
        if (branch_target(method->code, at) == 0) entry = ACT_ENTER_ONCE;
    }
    set_breakpoint(tool, (struct breakpoint){0, method->id, 0, entry, 0, title_for(method, part, name)});
}

/// An iteration runs from the condition of the method's last loop to the jump back. Returns whether there is such a
/// loop.
static int set_iteration_breakpoints(environment tool, const struct method *method) {
    long back = -1, test = -1;
    for (long at = 0; at < method->length; at = next_instruction(method->code, at))
        if (branch_target(method->code, at) >= 0 && branch_target(method->code, at) < at) back = at;
    for (long at = back < 0 ? back : branch_target(method->code, back); at < back && test < 0;
         at = next_instruction(method->code, at))
        if (branch_target(method->code, at) > back) test = at;
    if (test < 0) return 0;
    set_breakpoint(tool, (struct breakpoint){0, method->id, back, ACT_LEAVE, 1});
    set_breakpoint(tool, (struct breakpoint){0, method->id, next_instruction(method->code, test), ACT_ENTER, 1,
                                             title_for(method, PART_ITERATION, "parfor iteration")});
    return 1;
}

/// Sets breakpoints if the method is wanted. Returns whether it is a method in which a `parfor` worker runs a task.
static int instrument_method(environment tool, void *class, void *id, const char *name) {
    const char *task = !strcmp(name, PARFOR_WORKER ".executeSetTask")     ? "parfor SET"
                       : !strcmp(name, PARFOR_WORKER ".executeRangeTask") ? "parfor RANGE"
                                                                          : 0;
    int length = 0, line_count = 0;
    __u8 *code = 0;
    if (!(task || (matches_pattern(name, '+') && !matches_pattern(name, '-'))) ||
        JVMTI(tool, JVMTI_GET_BYTECODES, id, &length, &code) || !length)
        return 0;
    char *file = 0;
    struct line_entry *lines = 0;
    JVMTI(tool, JVMTI_GET_SOURCE_FILE, class, &file);
    JVMTI(tool, JVMTI_GET_LINES, id, &line_count, &lines);
    struct method method = {id, code, length, file ?: "", line_count ? lines->line : 0};
    int is_task = task && set_iteration_breakpoints(tool, &method);
    if (is_task || !task) set_method_breakpoints(tool, &method, task ? PART_TASK : PART_FUNCTION, task ?: name);
    JVMTI(tool, JVMTI_DEALLOCATE, code), JVMTI(tool, JVMTI_DEALLOCATE, file), JVMTI(tool, JVMTI_DEALLOCATE, lines);
    return is_task;
}

static void instrument_class(environment tool, void *class) {
    char *signature = 0, *name, full[NAME_BYTES];
    void **methods = 0;
    int count = 0, tasks = 0;
    if (JVMTI(tool, JVMTI_GET_CLASS_SIGNATURE, class, &signature, (void *)0)) return;
    for (char *letter = signature; *letter; letter++) *letter = *letter == '/' ? '.' : *letter == ';' ? 0 : *letter;
    int is_worker = !strcmp(signature + 1, PARFOR_WORKER);
    // The classes that the JVM generates for lambdas only forward calls.
    if (*signature == 'L' && (is_worker || *method_patterns) && !strstr(signature, "$$Lambda"))
        JVMTI(tool, JVMTI_GET_CLASS_METHODS, class, &count, &methods);
    for (int nth = 0; nth < count; nth++) {
        if (JVMTI(tool, JVMTI_GET_METHOD_NAME, methods[nth], &name, (void *)0, (void *)0)) continue;
        snprintf(full, sizeof full, "%s.%s", signature + 1, name);
        tasks += instrument_method(tool, class, methods[nth], full);
        JVMTI(tool, JVMTI_DEALLOCATE, name);
    }
    if (is_worker && tasks != 2) warn("parfor's tasks are missing: this SystemDS runs them otherwise than 3.4 does");
    JVMTI(tool, JVMTI_DEALLOCATE, methods), JVMTI(tool, JVMTI_DEALLOCATE, signature);
}
