// SPDX-License-Identifier: MIT OR GPL-2.0
// Tells the recorder of each file that the process loads, before the file's constructors run, so that it can be patched.
#pragma once
#include "hooks.h"
#include "setup.h"

struct loaded_file {
    __u64 address;
    const char *path;
    /// How many files the process has loaded and unloaded.
    __u64 loads, unloads;
    enum files files;
};

static int find_file(struct dl_phdr_info *info, size_t bytes, void *wanted) {
    struct loaded_file *file = wanted;
    file->loads = info->dlpi_adds, file->unloads = info->dlpi_subs;
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && file->address - info->dlpi_addr - part->p_vaddr < part->p_memsz)
            file->path = info->dlpi_name;
    return file->path != 0;
}

static void report_file(const struct loaded_file *file) {
    struct recorder_request request = {.purpose = PURPOSE_LOADED, .detail = file->files, .address = file->address};
    if (file->path && strlen(file->path) < sizeof request.text) strcpy((char *)request.text, file->path);
    request_patches(request);
}

/// The loader holds its lock, so no two threads are here at once.
static void note_loaded(void *address) {
    static __u64 loads_at_start, loads_seen, unloads_seen;
    find_recorder();
    struct loaded_file file = {(__u64)address};
    if (!recorder_bytes || !prepare_process() || !dl_iterate_phdr(find_file, &file) || file.loads == loads_at_start)
        return;
    // A filter that the job has installed since may end it for opening a socket.
    long seccomp = system_call(SYS_prctl, PR_GET_SECCOMP);
    int is_start = !loads_at_start;
    if (is_start) loads_at_start = file.loads, seccomp_at_start = seccomp;
    if (seccomp != seccomp_at_start) return;
    if (file.unloads != unloads_seen && area_count) forget_watches();
    file.files = is_start ? FILES_FIRST : file.loads > loads_seen + 1 ? FILES_SEVERAL : FILES_ONE;
    loads_seen = file.loads, unloads_seen = file.unloads;
    report_file(&file);
    // With RTLD_DEEPBIND, the program would never call this library's `MPI_Init`.
    if (!is_start && !table && strstr(file.path, "/libmpi")) set_up();
}

/// The start-up code of every program and library calls this function of `gprof`, if some file defines it.
__attribute__((visibility("default"))) void __gmon_start__(void) {
    run_unnoticed(note_loaded, __builtin_return_address(0));
}

static void *next_vfork, *next_sigaltstack;

/// Called by this library's `vfork`, and returns the real one.
__attribute__((used)) static void *prepare_vfork(void) {
    if (load_relaxed(&area_count) && !vforked.parent) {
        compare_and_swap(&process->generation, 0, fetch_add_relaxed(&generations, 1) + 1);
        vforked.parent = system_call(SYS_getpid);
    }
    return next_vfork ?: next_lookup()(RTLD_NEXT, "vfork");
}

/// Called by this library's `sigaltstack`, and returns the real one.
__attribute__((used)) static void *prepare_signal_stack(void) {
    tls.knows_signal_stack = 0;
    return next_sigaltstack ?: next_lookup()(RTLD_NEXT, "sigaltstack");
}

static void initialise(void *unused) {
    // A lookup is not safe in a signal handler, where these two may be called.
    next_vfork = next_lookup()(RTLD_NEXT, "vfork"), next_sigaltstack = next_lookup()(RTLD_NEXT, "sigaltstack");
    note_loaded((void *)stubs);
    if (!table && next_lookup()(RTLD_NEXT, "PMPI_Init")) set_up();
    dlerror();
}

__attribute__((constructor)) static void start(void) { run_unnoticed(initialise, 0); }
