// SPDX-License-Identifier: MIT OR GPL-2.0
// Records R's function calls by reading the interpreter's contexts. A call's level is derived from its caller's
// context, so it stays right when an error has skipped some returns. The preloaded library reads memory unchecked, so
// a pointer is followed only after its object's type has been tested.
#pragma once
#include "scripts.h"

enum { R_SYMBOL = 1, R_LIST = 2, R_CLOSURE = 3, R_PROMISE = 5, R_CALL = 6, R_SPECIAL = 7, R_BUILTIN = 8 };
enum { R_STRINGS = 16, R_BYTECODE = 21 };
enum { R_TYPE_BITS = 31, R_ALTREP_BIT = 1 << 7, R_S4_BIT = 1 << 12 };
enum { R_FUNCTION_CONTEXT = 4, R_CONTEXT_DETAILS = 0xd8, R_DATA = 48 };
enum { R_MAX_CONTEXTS = 16, R_MAX_ENCLOSURES = 16, R_MAX_ARGUMENTS = 6, R_MAX_SLOTS = 12 };

/// Eight characters as they lie in memory, for comparing strings without a loop.
#define WORD(a, b, c, d, e, f, g, h) \
    (a | b << 8 | c << 16 | (__u64)d << 24 | (__u64)e << 32 | (__u64)f << 40 | (__u64)g << 48 | (__u64)h << 56)

/// Any R object but a vector. In a symbol, `first` is the name. In a promise, `first` is the value and `second` the
/// expression. In an environment, `second` is the enclosure. In a closure, `third` is the environment. In a list,
/// `first` is the value, `second` the rest and `third` the tag.
struct r_node {
    __u64 header, attributes, links[2], first, second, third;
};

struct r_context {
    __u64 next, flags;
    struct {
        __u32 protected, depth;
        __u64 arguments, function, parent, call;
    } details;
    /// The function's attributes if it is an S4 object, and otherwise 0.
    __u64 slots;
};

/// The values of the slots that tell what an S4 function is, or 0. A generic has `generic` and `fallback`, its default
/// method. An S4 method has `generic` and `signature`. A method of a reference class has `name` and `owner`.
struct r_slots {
    __u64 generic, fallback, signature, internal, name, owner;
};

/// Reads an object, and returns its type.
static __always_inline int r_read(struct r_node *node, __u64 object) {
    read_user(node, sizeof *node, object);
    return node->header & R_TYPE_BITS;
}

/// Reads a context. If it belongs to a call of a closure, returns that closure's environment, and otherwise 0.
__noinline __u64 r_read_context(struct r_context *context, __u64 address) {
    struct r_node function;
    if (!context || read_user(context, 16, address) || !(context->flags & R_FUNCTION_CONTEXT)) return 0;
    read_user(&context->details, sizeof context->details, address + R_CONTEXT_DETAILS);
    if (r_read(&function, context->details.function) != R_CLOSURE) return 0;
    context->slots = function.header & R_S4_BIT ? function.attributes : 0;
    return function.third;
}

/// Returns the level of the calls that are made under this context. R's start-up has level 0.
__noinline __u32 r_level_under(__u64 address) {
    struct r_context context = {};
    for (int step = 0; step < 4 * R_MAX_CONTEXTS && address; step++, address = context.next)
        if (r_read_context(&context, address)) return context.details.depth + 2;
    return 1;
}

/// Returns the address of the name in an expression of the form `name`, `package::name` or `list$name`; otherwise 0.
__noinline __u64 r_name_in(__u64 expression) {
    struct r_node node;
    int type = r_read(&node, expression);
    if (type == R_BYTECODE) type = r_read(&node, read_word(node.second + R_DATA));
    if (type == R_CALL) {
        __u64 arguments = node.second;
        __u32 head = r_read(&node, node.first) == R_SYMBOL ? read_int(node.first + R_DATA) : 0;
        if ((__u16)head != '$' && (__u16)head != (':' << 8 | ':')) return 0;
        r_read(&node, arguments);
        r_read(&node, node.second);
        type = r_read(&node, node.first);
    }
    return type == R_SYMBOL ? node.first + R_DATA : 0;
}

/// Whether a name is one by which `lapply` and similar functions call whatever function they are given.
static __always_inline int r_is_placeholder(__u64 start) {
    return (__u32)start == WORD('F', 'U', 'N', 0, 0, 0, 0, 0) || (__u32)start == WORD('f', 'u', 'n', 0, 0, 0, 0, 0) ||
           (start & 0xffffff) == WORD('.', 'f', 0, 0, 0, 0, 0, 0);
}

/// Returns the expression among a call's arguments that evaluated to the closure, or 0.
__noinline __u64 r_argument_for(__u64 closure, __u64 arguments) {
    struct r_node cell, promise;
    for (int nth = 0; nth < R_MAX_ARGUMENTS && r_read(&cell, arguments); nth++, arguments = cell.second)
        if (r_read(&promise, cell.first) == R_PROMISE && promise.first == closure) return promise.second;
    return 0;
}

/// Returns the name under which a caller passed the closure on, or `otherwise`.
__noinline __u64 r_name_in_callers(__u64 closure, __u64 address, __u64 otherwise) {
    struct r_context context = {};
    for (int step = 0; step < R_MAX_CONTEXTS && address; step++, address = context.next) {
        __u64 expression = r_read_context(&context, address) ? r_argument_for(closure, context.details.arguments) : 0;
        if (!expression) continue;
        __u64 name = r_name_in(expression);
        if (!name || !r_is_placeholder(read_word(name))) return name;
    }
    return otherwise;
}

/// Returns the address of a string in a character vector, or 0 if there is no such string.
__noinline __u64 r_string(__u64 vector, __u64 nth) {
    // An empty vector is shorter than an `r_node`.
    struct {
        __u64 header, attributes, links[2], length;
    } start;
    read_user(&start, sizeof start, vector);
    if ((start.header & (R_TYPE_BITS | R_ALTREP_BIT)) != R_STRINGS || nth >= start.length) return 0;
    return read_word(vector + R_DATA + 8 * nth) + R_DATA;
}

/// Returns the name of the package that an environment belongs to. A package's namespace is enclosed by its imports,
/// which have the package's name and are enclosed by the namespace of `base`.
__noinline __u64 r_package_of(__u64 environment, __u64 base) {
    struct r_node node;
    for (int step = 0; step < R_MAX_ENCLOSURES; step++, environment = node.second) {
        if (environment == base) return SCOPE_BASE;
        if (!r_read(&node, environment)) return 0;
        if (node.second != base) continue;
        struct r_node attribute;
        __u64 name = r_read(&attribute, node.attributes) == R_LIST ? r_string(attribute.first, 0) : 0;
        if (!name) return SCOPE_BASE;
        // Without that prefix, the environment is the frame of a function of `base`.
        return read_word(name) == WORD('i', 'm', 'p', 'o', 'r', 't', 's', ':') ? name + 8 : SCOPE_BASE;
    }
    return 0;
}

/// Reads the first cell of a list of attributes, and returns the rest of the list, or 0.
__noinline __u64 r_read_slot(struct r_slots *slots, __u64 list) {
    struct r_node cell, tag;
    if (!slots || r_read(&cell, list) != R_LIST || r_read(&tag, cell.third) != R_SYMBOL) return 0;
    __u64 start = read_word(tag.first + R_DATA);
    if (start == WORD('g', 'e', 'n', 'e', 'r', 'i', 'c', 0)) slots->generic = cell.first;
    if (start == WORD('d', 'e', 'f', 'a', 'u', 'l', 't', 0)) slots->fallback = cell.first;
    if (start == WORD('d', 'e', 'f', 'i', 'n', 'e', 'd', 0)) slots->signature = cell.first;
    if (start == WORD('i', 'n', 't', 'e', 'r', 'n', 'a', 'l')) slots->internal = cell.first;
    if (start == WORD('r', 'e', 'f', 'C', 'l', 'a', 's', 's')) slots->owner = cell.first;
    if ((start & 0xffffffffff) == WORD('n', 'a', 'm', 'e', 0, 0, 0, 0)) slots->name = cell.first;
    return cell.second;
}

static __always_inline void r_read_slots(struct r_slots *slots, __u64 list) {
    for (int nth = 0; nth < R_MAX_SLOTS && list; nth++) list = r_read_slot(slots, list);
}

/// Whether a generic's default method is built into R, as those of `+` and `unlist` are.
__noinline int r_is_built_in(__u64 method) {
    struct r_node node;
    int type = r_read(&node, method);
    if (type != R_CLOSURE) return type == R_SPECIAL || type == R_BUILTIN;
    struct r_slots slots = {};
    r_read_slots(&slots, node.attributes);
    return slots.internal != 0;
}

/// Names a generic or a method by its slots, since R runs an S4 method with the call of its generic, and an inherited
/// method as `.nextMethod` or `callSuper`. Returns whether the call is to be recorded.
__noinline int r_name_by_slots(struct region *region, __u64 attributes) {
    if (!region) return 0;
    struct r_slots slots = {};
    r_read_slots(&slots, attributes);
    __u64 generic = r_string(slots.generic, 0), class = r_string(slots.signature, 0);
    __u64 name = r_string(slots.name, 0), owner = r_string(slots.owner, 0);
    if (generic && class) {
        region->name = generic;
        for (int nth = 0; nth < MAX_CLASSES; nth++) region->classes[nth] = r_string(slots.signature, nth);
    } else if (generic && slots.fallback) {
        region->name = generic;
        // R calls such a generic only when it finds no method in its cache, so its calls are not the program's.
        return !r_is_built_in(slots.fallback);
    } else if (name && owner) {
        region->scope = owner, region->name = name;
    }
    return 1;
}

__noinline int r_enter(struct thread *thread, __u64 address, __u64 base) {
    struct r_context context = {};
    __u64 environment = r_read_context(&context, address);
    if (!thread || !environment) return 0;
    struct r_node call;
    r_read(&call, context.details.call);
    __u64 name = r_name_in(call.first), start = name ? read_word(name) : 0;
    // Calls of `rtrace_on` and `rtrace_off` switch the recording.
    if (start == WORD('r', 't', 'r', 'a', 'c', 'e', '_', 'o')) {
        __u32 rest = read_int(name + 8);
        int is_on = (__u16)rest == 'n', is_off = (rest & 0xffffff) == WORD('f', 'f', 0, 0, 0, 0, 0, 0);
        if (is_on || is_off) return switch_recording(thread, is_on ? ANNOTATION_ON : ANNOTATION_OFF);
    }
    struct region region = {{0, r_level_under(context.next), RUNTIME_R}, r_package_of(environment, base)};
    if (context.slots && !r_name_by_slots(&region, context.slots)) return 0;
    if (!region.name && (!name || r_is_placeholder(start)))
        name = r_name_in_callers(context.details.function, context.next, name);
    if (!region.name) region.name = name;
    return write_region(thread, ACT_ENTER, &region);
}

static __always_inline void r_leave(struct thread *thread, __u64 caller) {
    write_region(thread, ACT_LEAVE, &(struct region){{0, r_level_under(caller), RUNTIME_R}});
}
