#include <greet.h>

int main(void) {
    greet("EasyBuild");
    return 0;
}
