// SPDX-License-Identifier: MIT OR GPL-2.0
// Sets the probes up: when the process starts, if it is linked to MPI, and else when it initialises MPI or looks
// up one of its functions.
#pragma once
#include <dlfcn.h>

#include "redirect.h"
#include "threads.h"

typedef void *lookup(void *handle, const char *name);

/// The `dlsym` that this library's own stands in front of. That may be called before the constructor.
static lookup *next_lookup(void) {
    static lookup *volatile next;
    if (!next) next = ((lookup *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC))(RTLD_NEXT, "dlsym");
    return next;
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

static int is_stub(void *function) { return (__u64)function - (__u64)stubs < sizeof stubs; }

/// What the name would mean without this library. A module that is loaded on its own, as in Python, has its own scope.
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

static void set_up(void) {
    find_recorder();
    ANSWER answer = ask(PURPOSE_TABLE, 0);
    if (answer.count < 2) return;
    const int *given = answer.descriptors;
    struct table *fresh = map(given[0], length_of(given[0]), PROT_READ | PROT_WRITE, MAP_PRIVATE);
    if (!control_block) control_block = map(given[1], sizeof *control_block, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!marks && answer.count > 2) marks = map(given[2], MARKS * sizeof *marks, PROT_READ, MAP_SHARED);
    int is_ready = fresh && control_block && (marks || answer.count == 2) && prepare_threads();
    if (is_ready) table = fresh;
    int fault = is_ready ? redirect() : errno;
    if (fault) ask(PURPOSE_FAULT, fault);
}

/// A program may call this library's `MPI_Init` only because it has found it by name.
static int fail_without_mpi(void) { return -1; }

static void set_up_if_loaded(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    void *initialiser = find_next("PMPI_Init") ?: find_next("MPI_Init");
    if (initialiser && !is_stub(initialiser)) set_up();
    pthread_mutex_unlock(&lock);
}

/// Returns the function that the caller of one of this library's MPI functions has meant.
__attribute__((used)) static void *prepare(const char *name) {
    KEEP_ERRNO;
    set_up_if_loaded();
    return find_next(name) ?: (void *)fail_without_mpi;
}

/// A sanitizer looks functions up before its versions of the C library's can run.
static int is_mpi_name(const char *name) {
    name += *name == 'P';
    return name[0] == 'M' && name[1] == 'P' && name[2] == 'I';
}

/// Returns the `dlsym` to go on to. A tool that asks for the next definition is itself called through a known one.
__attribute__((used)) static lookup *prepare_lookup(void *handle, const char *name) {
    KEEP_ERRNO;
    if (handle != RTLD_NEXT && name && is_mpi_name(name) && !is_stub(next_lookup()(handle, name))) set_up_if_loaded();
    return next_lookup();
}

__attribute__((constructor)) static void start(void) {
    KEEP_ERRNO;
    find_recorder();
    if (!table && next_lookup()(RTLD_NEXT, "PMPI_Init")) set_up();
    dlerror();
}
