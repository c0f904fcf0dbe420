/* The calls of the CUDA runtime and cuDNN that must do more than succeed. See __init__.py. */

#include <stdlib.h>
#include <string.h>

enum { NO_MEMORY = 2, ILLEGAL_ADDRESS = 700, ALIGNMENT = 256 };
enum { INT64 = 3, NUMERICAL_NOTE = 11, DESCRIPTOR = 15, SHARED_MEMORY_USED = 304 };

/* Python reads and writes these. */
char properties[704];
long room = 8L << 30, held, blocking_copies, ruined, planned, tensor_cores;

int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaGetDeviceProperties(void *to) { memcpy(to, properties, sizeof properties); return 0; }
int cudaDeviceGetAttribute(int *value) { *value = 1024; return 0; }
int cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int cudaMemGetInfo(size_t *left, size_t *all) { *left = room - held; *all = room; return 0; }

int cudaMalloc(char **address, long size) {
    if (held + size > room || posix_memalign((void **)address, ALIGNMENT, size + ALIGNMENT))
        return NO_MEMORY;
    memset(*address, 0, size + ALIGNMENT);
    *(long *)*address = size;
    *address += ALIGNMENT;
    __sync_fetch_and_add(&held, size);
    return 0;
}

int cudaFree(char *address) {
    if (address) {
        __sync_fetch_and_sub(&held, *(long *)(address - ALIGNMENT));
        free(address - ALIGNMENT);
    }
    return 0;
}

int cudaMallocHost(void **to, size_t size) { return posix_memalign(to, ALIGNMENT, size); }
int cudaHostAlloc(void **to, size_t size) { return cudaMallocHost(to, size); }
int cudaFreeHost(void *address) { free(address); return 0; }
int cudaMemcpyAsync(void *to, void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpy(void *to, void *from, size_t size) {
    blocking_copies++;
    return cudaMemcpyAsync(to, from, size);
}
int cudaMemsetAsync(void *to, int value, size_t size) { memset(to, value, size); return 0; }

int cudaStreamCreateWithFlags(void **stream) { *stream = malloc(1); return 0; }
int cudaStreamSynchronize(void) { return ruined ? ILLEGAL_ADDRESS : 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaLaunchHostFunc(void *stream, void (*call)(void *), void *data) { call(data); return 0; }
const char *cudaGetErrorName(void) { return "cudaError"; }
const char *cudaGetErrorString(int status) {
    return status == NO_MEMORY ? "out of memory" : "an illegal memory access was encountered";
}
void *__cudaRegisterFatBinary(void) { return properties; }

long cudnnGetVersion(void) { return 92000; }
int cudnnCreate(void **handle) { *handle = properties; return 0; }
int cudnnBackendCreateDescriptor(int kind, void **to) { *to = properties; return 0; }
int cudnnBackendFinalize(void) { planned++; return 0; }

/* It offers one engine, which needs no memory, and uses tensor cores if Python says so. */
int cudnnBackendGetAttribute(void *of, int name, int type, long wanted, long *count, void *to) {
    int has_note = type == NUMERICAL_NOTE && tensor_cores;
    if (count)
        *count = type == DESCRIPTOR || has_note;
    if (to && wanted && (type == INT64 || name == SHARED_MEMORY_USED || has_note))
        memset(to, 0, type == INT64 ? 8 : 4);
    return 0;
}
