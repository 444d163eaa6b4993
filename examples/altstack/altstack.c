/* From glibc 2.34 on, SIGSTKSZ is no longer a constant. M4 1.4.18 fails to compile for the same reason. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>

static char stack[SIGSTKSZ];

int main(void) {
    stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
    printf("The signal stack has %zu bytes.\n", sizeof stack);
    return sigaltstack(&alternate, NULL);
}
