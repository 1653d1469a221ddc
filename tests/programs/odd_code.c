// Functions that no compiler would write. usage: odd_code [rare | often]
#include <stdio.h>
#include <unistd.h>

#define FUNCTION(name, code) \
    asm(".text; .globl " #name "; .type " #name ", @function; " #name ": " code "; .size " #name ", . - " #name)
#define WITH_TABLES(name, code) FUNCTION(name, ".cfi_startproc; " code "; .cfi_endproc")

int t_hoisted(int), t_vouched_data(void), t_bare(void), t_data(void), t_loop(int), t_vector(void),
    t_switcher(void *stack);
void t_rare(void), makes_room(void), mostly_idle(long, long);

FUNCTION(t_bare, "mov $1, %eax; ret");
// Its constant reads as four `ret`s.
FUNCTION(t_data, "mov 1f(%rip), %eax; ret; 1: .long 0xc3c3c3c3");
WITH_TABLES(t_vouched_data, "mov 1f(%rip), %eax; ret; 1: .long 0xc3c3c3c3");
WITH_TABLES(t_loop, "dec %edi; jnz t_loop; mov $2, %eax; ret");
// The first opcode is also that of a short jump.
WITH_TABLES(t_vector, "vpor (%rsp), %xmm0, %xmm0; mov $3, %eax; ret");
WITH_TABLES(t_switcher,
            "push %rbx; .cfi_def_cfa_offset 16; mov %rsp, %rbx; mov %rdi, %rsp; call t_on_other_stack;"
            "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa_offset 8; ret");
// clang sometimes emits this: the unwind tables miss that the epilogue has begun before the branch.
WITH_TABLES(t_hoisted,
            "push %rbx; sub $16, %rsp; .cfi_def_cfa_offset 32; add $16, %rsp; mov %edi, %eax; test %edi, %edi; jz 1f;"
            "inc %eax; 1: pop %rbx; .cfi_def_cfa_offset 8; ret");
// After the call, the stack pointer moves below the slot of the return address.
WITH_TABLES(makes_room, "push %rbx; call t_rare; sub $8, %rsp; push %rax; call t_bare; add $24, %rsp; ret");
// Every iteration passes the return address of the call.
WITH_TABLES(mostly_idle,
            "push %rbx; push %rsi; push %rsi; mov %rdi, %rbx; 1: test (%rsp), %rbx; jnz 2f; call t_rare;"
            "2: dec %rbx; jnz 1b; add $16, %rsp; pop %rbx; ret");

int t_on_other_stack(void) { return 4; }
void t_rare(void) { getppid(); }

static int variant(void) { return 5; }
static void *choose(void) { return variant; }
int t_chosen(void) __attribute__((ifunc("choose")));

int main(int argc, char **argv) {
    static _Alignas(16) char stack[1 << 16];
    if (argc > 1) {
        argv[1][0] == 'r' ? mostly_idle(1 << 28, 0x3ffffff) : mostly_idle(1 << 22, 0x1ff);
        return 0;
    }
    printf("%d\n", t_bare());
    printf("%x %x %d %d\n", t_data(), t_vouched_data(), t_loop(1000), t_chosen());
    printf("%d\n", t_switcher(stack + sizeof stack));
    printf("%d\n", t_vector());
    printf("%d %d\n", t_hoisted(0), t_hoisted(1));
    makes_room();
}
