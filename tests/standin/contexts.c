// Starting the driver, its devices, and each thread's stack of contexts.
#include "driver.h"

enum { MOST_DEPTH = 64 };
// The values of CUdevice_attribute.
enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75 };

// Only primary contexts exist, and each is the address of its device's number.
typedef const int *Context;
static const int primary[DEVICES] = {0, 1};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static enum { NEW, STARTED, FORKED } life;
static _Thread_local Context stack[MOST_DEPTH];
static _Thread_local int depth;

static int lock(void) {
    pthread_mutex_lock(&mutex);
    return depth && life == STARTED ? *stack[depth - 1] : HOST;
}

static void unlock(int *device) { pthread_mutex_unlock(&mutex); }

static void trace(const char *name, int device, uintptr_t stream, size_t size) {
    const char *path = getenv("STANDIN_TRACE");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fprintf(file, "%s %d %zu %zu\n", name, device, stream, size);
    fclose(file);
}

static bool is_skipping(void) {
    const char *skip = getenv("STANDIN_SKIP");
    return skip && !strcmp(skip, "1");
}

// As with a GPU, a child cannot use what its parent has started.
static void disown(void) { life = FORKED; }

Status cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return NO_DEVICE;
    if (life == NEW) {
        life = STARTED;
        pthread_atfork(NULL, NULL, disown);
    }
    return life == STARTED ? SUCCESS : NOT_INITIALIZED;
}

static Status unwritten(void) { return NOT_SUPPORTED; }

// cuda.core warns of a driver that lacks any function of its version.
Status cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                           int *is_missing) {
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = version <= DRIVER_VERSION ? dlsym(self, name) ?: (void *)unwritten : NULL;
    if (is_missing) *is_missing = !*function;
    return SUCCESS;
}

Status cuGetErrorName(Status error, const char **name) {
    return asprintf((char **)name, "CUresult %d", error) < 0 ? OUT_OF_MEMORY : SUCCESS;
}

Status cuGetErrorString(Status error, const char **text) { return cuGetErrorName(error, text); }

Status cuDriverGetVersion(int *version) {
    *version = DRIVER_VERSION;
    return SUCCESS;
}

Status cuDeviceGetCount(int *count) {
    *count = DEVICES;
    return life == STARTED ? SUCCESS : NOT_INITIALIZED;
}

Status cuDeviceGet(int *device, int number) {
    *device = number;
    return 0 <= number && number < DEVICES ? SUCCESS : INVALID_DEVICE;
}

Status cuDeviceGetName(char *name, int room, int device) {
    snprintf(name, room, "Stand-in %d", device);
    return SUCCESS;
}

Status cuDeviceGetUuid(char uuid[16], int device) {
    memset(uuid, 1 + device, 16);
    return SUCCESS;
}

Status cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == CAPABILITY_MAJOR ? 9 : attribute == MULTIPROCESSORS ? 132 : 0;
    return SUCCESS;
}

Status cuDevicePrimaryCtxRetain(Context *context, int device) {
    if (device < 0 || device >= DEVICES) return INVALID_DEVICE;
    *context = &primary[device];
    return SUCCESS;
}

Status cuDevicePrimaryCtxRelease(int device) { return SUCCESS; }

Status cuCtxGetCurrent(Context *context) {
    *context = depth ? stack[depth - 1] : NULL;
    return life == STARTED ? SUCCESS : NOT_INITIALIZED;
}

Status cuCtxGetDevice(int *device) {
    if (!depth) return INVALID_CONTEXT;
    *device = *stack[depth - 1];
    return SUCCESS;
}

Status cuCtxPushCurrent(Context context) {
    if (!context || depth == MOST_DEPTH) return INVALID_VALUE;
    stack[depth++] = context;
    return SUCCESS;
}

Status cuCtxPopCurrent(Context *context) {
    if (!depth) return INVALID_CONTEXT;
    depth--;
    if (context) *context = stack[depth];
    return SUCCESS;
}

// It replaces the top of the stack.
Status cuCtxSetCurrent(Context context) {
    cuCtxPopCurrent(NULL);
    return context ? cuCtxPushCurrent(context) : SUCCESS;
}
