// SPDX-License-Identifier: MIT OR GPL-2.0
// Reads the dynamic section and the symbol table of a loaded file.
#pragma once
#include <link.h>
#include <sys/auxv.h>

#include "platform.h"

/// A loaded file, and the one page of it that is temporarily writable.
struct object {
    const struct dl_phdr_info *info;
    __u64 tags[DT_NUM], gnu_hash;
    __u64 open_page;
    int protection, fault;
};

static struct object read_dynamic_section(const struct dl_phdr_info *info) {
    struct object object = {info};
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        const Elf64_Dyn *entry = (void *)(info->dlpi_addr + part->p_vaddr);
        for (; part->p_type == PT_DYNAMIC && entry->d_tag; entry++) {
            if (entry->d_tag == DT_GNU_HASH) object.gnu_hash = entry->d_un.d_val;
            if ((__u64)entry->d_tag < DT_NUM) object.tags[entry->d_tag] = entry->d_un.d_val;
        }
    }
    return object;
}

/// The loader has relocated most addresses in a dynamic section, but none in a read-only one.
static void *loaded(const struct object *object, __u64 address) {
    return (void *)(address < object->info->dlpi_addr ? address + object->info->dlpi_addr : address);
}

static __u32 count_symbols(const struct object *object) {
    if (!object->gnu_hash) return object->tags[DT_HASH] ? ((__u32 *)loaded(object, object->tags[DT_HASH]))[1] : 0;
    const struct {
        __u32 buckets, first_symbol, filter_words, shift;
        __u64 filter[];
    } *hash = loaded(object, object->gnu_hash);
    const __u32 *buckets = (void *)&hash->filter[hash->filter_words], *chain = buckets + hash->buckets;
    __u32 last = 0;
    for (__u32 nth = 0; nth < hash->buckets; nth++) last = buckets[nth] > last ? buckets[nth] : last;
    while (last && !(chain[last - hash->first_symbol] & 1)) last++;
    return last + 1;
}

/// Returns null if there is no such function. The loader's own lookup cannot be used while it initialises files.
static void *find_in_vdso(const char *name) {
    const Elf64_Ehdr *file = (void *)getauxval(AT_SYSINFO_EHDR);
    if (!file) return 0;
    struct dl_phdr_info info = {(__u64)file, .dlpi_phdr = (void *)file + file->e_phoff, .dlpi_phnum = file->e_phnum};
    if (info.dlpi_phdr->p_type != PT_LOAD || info.dlpi_phdr->p_vaddr) return 0;
    struct object object = read_dynamic_section(&info);
    const Elf64_Sym *symbols = loaded(&object, object.tags[DT_SYMTAB]);
    const char *names = loaded(&object, object.tags[DT_STRTAB]);
    for (__u32 nth = 0, count = count_symbols(&object); nth < count; nth++)
        if (!strcmp(names + symbols[nth].st_name, name)) return (void *)file + symbols[nth].st_value;
    return 0;
}
