// SPDX-License-Identifier: MIT OR GPL-2.0
// The cookies and map entries by which the recorder configures probes on functions, annotations and runtimes. A
// uprobe and a patch have the same cookie. Nothing here is stored in a spool.
#pragma once
#include "records.h"

/// What begins at a probed instruction.
enum begins : uint8_t {
    BEGINS_NONE,
    BEGINS_FUNCTION,
    /// The branch of Go's stack check. If the branch is taken, the stack grows and the function starts again.
    BEGINS_CHECKED_FUNCTION,
    /// An OpenMP team starts on the function in the first argument, or in the third.
    BEGINS_FORK_FIRST,
    BEGINS_FORK_THIRD,
    BEGINS_JOIN,
    BEGINS_SUSPEND,
    /// Like FUNCTION, after an OPENMP record with the arguments.
    BEGINS_WITH_ARGUMENTS,
    /// The subject is an `openmp_call`. Only an OPENMP record is written.
    BEGINS_OPENMP,
    /// Only for a hook. The subject is a `system_call_site`.
    BEGINS_SYSTEM_CALL,
    /// An `annotation` is added to this. The subject has three register numbers of REGISTER_NUMBER_BITS each: name,
    /// length and value.
    BEGINS_ANNOTATION = 0x10,
    /// An `annotation` is added to this. The subject is the id of another program's USDT probe.
    BEGINS_FOREIGN = 0x20,
};

/// What ends at a probed instruction.
enum ends : uint8_t {
    ENDS_NONE,
    /// Only a few instructions that cannot fault lie between the probe and a return instruction.
    ENDS_RETURN,
    /// The probe is a return probe.
    ENDS_RETURNED,
    /// A tail call.
    ENDS_JUMP,
    /// A tail call has returned. Its return address lies `subject` bytes before the probe.
    ENDS_CONTINUE,
    ENDS_UNWIND,
    ENDS_RESUME,
    ENDS_JOIN,
    ENDS_SYSTEM_CALL,
    /// A condition code, as the processor numbers them, is added to this. It acts as RETURN if the condition is true.
    ENDS_RETURN_IF = 0x10,
};

#define MARK_BITS 0x0f

/// Flags of a site, in the bits above the `mark` flags.
enum flag : uint8_t {
    /// `site_cookie.words` counts from the frame pointer, not from the stack pointer.
    FLAG_FRAME_POINTER = 0x10,
    FLAG_GO = 0x20,
    /// A two-bit generation of the link. When one link replaces another, both exist for a moment, and a hit must still
    /// give only one event.
    FLAG_GENERATION = 0xc0,
};

/// The BPF cookie of a probe on a function or an annotation: 64 bits that the kernel hands to the program at each hit.
struct site_cookie {
    /// The function's id, unless `begins` or `ends` gives it another meaning.
    __u32 subject;
    /// The distance in words from the stack pointer, or the frame pointer, to the stack pointer at the entry.
    __u8 words;
    __u8 begins, ends;
    __u8 flags;
};

/// An address in one process that needs a probe and is known only at run time, such as a tail call's return address.
struct watch_key {
    __u64 address;
    __u64 pid;
};

/// In a `watch_key`, marks the address of a uprobe that cannot move into the process. On its own it means all of them.
#define WATCH_STAYS (1ull << 62)

struct watch {
    __u32 has_probe;
    /// Hits by code that made no tail call, less a credit for each tail call.
    __u32 idle_hits;
};

/// What a probe in a runtime does. The cookie has the action in its lowest byte, and two signed operands above that.
enum action : uint8_t {
    /// The operands are the distances from the probe to `R_GlobalContext` and `R_BaseNamespace`.
    ACTION_R_ENTER,
    ACTION_R_LEAVE,
    /// The operands are a `runtime` and a `part`.
    ACTION_BEGIN_PART,
    ACTION_END_PART,
    /// Each operand is two offsets of STARPU_OFFSET_BITS, the low one first: those of the codelet in a task and of the
    /// name in a codelet, and those of the model in a codelet and of the symbol in a model.
    ACTION_STARPU_START,
    ACTION_STARPU_END,
    /// The operands are the offset of the sequential consistency flag in a data handle, and the mask of its bits.
    ACTION_STARPU_1_3_ACCESS,
    ACTION_STARPU_1_4_ACCESS,
    ACTION_STARPU_TRANSFER,
    ACTION_STARPU_TAG,
    ACTION_STARPU_TAG_LIST,
    /// The operand is a `relation`. Its subject is the first argument. For RELATE_ARRAY, the next two are a length and
    /// an array.
    ACTION_RELATE,
    ACTION_RELATE_ARRAY,
    /// A flag: the operands lead to slots of the global offset table, not to the variables themselves.
    ACTION_INDIRECT = 0x40,
    /// A flag: the kernel has to single-step the probed instruction.
    ACTION_STEPPED = 0x80,
};

#define OPERAND_BITS 28
#define STARPU_OFFSET_BITS 13

/// A length in an annotation that is this large means that the name ends in a NUL.
#define MAX_NAME_LENGTH (1 << 24)
/// The size limit for each of the two parts of a region's name.
#define NAME_PART_BYTES 112
/// A value for `region.scope` that means "base". R keeps no such string near the namespace of `base`.
#define SCOPE_BASE 1
#define MAX_CLASSES 4
#define METHOD_SUFFIX "-method"
/// A class is added only to a name that is shorter than this, so that the whole is no longer than two parts.
#define CLASSES_END (NAME_PART_BYTES - sizeof METHOD_SUFFIX)

/// A region of a runtime. `scope` and `name` are addresses of strings in the job's memory, or 0. If both are given,
/// `::` joins them. An S4 method has the addresses of its `classes` too, and is named `name,class,class-method`.
struct region {
    struct script script;
    __u64 scope, name;
    __u32 part, reserved;
    __u64 classes[MAX_CLASSES];
};
