// SPDX-License-Identifier: MIT OR GPL-2.0
// A JVMTI agent. It records the names of Java threads, garbage collections, and the breakpoints that `java_methods.h`
// sets.
#pragma once
#include "java_methods.h"

static int has_virtual_threads;
/// Whether the JVM reports this thread's exceptions. That slows them down, so it starts at the first breakpoint.
static __thread int sees_exceptions;

/// A method's level is twice its stack depth, which leaves a level in between for its loop iterations.
static __u32 java_level(environment tool) {
    int frames = 0;
    JVMTI(tool, JVMTI_GET_FRAME_COUNT, (void *)0, &frames);
    return 2 * frames;
}

/// A virtual thread can move to another kernel thread at any time, so its methods cannot be recorded.
static int is_virtual(environment jni, void *thread) {
    return has_virtual_threads && ((__u8 (*)(environment, void *))(*jni)[JNI_IS_VIRTUAL_THREAD])(jni, thread);
}

static void on_breakpoint(environment tool, environment jni, void *thread, void *method, long location) {
    static int has_warned;
    if (is_virtual(jni, thread)) {
        if (!exchange_relaxed(&has_warned, 1)) warn("the methods that virtual threads run are left out");
        return;
    }
    if (!sees_exceptions) sees_exceptions = !JVMTI(tool, JVMTI_SET_EVENT_MODE, 1, EVENT_EXCEPTION_CATCH, thread);
    __u32 level = java_level(tool), done = 0;
    for (const struct breakpoint *one = load_acquire(bucket_of(method, location)); one; one = one->next) {
        // A class that is loaded while the agent starts may have got its breakpoints twice.
        if (one->method != method || one->location != location || done & 1 << one->act) continue;
        done |= 1 << one->act;
        write_script(current_thread(), one->act, (struct script){(__u64)method, level + one->is_inner, RUNTIME_JAVA},
                     one->titled);
    }
}

static void on_catch(environment tool, environment jni, void *thread) {
    if (!is_virtual(jni, thread))
        write_script(current_thread(), ACT_UNWIND, (struct script){0, java_level(tool) + 2, RUNTIME_JAVA}, 0);
}

static void on_thread_start(environment tool, environment jni, void *thread) {
    struct thread_info info;
    struct title_buffer titled;
    if (JVMTI(tool, JVMTI_GET_THREAD_INFO, thread, &info)) return;
    fill_title(&titled, PART_FUNCTION, "", info.name ?: "", "", 0);
    JVMTI(tool, JVMTI_DEALLOCATE, info.name);
    // The main thread attaches again under this name, to shut the JVM down.
    if (strcmp(titled.text, "DestroyJavaVM"))
        write_script(current_thread(), ACT_NAME_THREAD, (struct script){.runtime = RUNTIME_JAVA}, &titled);
}

/// The thread may have been renamed, and may have died of an exception.
static void on_thread_end(environment tool, environment jni, void *thread) {
    if (sees_exceptions) write_script(current_thread(), ACT_UNWIND, (struct script){.runtime = RUNTIME_JAVA}, 0);
    sees_exceptions = 0;
    on_thread_start(tool, jni, thread);
}

static void on_collection_start(void) {
    static const struct title_buffer titled = {sizeof(struct title) + 2, {.part = PART_COLLECTION}};
    write_script(current_thread(), ACT_ENTER, (struct script){0, COLLECTION_LEVEL, RUNTIME_JAVA}, &titled);
}

static void on_collection_finish(void) {
    write_script(current_thread(), ACT_LEAVE, (struct script){0, COLLECTION_LEVEL, RUNTIME_JAVA}, 0);
}

static void on_class(environment tool, environment jni, void *thread, void *class) { instrument_class(tool, class); }

static void on_vm_init(environment tool, environment jni) {
    has_virtual_threads = ((int (*)(environment))(*jni)[JNI_GET_VERSION])(jni) >= JNI_WITH_VIRTUAL_THREADS;
    void **classes = 0;
    int count = 0;
    if (JVMTI(tool, JVMTI_SET_EVENT_MODE, 1, EVENT_BREAKPOINT, (void *)0)) return;
    JVMTI(tool, JVMTI_SET_EVENT_MODE, 1, EVENT_CLASS_PREPARE, (void *)0);
    if (*method_patterns) JVMTI(tool, JVMTI_GET_LOADED_CLASSES, &count, &classes);
    for (int nth = 0; nth < count; nth++) instrument_class(tool, classes[nth]);
    JVMTI(tool, JVMTI_DEALLOCATE, classes);
}

/// Only one agent can use breakpoints, and a debugger that is refused them ends the JVM.
static int has_debugger(void) {
    char line[4096];
    int found = strstr(getenv("JAVA_TOOL_OPTIONS") ?: "", "jdwp") || strstr(getenv("JDK_JAVA_OPTIONS") ?: "", "jdwp");
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    for (size_t bytes; arguments && (bytes = fread(line, 1, sizeof line, arguments));)
        found |= !!memmem(line, bytes, "jdwp", 4);
    if (arguments) fclose(arguments);
    return found;
}

/// Always returns 0, since any other result would end the JVM.
__attribute__((visibility("default"))) int Agent_OnLoad(environment machine, char *options, void *reserved) {
    static void *const callbacks[] = {
        [EVENT_VM_INIT] = on_vm_init,
        [EVENT_THREAD_START] = on_thread_start,
        [EVENT_THREAD_END] = on_thread_end,
        [EVENT_CLASS_PREPARE] = on_class,
        [EVENT_EXCEPTION_CATCH] = on_catch,
        [EVENT_BREAKPOINT] = on_breakpoint,
        [EVENT_COLLECTION_START] = on_collection_start,
        [EVENT_COLLECTION_FINISH] = on_collection_finish,
    };
    environment tool;
    int (*get_environment)(environment, environment *, int) = (*machine)[JVM_GET_ENVIRONMENT];
    if (!join_recording() || get_environment(machine, &tool, JVMTI_VERSION)) return 0;
    read_patterns();
    __u32 for_methods[4] = {CAN_GET_BYTECODES | CAN_GET_SOURCE_FILES | CAN_GET_LINES | CAN_SEE_EXCEPTIONS |
                            CAN_SET_BREAKPOINTS};
    if (has_debugger() || JVMTI(tool, JVMTI_ADD_CAPABILITIES, for_methods))
        warn("Java's methods and tasks are missing: the JVM has a debugger, or does not allow breakpoints");
    JVMTI(tool, JVMTI_ADD_CAPABILITIES, (__u32[4]){CAN_SEE_COLLECTIONS});
    JVMTI(tool, JVMTI_SET_CALLBACKS, callbacks + EVENT_VM_INIT,
          (int)(sizeof callbacks - EVENT_VM_INIT * sizeof *callbacks));
    int events[] = {EVENT_VM_INIT, EVENT_THREAD_START, EVENT_THREAD_END, EVENT_COLLECTION_START,
                    EVENT_COLLECTION_FINISH};
    for (int nth = 0; nth < sizeof events / sizeof *events; nth++)
        JVMTI(tool, JVMTI_SET_EVENT_MODE, 1, events[nth], (void *)0);
    return 0;
}
