// SPDX-License-Identifier: MIT OR GPL-2.0
// The part of the JVM Tool Interface (JVMTI) that the agent uses, and a decoder for the lengths of bytecode
// instructions.
#pragma once
#include <linux/types.h>

/// A JVMTI environment points to a table of functions. These are their numbers in the specification.
enum {
    JVMTI_SET_EVENT_MODE = 2,
    JVMTI_GET_THREAD_INFO = 9,
    JVMTI_GET_FRAME_COUNT = 16,
    JVMTI_SET_BREAKPOINT = 38,
    JVMTI_DEALLOCATE = 47,
    JVMTI_GET_CLASS_SIGNATURE = 48,
    JVMTI_GET_SOURCE_FILE = 50,
    JVMTI_GET_CLASS_METHODS = 52,
    JVMTI_GET_METHOD_NAME = 64,
    JVMTI_GET_LINES = 70,
    JVMTI_GET_BYTECODES = 75,
    JVMTI_GET_LOADED_CLASSES = 78,
    JVMTI_SET_CALLBACKS = 122,
    JVMTI_ADD_CAPABILITIES = 142,
};

enum { JVM_GET_ENVIRONMENT = 6, JNI_GET_VERSION = 4, JNI_IS_VIRTUAL_THREAD = 234 };
enum { JVMTI_VERSION = 0x30010200, JNI_WITH_VIRTUAL_THREADS = 0x130000 };

enum {
    EVENT_VM_INIT = 50,
    EVENT_THREAD_START = 52,
    EVENT_THREAD_END = 53,
    EVENT_CLASS_PREPARE = 56,
    EVENT_EXCEPTION_CATCH = 59,
    EVENT_BREAKPOINT = 62,
    EVENT_COLLECTION_START = 81,
    EVENT_COLLECTION_FINISH = 82,
};

#define CAN_GET_BYTECODES 0x8
#define CAN_GET_SOURCE_FILES 0x800
#define CAN_GET_LINES 0x1000
#define CAN_SEE_EXCEPTIONS 0x20000
#define CAN_SET_BREAKPOINTS 0x80000
#define CAN_SEE_COLLECTIONS 0x80000000

typedef void ***environment;

/// Calls a JVMTI function, which returns 0 or an error. One of them is variadic, and the others tolerate a variadic
/// call.
#define JVMTI(env, function, ...) ((int (*)(environment, ...))(*(env))[function - 1])(env, __VA_ARGS__)

struct thread_info {
    char *name;
    int priority, is_daemon;
    void *group, *loader;
};

struct line_entry {
    long location;
    int line;
};

enum { OP_INCREMENT = 132, OP_TABLE_SWITCH = 170, OP_LOOKUP_SWITCH, OP_WIDE = 196 };

static inline int is_return(__u8 op) { return op >= 172 && op <= 177; }

static inline __s32 operand(const __u8 *at, int bytes) {
    __u32 value = (__s8)*at;
    for (int nth = 1; nth < bytes; nth++) value = value << 8 | at[nth];
    return value;
}

/// Returns the target of a branch, or -1 for any other instruction.
static long branch_target(const __u8 *code, long at) {
    __u8 op = code[at];
    if ((op >= 153 && op <= 168) || op == 198 || op == 199) return at + operand(code + at + 1, 2);
    return op == 200 || op == 201 ? at + operand(code + at + 1, 4) : -1;
}

/// Needs no bounds checks, because the JVM has verified the code.
static long next_instruction(const __u8 *code, long at) {
    long table = (at + 4) & ~3;
    switch (code[at]) {
        case 16:
        case 18:
        case 21 ... 25:
        case 54 ... 58:
        case 169:
        case 188:
            return at + 2;
        case 17:
        case 19:
        case 20:
        case OP_INCREMENT:
        case 153 ... 168:
        case 178 ... 184:
        case 187:
        case 189:
        case 192:
        case 193:
        case 198:
        case 199:
            return at + 3;
        case 197:
            return at + 4;
        case 185:
        case 186:
        case 200:
        case 201:
            return at + 5;
        case OP_WIDE:
            return at + (code[at + 1] == OP_INCREMENT ? 6 : 4);
        case OP_TABLE_SWITCH:
            return table + 12 + 4 * ((long)operand(code + table + 8, 4) - operand(code + table + 4, 4) + 1);
        case OP_LOOKUP_SWITCH:
            return table + 8 + 8l * operand(code + table + 4, 4);
        default:
            return at + 1;
    }
}
