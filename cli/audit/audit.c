// Puts rtrace in front of a rank without a change to its launcher's command line. The dynamic loader runs this, as
// LD_AUDIT asks, before any code of the program or its libraries. In a rank it replaces the process with `rtrace hook`,
// which starts the program again. In any other process, or if that fails, the program goes on as if this were not there.
//
// RTRACE_HOOK is "MARKS:WORD:PATH": the variables that mark a rank, with commas between them; the first argument of
// `rtrace hook`; and rtrace's path. A mark that ends in "=" must have the process's id as its value.
//
// It uses no C library, since the loader would load a second copy of that for it.
#include <asm/unistd.h>
#include <linux/auxvec.h>

#define SETTING "RTRACE_HOOK"
#define X_OK 1
#define PROT_READ_WRITE 3
#define MAP_PRIVATE_ANONYMOUS 0x22

static long system_call(long number, long first, long second, long third, long fourth) {
    register long r10 __asm__("r10") = fourth, r8 __asm__("r8") = -1, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/// The value, if the entry is for the name, which ends at a comma, a colon, an equals sign or its end.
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

static int is_rank(char **environment, const char *marks) {
    for (;; marks++) {
        const char *value = variable(environment, marks);
        while (*marks && *marks != ',' && *marks != ':' && *marks != '=') marks++;
        int names_process = *marks == '=';
        marks += names_process;
        if (value && (!names_process || is_own_id(value))) return 1;
        if (*marks != ',') return 0;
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
    // Without a base the loader was started as the program, and has taken its own options out of the arguments.
    char *file = (char *)auxiliary_value(environment, AT_EXECFN);
    if (!auxiliary_value(environment, AT_BASE) || system_call(__NR_access, (long)file, X_OK, 0, 0)) return;

    char *word = after_colon(setting), *rtrace = after_colon(word);
    char *head[] = {rtrace, "hook", word, "--file", file, "--"};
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

/// With 0 the loader unloads the library in silence, and audits nothing.
__attribute__((visibility("default"))) unsigned la_version(unsigned version) { return 0; }
