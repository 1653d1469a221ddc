// SPDX-License-Identifier: MIT OR GPL-2.0
// Records Python's functions through a profile function. It uses only calls of the C API, and relies on no object's
// layout.
#pragma once
#include <dlfcn.h>

#include "scripts.h"

#define FIRST_PYTHON 0x030b
#define LAST_PYTHON 0x030f
#define PYTHON_3_12 0x030c
#define CACHED_CODES 2048
/// Levels start high, because a thread may return from frames that it entered before tracing began.
#define FIRST_PYTHON_LEVEL (1 << 20)

enum { PYTHON_CALL = 0, PYTHON_RETURN = 3, PYTHON_RAW_MEMORY = 0, PYTHON_FAST_CALL = 0x80 };

struct allocator {
    void *context;
    void *(*allocate)(void *, size_t);
    void *allocate_zeroed, *reallocate;
    void (*free)(void *, void *);
};

struct method_definition {
    const char *name;
    void *function;
    int flags;
    const char *help;
};

#define PYTHON_FUNCTIONS(F)                                                   \
    F(void, Py_DecRef, void *)                                                \
    F(void, Py_IncRef, void *)                                                \
    F(const unsigned char *, PyBytes_AsString, void *)                        \
    F(void *, PyCFunction_NewEx, struct method_definition *, void *, void *)  \
    F(void *, PyCode_GetCode, void *)                                         \
    F(void *, PyDict_GetItemString, void *, const char *)                     \
    F(void, PyErr_Clear, void)                                                \
    F(void, PyEval_SetProfile, int (*)(void *, void *, int, void *), void *)  \
    F(void *, PyFrame_GetCode, void *)                                        \
    F(void *, PyFrame_GetGlobals, void *)                                     \
    F(int, PyFrame_GetLasti, void *)                                          \
    F(void *, PyImport_GetModuleDict, void)                                   \
    F(long, PyLong_AsLong, void *)                                            \
    F(void, PyMem_GetAllocator, int, struct allocator *)                      \
    F(void, PyMem_SetAllocator, int, struct allocator *)                      \
    F(void *, PyObject_GetAttrString, void *, const char *)                   \
    F(int, PyObject_SetAttrString, void *, const char *, void *)              \
    F(int, PySys_AddAuditHook, int (*)(const char *, void *, void *), void *) \
    F(void *, PyTuple_GetItem, void *, long)                                  \
    F(long, PyTuple_Size, void *)                                             \
    F(const char *, PyUnicode_AsUTF8, void *)

static struct {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    PYTHON_FUNCTIONS(DECLARE)
    void *none;
    /// This Python reports None, not null, as the result of a frame that an exception leaves.
    int hides_exceptions;
} python;

static __thread struct {
    __u32 level;
    int is_profiled;
} interpreter;

/// An entry of a thread's cache of code objects. It owns a reference, so that no other code object can reuse the
/// address.
struct cached_code {
    void *code;
    /// ANNOTATION_ON or ANNOTATION_OFF for a function that switches the recording; otherwise 0.
    __u32 switches;
    __u16 sets_profiler, starts_thread;
    struct title_buffer titled;
};

static const char *python_text(void *object) {
    const char *text = object ? python.PyUnicode_AsUTF8(object) : 0;
    if (!text) python.PyErr_Clear();
    return text ?: "";
}

COLD void cache_code(struct cached_code *known, void *code, void *frame) {
    KEEP_ERRNO;
    void *globals = python.PyFrame_GetGlobals(frame), *name = python.PyObject_GetAttrString(code, "co_qualname");
    void *file = python.PyObject_GetAttrString(code, "co_filename");
    void *line = python.PyObject_GetAttrString(code, "co_firstlineno"), *evicted = known->code;
    const char *module = python_text(python.PyDict_GetItemString(globals, "__name__")), *text = python_text(name);
    if (!strcmp(module, "__main__") || !strcmp(module, "__mp_main__")) module = "";
    fill_title(&known->titled, PART_FUNCTION, module, text, python_text(file), line ? python.PyLong_AsLong(line) : 0);
    known->switches = !strcmp(text, "rtrace_on") ? ANNOTATION_ON : !strcmp(text, "rtrace_off") ? ANNOTATION_OFF : 0;
    python.Py_IncRef(known->code = code);
    void *names = python.PyObject_GetAttrString(code, "co_names");
    known->starts_thread = !strcmp(known->titled.text, "threading.Thread.start");
    known->sets_profiler = 0;
    // `threading.setprofile` affects only future threads, so that module does not count.
    for (long nth = 0; names && strcmp(module, "threading") && nth < python.PyTuple_Size(names); nth++)
        known->sets_profiler |= !strcmp(python_text(python.PyTuple_GetItem(names, nth)), "setprofile");
    void *used[] = {globals, name, names, file, line, evicted};
    for (int nth = 0; nth < sizeof used / sizeof *used; nth++) python.Py_DecRef(used[nth]);
}

static void profile_new_threads(void);

static void enter_frame(struct thread *thread, struct script script, void *frame) {
    if (!thread->cache) {
        KEEP_ERRNO;
        thread->cache_bytes = CACHED_CODES * sizeof(struct cached_code);
        thread->cache = map(-1, thread->cache_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        if (!thread->cache) return warn("Python's functions are missing: there was no memory for their names");
    }
    void *code = python.PyFrame_GetCode(frame);
    struct cached_code *known =
        (struct cached_code *)thread->cache + (__u32)((__u64)code / 16 * MODEL_HASH) / (0x100000000 / CACHED_CODES);
    if (known->code != code) cache_code(known, code, frame);
    python.Py_DecRef(code);
    if (known->starts_thread) profile_new_threads();
    // Remove rtrace's profile function first. Otherwise the job's own would be told of the return from the call that
    // sets it, and Python's `profile` module fails on that.
    if (known->sets_profiler)
        python.PyEval_SetProfile(0, 0);
    else if (known->switches)
        switch_recording(thread, known->switches);
    else
        write_script(thread, ACT_ENTER, script, &known->titled);
}

/// Whether the frame is at an instruction that returns or yields. The opcodes are those of Python 3.12.
static int is_at_return_opcode(void *frame) {
    enum { RETURN_VALUE = 83, RETURN_CONST = 121, YIELD_VALUE = 150 };
    KEEP_ERRNO;
    void *code = python.PyFrame_GetCode(frame), *bytes = python.PyCode_GetCode(code);
    int at = python.PyFrame_GetLasti(frame),
        opcode = bytes && at >= 0 ? python.PyBytes_AsString(bytes)[at] : RETURN_VALUE;
    if (!bytes) python.PyErr_Clear();
    python.Py_DecRef(bytes);
    python.Py_DecRef(code);
    return opcode == RETURN_VALUE || opcode == RETURN_CONST || opcode == YIELD_VALUE;
}

static int has_returned(void *frame, void *result) {
    return result && (result != python.none || !python.hides_exceptions || is_at_return_opcode(frame));
}

/// The profile function. A generator is entered each time it is resumed. A frame that an exception leaves has no
/// result.
static int on_python_event(void *unused, void *frame, int event, void *result) {
    if (event != PYTHON_CALL && event != PYTHON_RETURN) return 0;
    __u32 level = FIRST_PYTHON_LEVEL + (event == PYTHON_CALL ? interpreter.level++ : --interpreter.level);
    struct thread *thread = current_thread();
    struct script script = {0, level, RUNTIME_PYTHON};
    if (thread && event == PYTHON_CALL)
        enter_frame(thread, script, frame);
    else
        write_script(thread, has_returned(frame, result) ? ACT_LEAVE : ACT_UNWIND, script, 0);
    return 0;
}

static void profile_this_thread(void) {
    python.PyEval_SetProfile(on_python_event, 0);
    interpreter.is_profiled = 1;
}

/// `threading` installs this as the profile function of each new thread. The thread's first event is the call of `run`.
static void *on_first_event(void *unused, void **arguments, long count) {
    profile_this_thread();
    if (count == 3 && !strcmp(python_text(arguments[1]), "call")) on_python_event(0, arguments[0], PYTHON_CALL, 0);
    python.Py_IncRef(python.none);
    return python.none;
}

static void profile_new_threads(void) {
    static struct method_definition first = {"rtrace", on_first_event, PYTHON_FAST_CALL};
    void *threading = python.PyDict_GetItemString(python.PyImport_GetModuleDict(), "threading");
    void *hook = threading ? python.PyObject_GetAttrString(threading, "_profile_hook") : 0;
    void *own_hook = hook == python.none ? python.PyCFunction_NewEx(&first, 0, 0) : 0;
    if (own_hook) python.PyObject_SetAttrString(threading, "_profile_hook", own_hook);
    python.Py_DecRef(own_hook);
    python.Py_DecRef(hook);
    python.PyErr_Clear();
}

/// Python frees its list of audit hooks with the allocator that it has at exit. Under `-X dev`, that differs from the
/// allocator at start-up. This hook's list entry therefore lives in static memory, and is never freed.
static __u64 hook_entry[8];
static struct allocator raw_allocator;

static void *allocate_hook_entry(void *context, size_t bytes) { return bytes <= sizeof hook_entry ? hook_entry : 0; }

static void free_unless_hook_entry(void *context, void *memory) {
    if (memory != hook_entry) raw_allocator.free(context, memory);
}

static int on_audit(const char *event, void *arguments, void *unused) {
    static int has_started;
    if (!has_started && !strncmp(event, "cpython.run_", strlen("cpython.run_"))) {
        has_started = join_recording();
        if (has_started) profile_this_thread();
    } else if (interpreter.is_profiled && !strcmp(event, "sys.setprofile")) {
        interpreter.is_profiled = 0;
        write_script(current_thread(), ACT_CUT, (struct script){.runtime = RUNTIME_PYTHON}, 0);
        warn("the job has set a Python profiler of its own, so that thread's later functions are missing");
    } else if (!strcmp(event, "cpython._PySys_ClearAuditHooks")) {
        python.PyMem_GetAllocator(PYTHON_RAW_MEMORY, &raw_allocator);
        struct allocator guarded = raw_allocator;
        guarded.free = free_unless_hook_entry;
        python.PyMem_SetAllocator(PYTHON_RAW_MEMORY, &guarded);
    }
    return 0;
}

/// Runs before the interpreter is initialised, which is when audit hooks are meant to be added.
static void watch_for_python(void *unused) {
    const char *(*describe)(void) = is_runtime_enabled("python") ? dlsym(RTLD_DEFAULT, "Py_GetVersion") : 0;
    if (describe) {
        const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
        int is_known = version && *version >> 16 >= FIRST_PYTHON && *version >> 16 <= LAST_PYTHON;
#define FIND(result, name, ...) is_known = is_known && (python.name = dlsym(RTLD_DEFAULT, #name));
        PYTHON_FUNCTIONS(FIND)
        find_recorder();
        if (is_known && (python.none = dlsym(RTLD_DEFAULT, "_Py_NoneStruct"))) {
            python.hides_exceptions = *version >> 16 == PYTHON_3_12;
            python.PyMem_GetAllocator(PYTHON_RAW_MEMORY, &raw_allocator);
            struct allocator once = raw_allocator;
            once.allocate = allocate_hook_entry;
            python.PyMem_SetAllocator(PYTHON_RAW_MEMORY, &once);
            python.PySys_AddAuditHook(on_audit, 0);
            python.PyMem_SetAllocator(PYTHON_RAW_MEMORY, &raw_allocator);
        } else {
            warn("Python %.*s is not traced: rtrace knows CPython 3.11 to 3.15", (int)strcspn(describe(), " "),
                 describe());
        }
    }
    dlerror();
}

__attribute__((constructor)) static void start_python(void) { run_unnoticed(watch_for_python, 0); }
