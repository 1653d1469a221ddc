// SPDX-License-Identifier: MIT OR GPL-2.0
// Sets the library up in a running process, for `rtrace attach --fast`, and undoes that after the recording. The
// library cannot be unloaded, since threads may be inside it, so a later attach finds it and sets it up again.
#pragma once
#include "loading.h"

__attribute__((visibility("default"))) struct attachment rtrace_attachment;

/// Keeps the end of one recording apart from the start of the next.
static pthread_mutex_t attachment_lock = PTHREAD_MUTEX_INITIALIZER;
/// The control block of the recording for which MPI's calls have been redirected.
static struct control_block *redirected_for;

/// `LD_PRELOAD` would have had the same effect.
static __u64 replacement_for(__u64 function) {
    if (function == (__u64)next_vfork) return (__u64)own_vfork;
    return function == (__u64)next_sigaltstack ? (__u64)own_sigaltstack : 0;
}

/// The job may have kept the address of a stub, which must go on leading to the same function.
static int has_same_stubs(const struct table *fresh) {
    int is_same = fresh->hook_count == table->hook_count;
    for (__u32 nth = 0; is_same && nth < table->hook_count; nth++)
        is_same = fresh->hooks[nth].function == table->hooks[nth].function;
    return is_same;
}

static void restore_mpi(void) {
    if (redirected_for) redirect(function_for, 0);
    store_relaxed(&redirected_for, 0);
}

/// Returns whether all calls are redirected. Otherwise none is, and the recorder uses uprobes.
static int redirect_mpi(struct control_block *offered) {
    struct table *fresh = find_next("PMPI_Init") ? request_table() : 0;
    if (!fresh || !fresh->hook_count || (table && !has_same_stubs(fresh))) return 0;
    store_release(&table, fresh);
    store_relaxed(&redirected_for, offered);
    if (redirect(stub_for, 0)) restore_mpi();
    return redirected_for != 0;
}

static void attach(void *address) {
    static struct control_block idle = {.stopped = 1};
    rtrace_attachment = (struct attachment){};
    is_attached = 1, control_block = &idle;
    restore_mpi();
    set_recorder(address);
    REPLY reply = ask_recorder(PURPOSE_ATTACH, 0);
    if (reply.count < 2 || !prepare_threads()) return;
    struct control_block *offered = map(reply.descriptors[0], sizeof *offered, PROT_READ | PROT_WRITE, MAP_SHARED);
    struct hits *counts = map(reply.descriptors[1], MARKS * sizeof *marks, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!offered || !counts) return;
    // The recorder has access already. Granting it would take back what MPI has granted to the other ranks.
    *process = (struct process){.generation = fetch_add_relaxed(&generations, 1) + 1, .has_allowed_access = 1};
    marks = counts, area_count = 0;
    forget_watches();
    int has_mpi = redirect_mpi(offered);
    report_file(&(struct loaded_file){(__u64)stubs, .files = FILES_FIRST});
    if (area_count) redirect(replacement_for, next_vfork);
    rtrace_attachment = (struct attachment){(__u64)&control_block, (__u64)offered, has_mpi};
}

static void attach_locked(void *address) {
    pthread_mutex_lock(&attachment_lock);
    attach(address);
    pthread_mutex_unlock(&attachment_lock);
}

/// The recorder makes a thread call this, at a point at which that thread holds no lock of the C library or of MPI.
__attribute__((visibility("default"))) void rtrace_attach(const char *address) {
    run_unnoticed(attach_locked, (void *)address);
}

static __always_inline int has_attachment_ended(void) {
    const struct control_block *its = load_relaxed(&redirected_for);
    return its && load_relaxed(&its->stopped);
}

/// The first MPI call after the recording has ended does this, so it also happens if the recorder was killed.
static void end_attachment(void *unused) {
    if (pthread_mutex_trylock(&attachment_lock)) return;
    if (has_attachment_ended()) restore_mpi();
    pthread_mutex_unlock(&attachment_lock);
}
