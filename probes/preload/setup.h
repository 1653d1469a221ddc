// SPDX-License-Identifier: MIT OR GPL-2.0
// Sets up the interception of MPI. That happens at start-up if the process is linked to MPI, and otherwise when it
// initialises MPI or looks up an MPI function.
#pragma once
#include <dlfcn.h>

#include "redirect.h"
#include "threads.h"

typedef void *lookup(void *handle, const char *name);

/// Returns the `dlsym` that this library's `dlsym` interposes. It may be needed before the constructor has run.
static lookup *next_lookup(void) {
    static lookup *next;
    if (!load_acquire(&next))
        store_release(&next, ((lookup *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC))(RTLD_NEXT, "dlsym"));
    return load_acquire(&next);
}

struct nth_object {
    int left;
    const char *path;
};

static int find_object(struct dl_phdr_info *info, size_t bytes, void *wanted) {
    struct nth_object *object = wanted;
    object->path = info->dlpi_name;
    return !object->left--;
}

static int is_own(void *function) {
    Dl_info its, ours;
    return dladdr(function, &its) && dladdr(stubs, &ours) && its.dli_fbase == ours.dli_fbase;
}

/// Returns what the name would resolve to without this library. It also searches each loaded file, since a module that
/// is loaded with RTLD_LOCAL, as in Python, has its own scope.
static void *find_next(const char *name) {
    void *function = next_lookup()(RTLD_NEXT, name);
    for (int nth = 1; !function; nth++) {
        struct nth_object object = {nth};
        if (!dl_iterate_phdr(find_object, &object)) break;
        void *handle = dlopen(object.path, RTLD_LAZY | RTLD_NOLOAD);
        function = handle ? next_lookup()(handle, name) : 0;
        if (is_own(function) && !is_stub(function)) function = 0;
        if (handle) dlclose(handle);
    }
    dlerror();
    return function;
}

/// Returns null if there is none to be had.
static struct table *request_table(void) {
    REPLY reply = ask_recorder(PURPOSE_TABLE, 0);
    if (reply.count < 2) return 0;
    struct table *fresh = map(reply.descriptors[0], length_of(reply.descriptors[0]), PROT_READ | PROT_WRITE, MAP_PRIVATE);
    if (fresh && map_shared_memory(&reply, 1) && prepare_threads()) return fresh;
    ask_recorder(PURPOSE_FAULT, errno);
    return 0;
}

static void set_up(void) {
    find_recorder();
    struct table *fresh = request_table();
    if (!fresh) return;
    allow_recorder_access();
    table = fresh;
    int fault = redirect(stub_for, 0);
    if (fault) ask_recorder(PURPOSE_FAULT, fault);
}

/// Replaces `MPI_Init` if no MPI is loaded: a program may have found this library's `MPI_Init` by name.
static int fail_without_mpi(void) { return -1; }

static void set_up_if_loaded(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    void *initialiser = find_next("PMPI_Init") ?: find_next("MPI_Init");
    if (initialiser && !is_stub(initialiser)) set_up();
    pthread_mutex_unlock(&lock);
}

/// Called by this library's `MPI_Init` and its variants. Returns the function that their caller meant.
__attribute__((used)) static void *prepare(const char *name) {
    KEEP_ERRNO;
    set_up_if_loaded();
    return find_next(name) ?: (void *)fail_without_mpi;
}

/// Avoids `strncmp`, because a sanitizer calls `dlsym` before its replacements of the C library's functions can run.
static int is_mpi_name(const char *name) {
    name += *name == 'P';
    return name[0] == 'M' && name[1] == 'P' && name[2] == 'I';
}

/// Called by this library's `dlsym`, and returns the real one. RTLD_NEXT needs no set-up: a tool that asks for the next
/// definition is itself called through a symbol that is already known.
__attribute__((used)) static lookup *prepare_lookup(void *handle, const char *name) {
    KEEP_ERRNO;
    if (handle != RTLD_NEXT && name && is_mpi_name(name) && !is_stub(next_lookup()(handle, name))) set_up_if_loaded();
    return next_lookup();
}
