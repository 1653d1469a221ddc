// SPDX-License-Identifier: MIT OR GPL-2.0
// Describes an MPI library to the probes: its constants, and where its objects keep what a trace needs. The recorder
// fills this in from the library's file. Nothing here is stored in a spool.
#pragma once
#include "records.h"

#define MAX_LIBRARIES 1024
#define MAX_CANDIDATES 192

enum family : uint8_t {
    FAMILY_UNKNOWN,
    /// Handles are pointers.
    FAMILY_OPEN_MPI,
    /// Handles are 32-bit indices into pools.
    FAMILY_MPICH,
    /// MPICH's objects behind the standard ABI. Handles are small constants, or pointers.
    FAMILY_STANDARD,
};

/// How to interpret the `value` of an `address`.
enum addressing : uint64_t {
    ADDRESSING_CONSTANT,
    /// Relative to the library's load address.
    ADDRESSING_RELATIVE,
    /// A slot of the library's global offset table, since the executable may have the only live copy of a symbol.
    ADDRESSING_INDIRECT,
};

struct address {
    __u64 value;
    __u64 addressing;
};

/// Locates an int in an object: at `offset`, after following the pointer at offset `via` unless `via` is 0.
struct field {
    __u16 via;
    __u16 offset;
};

/// What the probes discover when a process initialises the library. Addresses are as linked.
struct discovered_layouts {
    __u64 checked;
    __u32 builtin_comms, comm_pool, pair_types, type_pool, request_pool, reserved;
};

struct library {
    struct address world, self_comm, int_type, double_type, empty_request, no_op;
    /// The predefined error handlers, which run no user code.
    struct address plain_errhandlers[3];
    /// Open MPI's function table for its point-to-point layer (PML), and the component that describes that layer.
    struct address pml, pml_component;
    /// The offset of the blocking receive in that table, and the size of `MPI_Recv`'s stack frame when it calls that
    /// function.
    __u32 pml_receive, receive_frame_bytes;
    __u64 in_place, status_ignore;
    __s32 any_source, any_tag, proc_null, root;
    struct field rank, size, remote_size;
    /// The offset of the status in a request of MPICH.
    __u8 request_status;
    __u8 family, handle_bytes, status_bytes;
    struct discovered_layouts found;
    /// Addresses of the data that the library's query functions refer to. MPICH's object pools are among them.
    __u32 candidates[MAX_CANDIDATES];
    /// Sizes of the standard ABI's predefined datatypes, from handle 0x200 on; 0 for an unused handle.
    __u8 standard_sizes[256];
};
