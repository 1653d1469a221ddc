// SPDX-License-Identifier: MIT OR GPL-2.0
// What the recorder tells the probes on functions and annotations. None of it is stored.
#pragma once
#include "records.h"

/// What begins at a site.
enum entrance : uint8_t {
    ENTRANCE_NONE,
    ENTRANCE_FUNCTION,
    /// On the branch of Go's stack check. If it is taken the stack grows, and the function starts again.
    ENTRANCE_CHECKED_FUNCTION,
    /// An OpenMP team starts on the function that is the first argument, or the third.
    ENTRANCE_FORK_FIRST,
    ENTRANCE_FORK_THIRD,
    ENTRANCE_JOIN,
    ENTRANCE_SUSPEND,
    /// Plus an `annotation`. The subject holds the numbers of three registers, four bits each: name, length, value.
    ENTRANCE_ANNOTATION = 0x10,
    /// Plus an `annotation`. The subject is the id that names it.
    ENTRANCE_FOREIGN = 0x20,
};

/// What ends at a site.
enum departure : uint8_t {
    DEPARTURE_NONE,
    /// Nothing but a few instructions that cannot fail lies between here and a `ret`.
    DEPARTURE_RETURN,
    /// The site has a return probe.
    DEPARTURE_RETURNED,
    DEPARTURE_JUMP,
    /// A tail call has returned, to an address that lies `subject` bytes back.
    DEPARTURE_CONTINUE,
    DEPARTURE_UNWIND,
    DEPARTURE_RESUME,
    DEPARTURE_JOIN,
    /// Plus a condition, as the processor numbers them: RETURN if that holds.
    DEPARTURE_RETURN_IF = 0x10,
};

/// These go above the `mark` bits.
enum quirk : uint8_t {
    QUIRK_FRAME_POINTER = 0x10,
    QUIRK_GO = 0x20,
    /// Two bits that count the links which replace each other. Both are there for a moment, and one hit is one event.
    QUIRK_EDITION = 0xc0,
};

/// Handed to the probe at each hit, as 64 bits.
struct site_cookie {
    /// Unless said otherwise, the function's id.
    __u32 subject;
    /// From the stack pointer, or the frame pointer, to the return address.
    __u8 words;
    __u8 entrance, departure;
    __u8 flags;
};

/// An address that only a running process can name.
struct watch_key {
    __u64 address;
    __u64 pid;
};

struct watch {
    __u32 has_probe;
    /// Hits that no tail call has made up for.
    __u32 idle_hits;
};

/// What a probe in a runtime does. Its cookie has this in the lowest byte, and above it two signed operands.
enum action : uint8_t {
    /// The operands lead from the probe to `R_GlobalContext` and `R_BaseNamespace`.
    ACTION_R_ENTER,
    ACTION_R_LEAVE,
    /// The operands are a `runtime` and a `part`.
    ACTION_BEGIN_PART,
    ACTION_END_PART,
    /// The operands are where a codelet has its model and its name.
    ACTION_STARPU_START,
    ACTION_STARPU_END,
    /// The operand is where a handle says whether its accesses are kept in order.
    ACTION_STARPU_ACCESS,
    ACTION_STARPU_TAG,
    ACTION_STARPU_TAG_LIST,
    /// The operand is a `relation`, of the first argument alone, or with the array that the next two describe.
    ACTION_RELATE,
    ACTION_RELATE_ARRAY,
    /// The operands lead to slots of the global offset table.
    ACTION_INDIRECT = 0x40,
    ACTION_STEPPED = 0x80,
};

#define OPERAND_BITS 28
