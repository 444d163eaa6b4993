#include <gnu/libc-version.h>
#include <stdio.h>
#include <sys/utsname.h>

int main(void) {
    struct utsname node;
    if (uname(&node)) return 1;
    printf("%s, glibc %s\n", node.machine, gnu_get_libc_version());
    return 0;
}
