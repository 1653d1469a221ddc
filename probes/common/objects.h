// SPDX-License-Identifier: MIT OR GPL-2.0
// Follows an MPI handle to the library's internal object, and reads a datatype's size or a communicator's rank and
// size.
#pragma once
#include "arguments.h"

// Offsets and values in Open MPI's objects, from the internal headers that it installs.
enum {
    OMPI_TYPE_FLAGS = 16,
    OMPI_TYPE_PREDEFINED = 0x200,
    OMPI_TYPE_SIZE = 24,
    OMPI_GROUP_MEMBERS = 32,
    OMPI_PROC_NAME = 40,
    OMPI_REQUEST_STATUS = 64,
    OMPI_REQUEST_COMPLETE = 88,
    OMPI_REQUEST_STATE = 96,
    OMPI_REQUEST_ACTIVE = 2,
    OMPI_MESSAGE_COMM = 64,
    OMPI_MESSAGE_REQUEST = 72,
    OMPI_MESSAGE_SOURCE = 80,
    OMPI_MESSAGE_BYTES = 88,
    OMPI_COMPONENT_NAME = 84,
};

// An MPICH handle encodes how the object is stored (2 bits) and its kind (4 bits). Each object starts with its own
// handle.
enum { MPICH_BUILTIN = 1, MPICH_DIRECT, MPICH_INDIRECT };
enum { MPICH_COMM = 1, MPICH_TYPE = 3, MPICH_REQUEST = 11, MPICH_KINDS = 15 };
enum { MPICH_REFERENCES = 4, MPICH_TYPE_SIZE = 8, MPICH_NEXT_FREE = 8 };
enum { MPICH_WORLD = 0x44000000, MPICH_FIRST_PAIR_TYPE = 0x8c000000, MPICH_DOUBLE_INT };

/// `MPIR_Object_alloc_t` as MPICH 5 lays it out. `read_pool` converts older layouts to this one.
struct mpich_pool {
    __u64 free;
    __u32 initialised, padding;
    __u64 blocks;
    __u32 block_count, counts[3];
    __u32 kind, object_bytes;
    __u64 direct;
};

/// Returns nonzero if the pool is unreadable.
static __always_inline int read_pool(struct mpich_pool *pool, __u64 address) {
    if (read_user(pool, sizeof *pool, address)) return 1;
    if (!pool->counts[2] && pool->counts[0] - 1 < MPICH_KINDS) {
        // MPICH 3, Intel MPI and Cray MPICH 8 lack all three `counts`.
        pool->direct = pool->kind | (__u64)pool->object_bytes << 32;
        pool->kind = pool->counts[0], pool->object_bytes = pool->counts[1];
    } else if (!pool->object_bytes) {
        // MPICH 4.0 has only two `counts`.
        pool->object_bytes = pool->kind, pool->kind = pool->counts[2];
    }
    return 0;
}

// Handle values of MPI 5's standard ABI.
enum { STANDARD_WORLD = 0x101, STANDARD_SELF, STANDARD_FIRST_TYPE = 0x200, STANDARD_FIRST_POINTER = 0x1000 };

/// Extracts a handle from a register's value, whose upper half is undefined if handles have 32 bits.
static __always_inline __u64 handle_in(const struct library *library, __u64 word) {
    return library->handle_bytes == 4 ? (__u32)word : word;
}

static __always_inline __u64 read_handle(const struct library *library, __u64 from) {
    return library->handle_bytes == 4 ? (__u32)read_int(from) : read_word(from);
}

/// The value that a predefined handle or a symbol of the library has in this process.
static __always_inline __u64 resolve(const struct thread *thread, const struct address *address) {
    if (address->addressing == ADDRESSING_CONSTANT) return address->value;
    __u64 loaded = thread->call.load_address + address->value;
    return address->addressing == ADDRESSING_INDIRECT ? read_word(loaded) : loaded;
}

/// Returns the address of the object behind an MPICH handle, or 0. Predefined objects lie outside the pool, in an array
/// at `fixed_address`.
__noinline __u64 mpich_object(struct thread *thread, __u32 handle, __u32 pool_address, __u32 fixed_address) {
    struct mpich_pool pool;
    if (!thread || !pool_address || read_pool(&pool, thread->call.load_address + pool_address)) return 0;
    __u32 index = handle & 0x3ffffff, bytes = pool.object_bytes;
    __u64 object = 0;
    if (fixed_address && handle >> 30 == (pool.direct ? MPICH_BUILTIN : MPICH_DIRECT))
        object = thread->call.load_address + fixed_address + index * bytes;
    else if (handle >> 30 == MPICH_DIRECT)
        object = pool.direct + index * bytes;
    else if (handle >> 30 == MPICH_INDIRECT && index >> 12 < pool.block_count)
        object = read_word(pool.blocks + (index >> 12) * 8) + (index & 0xfff) * bytes;
    return object && (__u32)read_int(object) == handle ? object : 0;
}

/// The cache slot for a handle. The hash suits both libraries: Open MPI's predefined datatypes lie 512 bytes apart, and
/// MPICH numbers its derived ones consecutively.
#define CACHED_TYPE(thread, handle) (&(thread)->type_sizes[((handle) ^ (handle) / 512) % CACHED_TYPES])

/// Reads are checked, because a datatype argument that the call ignores may have any value.
__noinline __u64 read_type_size(struct thread *thread, __u64 handle) {
    WITH_LIBRARY(thread, UNKNOWN_SIZE);
    WITH_CHECKED_READS;
    __u64 object = handle;
    if (library->family == FAMILY_MPICH)
        object = mpich_object(thread, handle, library->found.type_pool, library->found.pair_types);
    // One read gets both the size and Open MPI's flags, which directly precede it.
    struct {
        __u64 flags, bytes;
    } type;
    __u64 at = object + (library->family == FAMILY_OPEN_MPI ? OMPI_TYPE_SIZE : MPICH_TYPE_SIZE) - sizeof type.flags;
    if (!(library->found.checked & CHECKED_TYPES) || object < PAGE_BYTES || read_user(&type, sizeof type, at))
        return UNKNOWN_SIZE;
    if (CACHES_DERIVED_TYPES || (library->family == FAMILY_OPEN_MPI && type.flags & OMPI_TYPE_PREDEFINED)) {
        CACHED_TYPE(thread, handle)->handle = handle;
        CACHED_TYPE(thread, handle)->bytes = type.bytes;
    }
    return type.bytes;
}

/// Reading the job's memory is a probe's largest cost, so predefined and cached datatypes avoid it.
static __always_inline __u64 type_size(struct thread *thread, const struct library *library, __u64 handle) {
    if (library->family == FAMILY_MPICH && (__u32)handle >> 26 == (MPICH_BUILTIN << 4 | MPICH_TYPE))
        return handle >> 8 & 0xff;
    if (library->family == FAMILY_STANDARD && handle >> 8 == STANDARD_FIRST_TYPE >> 8)
        return library->standard_sizes[handle & 0xff] ?: UNKNOWN_SIZE;
    if (handle && CACHED_TYPE(thread, handle)->handle == handle) return CACHED_TYPE(thread, handle)->bytes;
    return read_type_size(thread, handle);
}

/// Returns the address of a communicator's object, or 0 for the null communicator of MPICH and the standard ABI.
__noinline __u64 comm_object(struct thread *thread, __u64 handle) {
    WITH_LIBRARY(thread, 0);
    if (library->family == FAMILY_OPEN_MPI) return handle;
    if (library->family == FAMILY_STANDARD) {
        if (handle >= STANDARD_FIRST_POINTER) return handle;
        if (handle != STANDARD_WORLD && handle != STANDARD_SELF) return 0;
        handle += MPICH_WORLD - STANDARD_WORLD;
    }
    return mpich_object(thread, handle, library->found.comm_pool, library->found.builtin_comms);
}

static __always_inline __s32 read_field(__u64 object, struct field field) {
    return read_int((field.via ? read_word(object + field.via) : object) + field.offset);
}

/// Returns Open MPI's process name for a member of a group: the job id in the low half, the world rank in the high
/// half.
static __always_inline __u64 ompi_member(__u64 group, __u32 rank) {
    __u64 member = read_word(read_word(group + OMPI_GROUP_MEMBERS) + rank * 8ull);
    // For a peer that has not been contacted yet, the group stores the packed name with the lowest bit set, not a
    // pointer.
    if (member & 1) return (member & ~0xffffull) | (member >> 1 & 0x7fff);
    return read_word(member + OMPI_PROC_NAME);
}

/// Does not test CHECKED_COMMS, so that the layout check itself can use this function.
__noinline int read_comm(struct thread *thread, __u64 handle, struct comm *comm) {
    WITH_LIBRARY(thread, 0);
    if (!comm) return 0;
    *comm = (struct comm){handle};
    __u64 object = comm_object(thread, handle);
    if (!object) return 0;
    comm->rank = read_field(object, library->rank);
    comm->size = read_field(object, library->size);
    comm->remote_size = read_field(object, library->remote_size);
    if (library->found.checked & CHECKED_LEADERS && comm->size) {
        comm->leader = ompi_member(read_word(object + library->size.via), 0);
        comm->remote_leader = ompi_member(read_word(object + library->remote_size.via), 0);
    }
    return 0;
}

/// Reads the communicator if its layout has passed the check, and otherwise reports its rank and sizes as unknown.
static __always_inline void describe_comm(struct thread *thread, const struct library *library, __u64 handle,
                                          struct comm *comm) {
    if (library->found.checked & CHECKED_COMMS)
        read_comm(thread, handle, comm);
    else
        *comm = (struct comm){.handle = handle, .rank = -1, .size = -1, .remote_size = -1};
}
