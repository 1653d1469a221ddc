// SPDX-License-Identifier: MIT OR GPL-2.0
// Checks the assumed layouts of an MPI library's objects after `MPI_Init`, on objects whose contents the MPI standard
// fixes.
#pragma once
#include "objects.h"
#include "events.h"

/// Tests whether one of the library's candidate addresses is an object pool of MPICH. Returns 1 after the last.
__noinline int try_candidate(struct thread *thread, __u32 index) {
    WITH_LIBRARY(thread, 1);
    struct mpich_pool pool;
    __u64 at = index;
    hide_value(at);
    if (at >= MAX_CANDIDATES || !library->candidates[at]) return 1;
    __u32 candidate = library->candidates[at];
    if (read_pool(&pool, thread->call.load_address + candidate)) return 0;
    if ((__u32)pool.free == MPICH_WORLD) library->found.builtin_comms = candidate;
    if ((__u32)pool.free == MPICH_FIRST_PAIR_TYPE) library->found.pair_types = candidate;
    // A pool's preallocated objects, if any, lie in the library's own data, and no object is smaller than a few words.
    if ((pool.direct && pool.direct - thread->call.load_address >= 1ull << 32) || pool.object_bytes - 64 > 16384)
        return 0;
    if (pool.kind == MPICH_COMM) library->found.comm_pool = candidate;
    if (pool.kind == MPICH_TYPE) library->found.type_pool = candidate;
    if (pool.kind == MPICH_REQUEST) library->found.request_pool = candidate;
    return 0;
}

static long next_candidate(__u32 index, struct thread **thread) { return try_candidate(*thread, index) != 0; }
LOOP_BODY(next_candidate)

/// MPICH has no request with a known status to check. As a safeguard for both libraries, the merge accepts a recovered
/// status only if a send agrees with it.
__noinline int requests_pass_check(struct thread *thread) {
    WITH_LIBRARY(thread, 0);
    if (library->family != FAMILY_OPEN_MPI) return library->request_status && library->found.request_pool;
    __u64 request = resolve(thread, &library->empty_request), status = request + OMPI_REQUEST_STATUS;
    return read_int(status) == library->proc_null && read_int(status + 4) == library->any_tag &&
           read_int(request + OMPI_REQUEST_STATE) == OMPI_REQUEST_ACTIVE;
}

__noinline int types_pass_check(struct thread *thread) {
    WITH_LIBRARY(thread, 0);
    if (library->family == FAMILY_OPEN_MPI)
        return read_int(resolve(thread, &library->int_type) + OMPI_TYPE_FLAGS) & OMPI_TYPE_PREDEFINED &&
               read_word(resolve(thread, &library->int_type) + OMPI_TYPE_SIZE) == 4 &&
               read_word(resolve(thread, &library->double_type) + OMPI_TYPE_SIZE) == 8;
    __u64 pair = mpich_object(thread, MPICH_DOUBLE_INT, library->found.type_pool, library->found.pair_types);
    return read_word(pair + MPICH_TYPE_SIZE) == 12;
}

/// A process that uses only MPI sessions has no `MPI_COMM_WORLD` to check. The merge then checks that the ranks add up.
__noinline int comms_pass_check(struct thread *thread, struct comm *world, int is_session) {
    WITH_LIBRARY(thread, 0);
    struct comm self = {};
    if (!world || !library->rank.offset) return 0;
    if (is_session) return library->family == FAMILY_OPEN_MPI || library->found.comm_pool;
    read_comm(thread, resolve(thread, &library->self_comm), &self);
    return self.rank == 0 && self.size == 1 && self.remote_size == 1 && world->rank >= 0 && world->rank < world->size &&
           world->remote_size == world->size;
}

/// Sets the `checked` bit of each layout that gives the expected values.
__noinline int check_layouts(struct thread *thread, int is_session) {
    WITH_LIBRARY(thread, 0);
    struct thread *context = thread;
    repeat(MAX_CANDIDATES, next_candidate, &context);

    struct comm world = {};
    __u64 handle = resolve(thread, &library->world), checked = 0;
    read_comm(thread, handle, &world);
    if (comms_pass_check(thread, &world, is_session)) checked |= CHECKED_COMMS;
    if (types_pass_check(thread)) checked |= CHECKED_TYPES;
    if (requests_pass_check(thread)) checked |= CHECKED_REQUESTS;
    if (library->family == FAMILY_OPEN_MPI && checked & CHECKED_COMMS) {
        __u64 name = ompi_member(read_word(handle + library->size.via), world.rank);
        if (name && name >> 32 == world.rank) checked |= CHECKED_LEADERS;
    }
    // Readers need no ordering here: each process runs this check itself, and all of them store the same values.
    __sync_fetch_and_or(&library->found.checked, checked);
    return 0;
}

__noinline int write_world(struct thread *thread) {
    WITH_LIBRARY(thread, 0);
    struct world *record = begin_record(thread);
    describe_comm(thread, library, resolve(thread, &library->world), &record->world);
    record->self_handle = resolve(thread, &library->self_comm);
    record->checked = library->found.checked;
    commit_record(thread, record, KIND_WORLD, sizeof *record);
    return 0;
}

/// Runs when `MPI_Init` or one of its variants has returned.
__noinline int finish_initialisation(struct thread *thread) {
    WITH_PLAN(thread, 0);
    set_checked_reads(1);
    check_layouts(thread, plan->at.new_handle != ABSENT);
    return write_world(thread);
}
