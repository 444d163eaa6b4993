/* Has each GPU add one to a number. The driver is loaded at run time, so no CUDA toolkit is needed. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static const char KERNEL[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry increment(.param .u64 place) {\n"
    "  .reg .u64 address;\n  .reg .u32 value;\n"
    "  ld.param.u64 address, [place];\n  cvta.to.global.u64 address, address;\n"
    "  ld.global.u32 value, [address];\n  add.u32 value, value, 1;\n  st.global.u32 [address], value;\n"
    "  ret;\n}\n";

static void *driver;

static void require(int status, const char *name) {
    if (status != 0) {
        fprintf(stderr, "%s failed with status %d\n", name, status);
        exit(1);
    }
}

static void *function_named(const char *name) {
    void *function = dlsym(driver, name);
    require(function ? 0 : -1, name);
    return function;
}

#define CALL(name, ...) require(((int (*)())function_named(#name))(__VA_ARGS__), #name)

int main(void) {
    int count = 0;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    CALL(cuInit, 0);
    CALL(cuDeviceGetCount, &count);
    for (int number = 0; number < count; number++) {
        int device;
        char name[256];
        void *context, *module, *kernel;
        unsigned long long place;
        unsigned value = 41;
        void *arguments[] = {&place};

        CALL(cuDeviceGet, &device, number);
        CALL(cuDeviceGetName, name, (int)sizeof name, device);
        CALL(cuCtxCreate_v2, &context, 0, device);
        CALL(cuModuleLoadData, &module, KERNEL);
        CALL(cuModuleGetFunction, &kernel, module, "increment");
        CALL(cuMemAlloc_v2, &place, sizeof value);
        CALL(cuMemcpyHtoD_v2, place, &value, sizeof value);
        CALL(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
        CALL(cuMemcpyDtoH_v2, &value, place, sizeof value);
        CALL(cuCtxDestroy_v2, context);
        require(value != 42, "the kernel");
        printf("A kernel ran on GPU %d, %s\n", number, name);
    }
    return count == 0;
}
