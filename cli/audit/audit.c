// Starts each rank under rtrace without a change to the launcher's command line. LD_AUDIT makes the dynamic loader run
// this library before any code of the program or of its libraries. In a rank, the library replaces the process with
// `rtrace hook`, which starts the program again. In any other process, or if that fails, the program runs unchanged.
//
// RTRACE_HOOK is "NAMES:SPEC:PATH". NAMES are the variables that a launcher sets only for ranks, separated by commas. A
// name that ends in "=" counts only if its value is the process's id. SPEC is the launch spec, and PATH is rtrace's
// path.
//
// The library does not use the C library, since the loader would load a second copy of that for it.
#include "arch/arch.h"
#include <asm/unistd.h>
#include <linux/auxvec.h>
#include <linux/fcntl.h>

#define SETTING "RTRACE_HOOK"
#define X_OK 1
#define PROT_READ_WRITE 3
#define MAP_PRIVATE_ANONYMOUS 0x22

/// The value of an environment entry, if it has this name. The name ends at a comma, a colon, an equals sign or a NUL.
static char *value_in(char *entry, const char *name) {
    for (; *name && *name != ',' && *name != ':' && *name != '='; name++)
        if (*entry++ != *name) return 0;
    return *entry == '=' ? entry + 1 : 0;
}

static char *variable(char **environment, const char *name) {
    char *value = 0;
    while (*environment && !value) value = value_in(*environment++, name);
    return value;
}

static int is_own_id(const char *digits) {
    unsigned long id = 0;
    while (*digits >= '0' && *digits <= '9') id = id * 10 + (*digits++ - '0');
    return id == (unsigned long)system_call(__NR_getpid, 0, 0, 0, 0);
}

static int is_rank(char **environment, const char *names) {
    for (;; names++) {
        const char *value = variable(environment, names);
        while (*names && *names != ',' && *names != ':' && *names != '=') names++;
        int names_process = *names == '=';
        names += names_process;
        if (value && (!names_process || is_own_id(value))) return 1;
        if (*names != ',') return 0;
    }
}

static char *after_colon(char *text) {
    while (*text && *text++ != ':') {}
    return text;
}

static unsigned long auxiliary_value(char **environment, unsigned long key) {
    while (*environment++) {}
    for (unsigned long *pair = (unsigned long *)environment; pair[0] != AT_NULL; pair += 2)
        if (pair[0] == key) return pair[1];
    return 0;
}

__attribute__((constructor)) static void start(int count, char **arguments, char **environment) {
    char *setting = variable(environment, SETTING);
    if (!setting || count < 1 || !is_rank(environment, setting)) return;
    // Without AT_BASE, the loader itself was started as the program, and has removed its own options from the
    // arguments.
    char *file = (char *)auxiliary_value(environment, AT_EXECFN);
    if (!auxiliary_value(environment, AT_BASE) || system_call(__NR_faccessat, AT_FDCWD, (long)file, X_OK, 0)) return;

    char *spec = after_colon(setting), *rtrace = after_colon(spec);
    char *head[] = {rtrace, "hook", spec, "--file", file, "--"};
    long variables = 0, words = sizeof head / sizeof *head;
    while (environment[variables]) variables++;
    long bytes = (words + count + variables + 2) * sizeof(char *);
    long memory = system_call(__NR_mmap, 0, bytes, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS);
    if (memory < 0) return;
    char **command = (char **)memory, **kept = command + words + count + 1;
    for (long nth = 0; nth < words + count; nth++) command[nth] = nth < words ? head[nth] : arguments[nth - words];
    for (char **to = kept; *environment; environment++)
        if (!value_in(*environment, SETTING)) *to++ = *environment;
    rtrace[-1] = 0;
    system_call(__NR_execve, (long)rtrace, (long)command, (long)kept, 0);
    rtrace[-1] = ':';
    system_call(__NR_munmap, memory, bytes, 0, 0);
}

/// Version 0 makes the loader unload the library without a message, and audit nothing.
__attribute__((visibility("default"))) unsigned la_version(unsigned version) { return 0; }
