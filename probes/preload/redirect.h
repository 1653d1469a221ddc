// SPDX-License-Identifier: MIT OR GPL-2.0
// Redirects calls of MPI's functions to the stubs, without changing any code. It rewrites the MPI library's symbol
// table, for references that are bound later, and the addresses that the loader has already stored.
#pragma once
#include "dynamic.h"

#define PAGE_OF(address) ((address) & -(__u64)getpagesize())

/// Returns the index of the first hook at or above an address.
static __u32 hook_from(__u64 address) {
    __u32 low = 0, high = table->hook_count;
    while (low < high) {
        __u32 middle = (low + high) / 2;
        if (table->hooks[middle].function < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/// Returns 0 for a function that has no hook.
static __u64 stub_for(__u64 function) {
    __u32 at = hook_from(function);
    return at < table->hook_count && table->hooks[at].function == function ? (__u64)stubs[at] : 0;
}

static int is_stub(void *function) { return (__u64)function - (__u64)stubs < sizeof stubs; }

/// Returns 0 for an address that is no stub.
static __u64 function_for(__u64 stub) {
    return is_stub((void *)stub) ? table->hooks[(stub - (__u64)stubs) / STUB_BYTES].function : 0;
}

/// Returns the address that is to replace another, or 0 to leave that alone.
typedef __u64 translation(__u64 address);

struct redirection {
    translation *translate;
    /// The symbols of the file that has this address are translated too, besides those of MPI's files.
    __u64 also_in;
    int fault;
};

static int protection_at(const struct dl_phdr_info *info, __u64 page) {
    int protection = 0;
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        __u64 start = info->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_GNU_RELRO && page >= PAGE_OF(start) && page < PAGE_OF(end)) return PROT_READ;
        if (part->p_type == PT_LOAD && page >= PAGE_OF(start) && page < end)
            protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

static void close_page(struct object *object) {
    if (object->open_page) mprotect((void *)object->open_page, getpagesize(), object->protection);
    object->open_page = 0;
}

static void store(struct object *object, __u64 *slot, __u64 value) {
    __u64 page = PAGE_OF((__u64)slot);
    if (page != object->open_page) {
        close_page(object);
        object->protection = protection_at(object->info, page);
        if (mprotect((void *)page, getpagesize(), object->protection | PROT_WRITE)) {
            object->fault = errno;
            return;
        }
        object->open_page = page;
    }
    // Another thread may call through the slot at once, and must then find the library set up.
    store_release(slot, value);
}

static void redirect_symbols(struct object *object, translation *translate) {
    Elf64_Sym *symbols = loaded(object, object->tags[DT_SYMTAB]);
    __u64 bias = object->info->dlpi_addr;
    for (__u32 nth = 0, count = count_symbols(object); nth < count; nth++) {
        __u64 stub = ELF64_ST_TYPE(symbols[nth].st_info) == STT_FUNC ? translate(bias + symbols[nth].st_value) : 0;
        if (stub) store(object, (__u64 *)&symbols[nth].st_value, stub - bias);
    }
}

static void redirect_slots(struct object *object, translation *translate, int start_tag, int length_tag) {
    const Elf64_Rela *all = loaded(object, object->tags[start_tag]);
    for (__u64 nth = 0; nth < object->tags[length_tag] / sizeof *all; nth++) {
        __u64 *slot = (__u64 *)(object->info->dlpi_addr + all[nth].r_offset);
        __u64 stub = is_address_slot(&all[nth]) && !((__u64)slot % sizeof *slot) ? translate(*slot) : 0;
        if (stub) store(object, slot, stub);
    }
}

static int redirect_object(struct dl_phdr_info *info, size_t bytes, void *argument) {
    struct redirection *redirection = argument;
    struct object object = read_dynamic_section(info);
    int has_symbols = 0;
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        __u64 start = info->dlpi_addr + part->p_vaddr;
        if (part->p_type != PT_LOAD) continue;
        has_symbols |= table && hook_from(start) != hook_from(start + part->p_memsz);
        has_symbols |= redirection->also_in - start < part->p_memsz;
    }
    if (has_symbols) redirect_symbols(&object, redirection->translate);
    redirect_slots(&object, redirection->translate, DT_RELA, DT_RELASZ);
    redirect_slots(&object, redirection->translate, DT_JMPREL, DT_PLTRELSZ);
    close_page(&object);
    if (object.fault) redirection->fault = object.fault;
    return 0;
}

/// Returns 0, or the `errno` that explains why some calls have not been redirected.
static int redirect(translation *translate, void *also_in) {
    struct redirection redirection = {translate, (__u64)also_in};
    dl_iterate_phdr(redirect_object, &redirection);
    return redirection.fault;
}
