// SPDX-License-Identifier: MIT OR GPL-2.0
// Redirects calls of MPI's functions to the stubs, without changing any code. It rewrites the MPI library's symbol
// table, for references that are bound later, and the addresses that the loader has already stored.
#pragma once
#include "dynamic.h"

#define PAGE_OF(address) ((address) & -(__u64)PAGE_BYTES)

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
    if (object->open_page) mprotect((void *)object->open_page, PAGE_BYTES, object->protection);
    object->open_page = 0;
}

static void store(struct object *object, __u64 *slot, __u64 value) {
    __u64 page = PAGE_OF((__u64)slot);
    if (page != object->open_page) {
        close_page(object);
        object->protection = protection_at(object->info, page);
        if (mprotect((void *)page, PAGE_BYTES, object->protection | PROT_WRITE)) {
            object->fault = errno;
            return;
        }
        object->open_page = page;
    }
    // Another thread may call through the slot at once, and must then find the library set up.
    store_release(slot, value);
}

static void redirect_symbols(struct object *object) {
    Elf64_Sym *symbols = loaded(object, object->tags[DT_SYMTAB]);
    __u64 bias = object->info->dlpi_addr;
    for (__u32 nth = 0, count = count_symbols(object); nth < count; nth++) {
        __u64 stub = ELF64_ST_TYPE(symbols[nth].st_info) == STT_FUNC ? stub_for(bias + symbols[nth].st_value) : 0;
        if (stub) store(object, (__u64 *)&symbols[nth].st_value, stub - bias);
    }
}

static void redirect_slots(struct object *object, int start_tag, int length_tag) {
    const Elf64_Rela *all = loaded(object, object->tags[start_tag]);
    for (__u64 nth = 0; nth < object->tags[length_tag] / sizeof *all; nth++) {
        __u64 *slot = (__u64 *)(object->info->dlpi_addr + all[nth].r_offset);
        __u64 stub = is_address_slot(&all[nth]) && !((__u64)slot % sizeof *slot) ? stub_for(*slot) : 0;
        if (stub) store(object, slot, stub);
    }
}

static int redirect_object(struct dl_phdr_info *info, size_t bytes, void *fault) {
    struct object object = read_dynamic_section(info);
    int has_hooks = 0;
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        __u64 start = info->dlpi_addr + part->p_vaddr;
        has_hooks |= part->p_type == PT_LOAD && hook_from(start) != hook_from(start + part->p_memsz);
    }
    if (has_hooks) redirect_symbols(&object);
    redirect_slots(&object, DT_RELA, DT_RELASZ);
    redirect_slots(&object, DT_JMPREL, DT_PLTRELSZ);
    close_page(&object);
    if (object.fault) *(int *)fault = object.fault;
    return 0;
}

/// Returns 0, or the `errno` that explains why some calls will not be intercepted.
static int redirect(void) {
    int fault = 0;
    dl_iterate_phdr(redirect_object, &fault);
    return fault;
}
